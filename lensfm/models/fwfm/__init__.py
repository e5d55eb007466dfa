"""The field-weighted factorization machine, for tables of many fields."""
