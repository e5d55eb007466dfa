# MovieLens latest-small, by GroupLens Research, University of Minnesota.
scale: [0.5, 5]
ratings: {file: ratings.csv, separator: ","}
items: {file: movies.csv, separator: ","}
links: {file: links.csv, separator: ","}
release:
  sha256: 696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436
  folder: ml-latest-small
  urls:
    - https://files.grouplens.org/datasets/movielens/ml-latest-small.zip
