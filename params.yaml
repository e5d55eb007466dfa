dataset: ml-100k  # a folder under data/sources/

split:
  method: random  # or fold, user_random, users, user_temporal, temporal, last, given
  test_fraction: 0.2
  seed: 0
  ties: random  # equal times are in no order; `file` takes the order of the rows as real
  folds: 5  # these three are for method fold
  fold: 1
  shuffle: true

# Each entry is one train and one evaluate stage. docs/models.md lists every key.
models:
  baseline:
    features: [user, item, context]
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
    features: [user, item, user_attributes, item_attributes, context]
    solver: sgd
    rank: 32
    epochs: 100
    learning_rate: 0.01
    regularization: 0.04
    early_stopping: true
    seed: 0
  bayes_fm:
    features: [user, item, user_attributes, item_attributes, history, audience, user_count, item_count, session, context]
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
    rank: auto
    epochs: 12
    regularization: auto
    unobserved_weight: auto
    seed: 0
  ease:
    features: [history, recent]
    solver: ease
    regularization: 1.0
  rank_fm:
    features: [item, item_attributes, user_attributes, history, recent, trend, repeat, context]
    solver: softmax
    rank: auto
    epochs: auto
    regularization: 1.0
    seed: 0
  blend:
    solver: blend
    members:
      - {features: [item, item_attributes, user_attributes, history, recent, trend, repeat, context], solver: softmax}
      - {features: [history, recent], solver: ease}
      - {features: [user, item], solver: ials}
      - {features: [item_content], solver: content}  # where items have a text or a vector

evaluate:
  k: 10  # or a list
  relevance_threshold: auto  # the lowest relevant rating; auto is 3/4 of the way up the scale
  repeats: false  # true: items that the user already has may be recommended

recommend:
  model: blend  # for `lensfm recommend` and `lensfm similar`

predict:
  model: bayes_fm  # for `lensfm predict`

tune:
  trials: 60
  seed: 0
  space:
    mf:
      rank: {low: 16, high: 128, log: true}
      epochs: {low: 15, high: 60, log: true}
      learning_rate: {low: 0.005, high: 0.04, log: true}
      regularization: {low: 0.01, high: 0.15, log: true}
      shrinkage: {low: 0, high: 10}
    svdpp:
      rank: {low: 16, high: 128, log: true}
      epochs: {low: 15, high: 60, log: true}
      learning_rate: {low: 0.005, high: 0.04, log: true}
      regularization: {low: 0.01, high: 0.15, log: true}
      shrinkage: {low: 0, high: 10}
    fm:
      rank: {low: 16, high: 128, log: true}
      epochs: {low: 15, high: 60, log: true}
      learning_rate: {low: 0.005, high: 0.04, log: true}
      regularization: {low: 0.01, high: 0.15, log: true}
      shrinkage: {low: 0, high: 10}
    ials:
      rank: {low: 16, high: 128, log: true}
      regularization: {low: 0.3, high: 3, log: true}
      unobserved_weight: {low: 0.03, high: 1, log: true}
    ease:
      regularization: {low: 0.2, high: 5, log: true}
    rank_fm:
      rank: [31, 63, 127]
      regularization: {low: 0.3, high: 3, log: true}
      dropout: {low: 0, high: 0.6}
