"""Your own models. params.yaml names a class in plugins/knn.py as "plugins.knn:ItemKnn"."""
