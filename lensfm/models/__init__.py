"""Recommenders, which fit, and the scorers that they return. `base.py` has the interface."""
