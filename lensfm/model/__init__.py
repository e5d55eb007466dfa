"""The one form that every solver's result takes, and how to score, rank, extend and store it."""
