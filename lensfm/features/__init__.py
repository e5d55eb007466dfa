"""Tables in, the sparse one-hot matrix in blocks out."""
