"""Encoded users and items, feature groups, and the design matrix in blocks."""
