"""Fetch, read and validate: files in, tables of ratings, users and items out."""
