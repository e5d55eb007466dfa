"""Measurements for docs/: speed beside the peers, accuracy, and scale. Run them through make."""
