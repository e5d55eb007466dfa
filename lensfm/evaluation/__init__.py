"""Metrics on test rows, and their intervals."""
