vars:
  - code: requirements.txt  # every stage runs again when this changes

stages:
  download:
    cmd: python -m lensfm.stages.download
    params: [dataset]
    deps: ["data/sources/${dataset}", "${code}"]
    outs: [data/raw]

  prepare:
    cmd: python -m lensfm.stages.prepare
    deps: ["data/sources/${dataset}", data/raw, "${code}"]
    outs: [data/prepared]

  features:
    cmd: python -m lensfm.stages.features
    deps: [data/prepared, "${code}"]
    outs: [data/features]

  split:
    cmd: python -m lensfm.stages.split
    params: [split]
    deps: [data/features, "${code}"]
    outs: [data/split]

  check:
    cmd: python -m lensfm.stages.check
    params: [models, evaluate]
    deps: [data/features, plugins, "${code}"]
    outs: [data/checked]

  train:
    foreach: ${models}
    do:
      cmd: python -m lensfm.stages.train ${key}
      params: ["models.${key}", split]
      deps: [data/features, data/split, "data/checked/${key}.json", "${code}"]
      outs: ["data/models/${key}"]

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m lensfm.stages.evaluate ${key}
      params: [evaluate]
      deps: [data/features, data/split, "data/models/${key}", "${code}"]
      outs: ["data/scores/${key}"]

  report:
    cmd: python -m lensfm.stages.report
    params: [dataset, split, models, evaluate]
    deps: [data/prepared/summary.json, data/features, data/split, data/scores, "${code}"]
    outs:
      - data/report
      - metrics/curves.csv: {cache: false}
      - metrics/intervals.json: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}

plots:
  - metrics/curves.csv:
      template: plots/curves.vega.json
      title: Learning curves
      x: epoch
      y: rmse
  - ranking-curves:
      template: plots/curves.vega.json
      title: Learning curves of ranking models
      x: epoch
      y: {metrics/curves.csv: ndcg}
