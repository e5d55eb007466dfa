"""Metrics on test rows."""
