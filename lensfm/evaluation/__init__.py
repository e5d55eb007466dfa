"""Metrics on test or validation rows, and their intervals."""
