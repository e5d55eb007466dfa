vars:
  - code: lensfm  # the stages run again when this changes: train by way of check, and evaluate by way of train

stages:
  download:
    cmd: python -m stages.download
    params: [dataset]
    deps: [stages/download.py, "data/sources/${dataset}", "${code}"]
    outs: [data/raw]

  prepare:
    cmd: python -m stages.prepare
    deps: [stages/prepare.py, "data/sources/${dataset}", data/raw, "${code}"]
    outs: [data/prepared]

  features:
    cmd: python -m stages.features
    deps: [stages/features.py, data/prepared, "${code}"]
    outs: [data/features]

  split:
    cmd: python -m stages.split
    params: [split]
    deps: [stages/split.py, data/features, "${code}"]
    outs: [data/split]

  check:
    cmd: python -m stages.check
    params: [models, evaluate]
    deps: [stages/check.py, data/features, plugins, "${code}"]
    outs: [data/checked]

  train:
    foreach: ${models}
    do:
      cmd: python -m stages.train ${key}
      params: ["models.${key}"]
      deps: [stages/train.py, data/features, data/split, "data/checked/${key}.json"]
      outs: ["data/models/${key}"]

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m stages.evaluate ${key}
      params: [evaluate]
      deps: [stages/evaluate.py, data/features, data/split, "data/models/${key}"]
      outs: ["data/scores/${key}"]

  baselines:
    cmd: python -m stages.baselines
    params: [evaluate]
    deps: [stages/baselines.py, data/features, data/split, "${code}"]
    outs: [data/baselines]

  report:
    cmd: python -m stages.report
    params: [dataset, split, models, evaluate]
    deps: [stages/report.py, data/prepared/summary.json, data/prepared/source.json, data/scores, data/baselines, "${code}"]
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
  - click-curves:
      template: plots/curves.vega.json
      title: Learning curves of click models
      x: epoch
      y: {metrics/curves.csv: log_loss}
