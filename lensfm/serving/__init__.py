"""Using a fitted model on new input: queries, newcomers, and matrices for other tools."""
