"""A blend of other models, with weights that are fitted on validation rows."""
