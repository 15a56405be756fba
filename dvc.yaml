# Code is listed under deps so that an edit reruns just the stages that use it.
# tests/test_declarations.py checks these lists against what each stage really uses.
stages:
  ingest:
    desc: Get a named set or read your files, and parse them once.
    cmd: python3 -m stages ingest
    # No ${task} here: for a misspelt task, DVC would fail before the stage could explain.
    deps:
      - data/raw
      - stages/__main__.py
      - stages/ingest.py
      - stagework/__init__.py
      - stagework/task.py
      - stagework/splitting.py
      - stagework/core
      - stagework/store
      - stagework/sources
      - stagework/formats
      - stagework/tasks/orchestration/settings.py
      - stagework/tasks/orchestration/reading
      - stagework/tasks/text/settings.py
      - stagework/tasks/text/reading
      - stagework/tasks/melody/settings.py
      - stagework/tasks/melody/reading
      - stagework/tasks/images/settings.py
      - stagework/tasks/images/reading
      - stagework/tasks/volumes/settings.py
      - stagework/tasks/volumes/reading
    params:
      - task
      - data
      - tasks.orchestration.ingest
      - tasks.text.ingest
      - tasks.melody.ingest
      - tasks.images.ingest
      - tasks.volumes.ingest
    outs:
      - data/ingested

  split:
    desc: Assign train, validation and test by group.
    cmd: python3 -m stages split
    deps:
      - data/ingested
      - stages/__main__.py
      - stages/split.py
      - stagework/__init__.py
      - stagework/splitting.py
      - stagework/core
      - stagework/store
      - stagework/tasks/${task}/settings.py
    params:
      - task
      - fold
      - split
    outs:
      - data/split

  normalise:
    desc: Fit the input embedding on the training split.
    cmd: python3 -m stages normalise
    deps:
      - data/raw
      - data/ingested
      - data/split
      - stages/__main__.py
      - stages/normalise.py
      - stagework/__init__.py
      - stagework/task.py
      - stagework/splitting.py
      - stagework/core
      - stagework/store
      - stagework/sources
      - stagework/formats
      - stagework/tasks/${task}/settings.py
      - stagework/tasks/${task}/encoding
    params:
      - task
      - tasks.${task}.normalise
    outs:
      - data/normaliser

  chunk:
    desc: Write model-ready rows to HDF5.
    cmd: python3 -m stages chunk
    deps:
      - data/ingested
      - data/split
      - data/normaliser
      - stages/__main__.py
      - stages/chunk.py
      - stagework/__init__.py
      - stagework/task.py
      - stagework/core
      - stagework/store
      - stagework/sources
      - stagework/formats
      - stagework/tasks/${task}/settings.py
      - stagework/tasks/${task}/encoding
    params:
      - task
      - tasks.${task}.chunk
    outs:
      - data/chunks

  train:
    desc: Train with early stopping.
    cmd: python3 -m stages train
    deps:
      - data/normaliser
      - data/chunks
      - models/pretrained
      - stages/__main__.py
      - stages/train.py
      - stagework/__init__.py
      - stagework/task.py
      - stagework/core
      - stagework/store
      - stagework/sources
      - stagework/formats
      - stagework/engine
      - stagework/scoring
      - stagework/tasks/${task}/settings.py
      - stagework/tasks/${task}/encoding
      - stagework/tasks/${task}/learning
    params:  # the model's card records the earlier stages' settings too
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
    cmd: python3 -m stages evaluate
    deps:
      - data/raw
      - data/ingested
      - data/split
      - data/chunks
      - models/current/best
      - reports/curves.csv
      - stages/__main__.py
      - stages/evaluate.py
      - stagework/__init__.py
      - stagework/task.py
      - stagework/core
      - stagework/store
      - stagework/sources
      - stagework/formats
      - stagework/engine
      - stagework/scoring
      - stagework/prediction.py
      - stagework/tasks
    params:  # all of it, so that a misspelt key never goes unnoticed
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
        reports/curves.csv: [train_loss, valid_loss]
      y_label: loss
