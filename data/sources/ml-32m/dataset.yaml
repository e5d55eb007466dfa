# MovieLens 32m, by GroupLens Research, University of Minnesota.
scale: [0.5, 5]
ratings: {file: ratings.csv, separator: ","}
items: {file: movies.csv, separator: ","}
links: {file: links.csv, separator: ","}
release:
  sha256: e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee
  folder: ml-32m
  urls:
    - https://files.grouplens.org/datasets/movielens/ml-32m.zip
