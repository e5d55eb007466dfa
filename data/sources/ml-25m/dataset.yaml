# MovieLens 25m, by GroupLens Research, University of Minnesota.
scale: [0.5, 5]
ratings: {file: ratings.csv, separator: ","}
items: {file: movies.csv, separator: ","}
links: {file: links.csv, separator: ","}
release:
  sha256: 8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa
  folder: ml-25m
  urls:
    - https://files.grouplens.org/datasets/movielens/ml-25m.zip
