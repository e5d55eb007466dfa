"""The registry and storage of models, and one package for each family of them."""
