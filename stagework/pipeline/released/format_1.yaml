stages:
  library:
    desc: Note which stagework is installed, so that an upgrade reruns the other
      stages.
    cmd: python3 -m stagework.stages library
    always_changed: true
    outs:
      - library.lock:
          cache: false
  ingest:
    desc: Get a named set or read your files, and parse them once.
    cmd: python3 -m stagework.stages ingest
    deps:
      - data/raw
      - library.lock
      - custom/tasks
    params:
      - task
      - data
      - tasks.${task}.ingest
    outs:
      - data/ingested
  split:
    desc: Assign train, validation and test by group.
    cmd: python3 -m stagework.stages split
    deps:
      - data/ingested
      - library.lock
      - custom/tasks
    params:
      - task
      - fold
      - split
    outs:
      - data/split
  normalise:
    desc: Fit the input embedding on the training split.
    cmd: python3 -m stagework.stages normalise
    deps:
      - data/raw
      - data/ingested
      - data/split
      - library.lock
      - custom/tasks
    params:
      - task
      - tasks.${task}.normalise
    outs:
      - data/normaliser
  chunk:
    desc: Write model-ready rows to HDF5.
    cmd: python3 -m stagework.stages chunk
    deps:
      - data/ingested
      - data/split
      - data/normaliser
      - library.lock
      - custom/tasks
    params:
      - task
      - tasks.${task}.chunk
    outs:
      - data/chunks
  train:
    desc: Train with early stopping.
    cmd: python3 -m stagework.stages train
    deps:
      - data/normaliser
      - data/chunks
      - models/pretrained
      - library.lock
      - custom/tasks
      - custom/models
    params:
      - task
      - data
      - model
      - lr
      - batch_size
      - epochs
      - seed
      - fold
      - split
      - train
      - tasks.${task}.ingest
      - tasks.${task}.normalise
      - tasks.${task}.chunk
      - tasks.${task}.model
      - tasks.${task}.train
    outs:
      - models/current
    metrics:
      - reports/validation.json:
          cache: false
    plots:
      - reports/curves.csv:
          cache: false
          x: epoch
          y: monitored
          title: The monitored measure on the validation split
  evaluate:
    desc: Score the best model and the baselines on the test split.
    cmd: python3 -m stagework.stages evaluate
    deps:
      - data/raw
      - data/ingested
      - data/split
      - data/chunks
      - models/current/best
      - reports/curves.csv
      - library.lock
      - custom/tasks
      - custom/models
    params:
      - params.yaml:
    outs:
      - reports/details
      - reports/report.html
    metrics:
      - reports/metrics.json:
          cache: false
    plots:
      - reports/plots:
          cache: false
plots:
  - Loss:
      x: epoch
      y:
        reports/curves.csv:
          - train_loss
          - valid_loss
      y_label: loss
