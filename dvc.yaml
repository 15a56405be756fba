# `stagework upgrade` replaces these stages, and keeps any that you add.
stages:
  library:
    desc: Hash the code and library versions of each stage, so that a change reruns it.
    cmd: python3 -m stagework.stages library
    always_changed: true
    meta:
      stagework_pipeline: 6
    outs:
      - stagework.locks:
          cache: false

  ingest:
    desc: Get a named set or read your files, and parse them once.
    cmd: python3 -m stagework.stages ingest
    deps:
      - data/raw
      - stagework.locks/ingest.lock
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
      - stagework.locks/split.lock
    params:
      - fold
      - split
    outs:
      - data/split

  pin:
    desc: Choose the pretrained encoder, if there is one, and pin it to a revision.
    cmd: python3 -m stagework.stages pin
    deps:
      - data/ingested
      - models/pretrained
      - stagework.locks/pin.lock
      - custom/tasks
    params:
      - task
      - data
      - encoder
      - model
      - effort
      - tasks.${task}.normalise
      - tasks.${task}.chunk
    outs:
      - encoder.lock:
          cache: false
          persist: true

  embed:
    desc: Compute the frozen encoder's embedding of every example.
    cmd: python3 -m stagework.stages embed
    deps:
      - data/ingested
      - encoder.lock
      - stagework.locks/embed.lock
    outs:
      - data/encoder
      - data/embedded

  normalise:
    desc: Fit the input embedding on the training split.
    cmd: python3 -m stagework.stages normalise
    deps:
      - data/raw
      - data/ingested
      - data/split
      - data/encoder
      - data/embedded
      - encoder.lock
      - stagework.locks/normalise.lock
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
      - data/encoder
      - data/embedded
      - data/normaliser
      - stagework.locks/chunk.lock
      - custom/tasks
    params:
      - task
      - tasks.${task}.chunk
    outs:
      - data/chunks

  baseline:
    desc: Fit the cheap candidates, which are a linear model, a probe and a table's trees.
    cmd: python3 -m stagework.stages baseline
    deps:
      - data/ingested
      - data/split
      - data/normaliser
      - data/chunks
      - stagework.locks/baseline.lock
      - custom/tasks
    params:
      - task
    outs:
      - data/baseline

  train:
    desc: Train with early stopping.
    cmd: python3 -m stagework.stages train
    deps:
      - data/encoder
      - data/normaliser
      - data/chunks
      - models/pretrained
      - stagework.locks/train.lock
      - custom/tasks
      - custom/models
    params:  # the model's card records the earlier stages' settings too
      - task
      - data
      - model
      - effort
      - lr
      - batch_size
      - epochs
      - seed
      - headline
      - fold
      - split
      - train
      - custom
      - tasks.${task}.ingest
      - tasks.${task}.normalise
      - tasks.${task}.chunk
      - tasks.${task}.model
      - tasks.${task}.train
    outs:
      - models/trained
    plots:
      - reports/curves.csv:
          cache: false
          x: epoch
          y: monitored
          title: The monitored measure on the validation split

  blend:
    desc: Weigh the candidates on held-out rows, and save the model that ships.
    cmd: python3 -m stagework.stages blend
    deps:
      - data/ingested
      - data/encoder
      - data/normaliser
      - data/chunks
      - data/baseline
      - models/trained
      - stagework.locks/blend.lock
      - custom/tasks
      - custom/models
    params:  # the model's card records them
      - task
      - data
      - model
      - effort
      - lr
      - batch_size
      - epochs
      - seed
      - headline
      - fold
      - split
      - train
      - custom
      - tasks.${task}.ingest
      - tasks.${task}.normalise
      - tasks.${task}.chunk
      - tasks.${task}.model
      - tasks.${task}.train
    outs:
      - models/current
      - data/blend
    metrics:
      - reports/validation.json:
          cache: false

  evaluate:
    desc: Score the best model and the baselines on the test split.
    cmd: python3 -m stagework.stages evaluate
    deps:
      - data/raw
      - data/ingested
      - data/split
      - data/embedded
      - data/chunks
      - data/baseline
      - data/blend
      - models/current/best
      - models/current/trained_on.h5
      - reports/curves.csv
      - stagework.locks/evaluate.lock
      - custom/tasks
      - custom/models
    params:  # all of it, so that a misspelt key never goes unnoticed
      - params.yaml:
    outs:
      - reports/details
      - reports/report.html
    metrics:
      - reports/metrics.json:
          cache: false
    plots:  # cached, so that they stay out of git: some show your examples
      - reports/plots

plots:
  - Loss:
      x: epoch
      y:
        reports/curves.csv: [train_loss, valid_loss]
      y_label: loss
