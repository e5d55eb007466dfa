"""The one form that every solver's result takes, and how to score and store it."""
