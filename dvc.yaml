# A stage depends on its data, then on the code that it imports. A test holds the lists to that.
stages:
  download:
    cmd: python -m stages.download
    params: [dataset]
    deps:
      - data/sources/${dataset}
      - stages/download.py
      - stages/__init__.py
      - lensfm/__init__.py
      - lensfm/core
      - lensfm/datasets/__init__.py
      - lensfm/datasets/descriptor.py
      - lensfm/datasets/download.py
    outs: [data/raw]

  prepare:
    cmd: python -m stages.prepare
    deps:
      - data/sources/${dataset}
      - data/raw
      - stages/prepare.py
      - stages/__init__.py
      - lensfm/__init__.py
      - lensfm/core
      - lensfm/datasets/__init__.py
      - lensfm/datasets/attributes.py
      - lensfm/datasets/dataset.py
      - lensfm/datasets/descriptor.py
      - lensfm/datasets/files.py
      - lensfm/datasets/headers.py
      - lensfm/datasets/movielens.py
      - lensfm/datasets/source.py
      - lensfm/datasets/tables.py
      - lensfm/datasets/times.py
      - lensfm/datasets/validate.py
      - lensfm/datasets/values.py
    outs: [data/prepared]

  features:
    cmd: python -m stages.features
    deps:
      - data/prepared
      - stages/features.py
      - stages/__init__.py
      - lensfm/__init__.py
      - lensfm/core
      - lensfm/datasets/__init__.py
      - lensfm/datasets/dataset.py
      - lensfm/features/__init__.py
      - lensfm/features/attributes.py
      - lensfm/features/encoded.py
    outs: [data/features]

  split:
    cmd: python -m stages.split
    params: [split]
    deps:
      - data/features
      - stages/split.py
      - stages/__init__.py
      - lensfm/__init__.py
      - lensfm/splits.py
      - lensfm/core
      - lensfm/features/__init__.py
      - lensfm/features/attributes.py
      - lensfm/features/encoded.py
    outs: [data/split]

  train:
    foreach: ${models}
    do:
      cmd: python -m stages.train ${key}
      params:
        - models.${key}
        - split
      deps:
        - data/features
        - data/split
        - stages/train.py
        - stages/__init__.py
        - lensfm/__init__.py
        - lensfm/splits.py
        - lensfm/core
        - lensfm/features
        - lensfm/solvers
        - lensfm/model
      outs:
        - data/models/${key}

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m stages.evaluate ${key}
      params:
        - evaluate
      deps:
        - data/features
        - data/split
        - data/models/${key}
        - stages/evaluate.py
        - stages/__init__.py
        - lensfm/__init__.py
        - lensfm/ranking.py
        - lensfm/core
        - lensfm/features
        - lensfm/model
        - lensfm/evaluation
      outs:
        - data/scores/${key}

  report:
    cmd: python -m stages.report
    params: [dataset, split, models, evaluate]
    deps:
      - data/prepared/summary.json
      - data/scores
      - stages/report.py
      - stages/__init__.py
      - lensfm/__init__.py
      - lensfm/ranking.py
      - lensfm/core
      - lensfm/features
      - lensfm/model/__init__.py
      - lensfm/model/fitted.py
      - lensfm/model/polynomial.py
      - lensfm/model/scoring.py
      - lensfm/model/weights.py
      - lensfm/evaluation
      - lensfm/report
    outs:
      - data/report
      - metrics/curves.csv: {cache: false}
      - metrics/intervals.json: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}

plots:
  - metrics/curves.csv:
      template: lensfm/report/curves.vega.json
      title: Learning curves
      x: epoch
      y: rmse
