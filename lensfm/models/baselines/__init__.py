"""The simplest recommenders, which the others have to beat."""
