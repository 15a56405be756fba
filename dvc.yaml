# Code is listed under deps so that an edit reruns just the stages that use it.
# tests/pipeline/test_declarations.py checks these lists against what each stage really uses.
stages:
  ingest:
    desc: Get a named set or read your files, and parse them once.
    cmd: python3 -m stages ingest
    # No ${task} here: for a misspelt task, DVC would fail before the stage could explain.
    deps:
      - data/raw
      - stages/__main__.py
      - stages/ingest.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/data.py
      - stagework/config/registry.py
      - stagework/config/helpers.py
      - stagework/task.py
      - stagework/io/sources
      - stagework/pipeline/ingesting.py
      - stagework/pipeline/flag_columns.py
      - stagework/io/tables
      - stagework/io/labels
      - stagework/io/scores
      - stagework/io/imaging
      - stagework/tasks/orchestration/data_settings.py
      - stagework/tasks/orchestration/reader.py
      - stagework/tasks/orchestration/toy.py
      - stagework/tasks/text/data_settings.py
      - stagework/tasks/text/reader.py
      - stagework/tasks/text/toy.py
      - stagework/tasks/melody/data_settings.py
      - stagework/tasks/melody/reader.py
      - stagework/tasks/melody/toy.py
      - stagework/tasks/images/data_settings.py
      - stagework/tasks/images/reader.py
      - stagework/tasks/images/toy.py
      - stagework/tasks/volumes/data_settings.py
      - stagework/tasks/volumes/reader.py
      - stagework/tasks/volumes/toy.py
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
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/split.py
      - stagework/pipeline/splitting.py
      - stagework/pipeline/given_splits.py
      - stagework/pipeline/stable_split.py
      - stagework/io/sources/split_names.py
    params:
      - fold
      - split
    outs:
      - data/split

  pin:
    desc: Choose the pretrained encoder, if there is one, and pin it to a revision.
    cmd: python3 -m stages pin
    deps:
      - data/ingested
      - models/pretrained
      - stages/__main__.py
      - stages/pin.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/data.py
      - stagework/config/encoder.py
      - stagework/config/registry.py
      - stagework/config/helpers.py
      - stagework/pipeline/encoder_lock.py
      - stagework/io/encoders/hub.py
      - stagework/io/encoders/languages.py
      - stagework/tasks/${task}/data_settings.py
    params:
      - task
      - data
      - encoder
      - model
      - tasks.${task}.normalise
      - tasks.${task}.chunk
    outs:
      - encoder.lock:
          cache: false
          persist: true

  embed:
    desc: Compute the frozen encoder's embedding of every example.
    cmd: python3 -m stages embed
    deps:
      - data/ingested
      - encoder.lock
      - stages/__main__.py
      - stages/embed.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/pipeline/embedders.py
      - stagework/pipeline/embedding.py
      - stagework/pipeline/embedding_workers.py
      - stagework/pipeline/encoder_folder.py
      - stagework/io/encoders
      - stagework/io/imaging/depth.py
      - stagework/io/imaging/images.py
      - stagework/models/pretrained/dense.py
      - stagework/models/pretrained/encoder.py
      - stagework/models/pretrained/network.py
      - stagework/models/pretrained/unpadded.py
      - stagework/runtime/batching.py
      - stagework/runtime/devices.py
      - stagework/runtime/memory.py
      - stagework/runtime/precision.py
      - stagework/runtime/spinning.py
      - stagework/runtime/thread_pool.py
      - stagework/runtime/token_batches.py
      - stagework/runtime/unusable_gpu.py
    outs:
      - data/encoder
      - data/embedded

  normalise:
    desc: Fit the input embedding on the training split.
    cmd: python3 -m stages normalise
    deps:
      - data/raw
      - data/ingested
      - data/split
      - data/encoder
      - data/embedded
      - encoder.lock
      - stages/__main__.py
      - stages/normalise.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/data.py
      - stagework/config/registry.py
      - stagework/config/helpers.py
      - stagework/task.py
      - stagework/io/sources
      - stagework/io/encoders
      - stagework/io/words
      - stagework/io/scores
      - stagework/io/imaging/depth.py
      - stagework/io/imaging/images.py
      - stagework/targets/labels.py
      - stagework/targets/classes/labels.py
      - stagework/targets/multilabel/labels.py
      - stagework/targets/numbers/labels.py
      - stagework/targets/identities/labels.py
      - stagework/targets/masks/labels.py
      - stagework/targets/masks/plan.py
      - stagework/tasks/${task}/data_settings.py
      - stagework/tasks/${task}/preprocessor.py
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
      - data/encoder
      - data/embedded
      - data/normaliser
      - stages/__main__.py
      - stages/chunk.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/data.py
      - stagework/config/registry.py
      - stagework/config/helpers.py
      - stagework/task.py
      - stagework/io/sources
      - stagework/io/encoders
      - stagework/io/words
      - stagework/io/scores
      - stagework/io/imaging/depth.py
      - stagework/io/imaging/images.py
      - stagework/targets/labels.py
      - stagework/targets/classes/labels.py
      - stagework/targets/multilabel/labels.py
      - stagework/targets/numbers/labels.py
      - stagework/targets/identities/labels.py
      - stagework/targets/masks/labels.py
      - stagework/targets/masks/plan.py
      - stagework/tasks/${task}/data_settings.py
      - stagework/tasks/${task}/preprocessor.py
    params:
      - task
      - tasks.${task}.chunk
    outs:
      - data/chunks

  baseline:
    desc: Fit and test a linear model of the labels, to compare with.
    cmd: python3 -m stages baseline
    deps:
      - data/ingested
      - data/normaliser
      - data/chunks
      - stages/__main__.py
      - stages/baseline.py
      - stagework/core
      - stagework/config/params.py
      - stagework/config/section.py
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/config/data.py
      - stagework/config/registry.py
      - stagework/config/helpers.py
      - stagework/baselines
      - stagework/io/imaging/depth.py
      - stagework/io/imaging/images.py
      - stagework/evaluation/measures.py
      - stagework/evaluation/intervals.py
      - stagework/evaluation/shares.py
      - stagework/targets/classes/calibration.py
      - stagework/targets/classes/linear.py
      - stagework/targets/multilabel/linear.py
      - stagework/targets/multilabel/measures.py
      - stagework/targets/multilabel/thresholds.py
      - stagework/targets/numbers/conformal.py
      - stagework/targets/numbers/linear.py
      - stagework/targets/identities/linear.py
      - stagework/targets/identities/measures.py
      - stagework/tasks/${task}/data_settings.py
    params:
      - task
    outs:
      - data/baseline

  train:
    desc: Train with early stopping.
    cmd: python3 -m stages train
    deps:
      - data/encoder
      - data/normaliser
      - data/chunks
      - models/pretrained
      - stages/__main__.py
      - stages/train.py
      - stagework/core
      - stagework/config
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/task.py
      - stagework/runtime
      - stagework/models
      - stagework/version.py
      - stagework/training
      - stagework/io/scores/context.py
      - stagework/io/scores/playing.py
      - stagework/io/scores/rolls.py
      - stagework/io/scores/score.py
      - stagework/evaluation/frames.py
      - stagework/evaluation/intervals.py
      - stagework/evaluation/markdown.py
      - stagework/evaluation/measured.py
      - stagework/evaluation/measures.py
      - stagework/evaluation/scoring.py
      - stagework/evaluation/shares.py
      - stagework/evaluation/pictures.py
      - stagework/inference/additions.py
      - stagework/inference/baselines.py
      - stagework/inference/model_card.py
      - stagework/inference/saved.py
      - stagework/inference/weights.py
      - stagework/targets/answers.py
      - stagework/targets/target.py
      - stagework/targets/supervised.py
      - stagework/targets/classes/calibration.py
      - stagework/targets/classes/measures.py
      - stagework/targets/classes/target.py
      - stagework/targets/multilabel/labels.py
      - stagework/targets/multilabel/measures.py
      - stagework/targets/multilabel/target.py
      - stagework/targets/multilabel/thresholds.py
      - stagework/targets/numbers/conformal.py
      - stagework/targets/numbers/measures.py
      - stagework/targets/numbers/target.py
      - stagework/targets/identities/linear.py
      - stagework/targets/identities/measures.py
      - stagework/targets/identities/target.py
      - stagework/targets/masks/labels.py
      - stagework/targets/masks/plan.py
      - stagework/targets/masks/measures.py
      - stagework/targets/masks/postprocessing.py
      - stagework/targets/masks/objectives.py
      - stagework/targets/masks/segmenting.py
      - stagework/targets/masks/target.py
      - stagework/tasks/${task}/data_settings.py
      - stagework/tasks/${task}/settings.py
      - stagework/tasks/${task}/learner.py
      - stagework/tasks/${task}/models.py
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
      - data/embedded
      - data/chunks
      - data/baseline
      - models/current/best
      - reports/curves.csv
      - stages/__main__.py
      - stages/evaluate.py
      - stagework/core
      - stagework/config
      - stagework/pipeline/guards.py
      - stagework/store
      - stagework/task.py
      - stagework/runtime
      - stagework/models
      - stagework/baselines
      - stagework/evaluation
      - stagework/inference
      - stagework/io
      - stagework/targets
      - stagework/tasks/${task}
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
