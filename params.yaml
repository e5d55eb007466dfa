dataset: ml-100k  # a folder under data/sources/

split:
  method: random  # random | fold | user_temporal | temporal
  test_fraction: 0.2
  seed: 0
  folds: 5  # these three are for method fold
  fold: 1
  shuffle: true

# Each entry is one train and one evaluate stage. docs/models.md lists every key.
models:
  baseline:
    features: [user, item]
    solver: sgd
    rank: 0
    epochs: 20
    learning_rate: 0.01
    regularization: 0.0
    shrinkage: 3.0
    seed: 0
  mf:
    features: [user, item]
    solver: sgd
    rank: 32
    epochs: 20
    learning_rate: 0.02
    regularization: 0.04
    shrinkage: 4.0
    early_stopping: false
    seed: 0
  svdpp:
    features: [user, item, history]
    solver: sgd
    rank: 32
    epochs: 20
    learning_rate: 0.015
    regularization: 0.04
    seed: 0
  fm:
    features: [user, item, user_attributes, item_attributes]
    solver: sgd
    rank: 32
    epochs: 100
    learning_rate: 0.01
    regularization: 0.04
    early_stopping: true
    seed: 0
  bayes_fm:
    features: [user, item, user_attributes, item_attributes, history, audience, user_count, item_count, session]
    solver: gibbs
    rank: 46
    epochs: 200
    seed: 0
  popular:
    features: [item]
    solver: popularity
  ials:
    features: [user, item]
    solver: ials
    rank: 62
    epochs: 12
    regularization: 1.0
    unobserved_weight: 0.3
    seed: 0

evaluate:
  k: 10
  relevance_threshold: auto  # the lowest relevant rating; auto is 3/4 of the way up the scale

recommend:
  model: ials  # for `lensfm recommend` and `lensfm similar`

predict:
  model: bayes_fm  # for `lensfm predict`

tune:
  trials: 60
  seed: 0
  space:
    mf: &sgd_space
      rank: {low: 16, high: 128, log: true}
      epochs: {low: 15, high: 60, log: true}
      learning_rate: {low: 0.005, high: 0.04, log: true}
      regularization: {low: 0.01, high: 0.15, log: true}
      shrinkage: {low: 0, high: 10}
    svdpp: *sgd_space
    fm: *sgd_space
    ials:
      rank: {low: 16, high: 128, log: true}
      regularization: {low: 0.3, high: 3, log: true}
      unobserved_weight: {low: 0.03, high: 1, log: true}
