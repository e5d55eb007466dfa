"""Content-based filtering: items that are like those of the history."""
