"""The factorization machine: its solvers, and the embeddings that it is scored from."""
