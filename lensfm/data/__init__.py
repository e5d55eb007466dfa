"""Download, read and validate a dataset; filter and split its interactions."""
