"""Top-N lists from any scorer."""
