task: text
data: toy
model: null
lr: 0.01
batch_size: null
epochs: 2
seed: 0
fold: null
split:
  valid: 0.1
  test: 0.15
  folds: 5
train:
  monitor: null
  patience: null
  max_steps: 12
  optimiser:
  - name: adamw
    patience: 1
    min_delta: 9
  - name: adam
    eps: 0.0001
  schedule: null
  weight_decay: null
  precision: fp32
  validate_every_steps: 2
  average: ema
  plateau_patience: 2
  min_delta: 9
  keep_best:
  - loss
  trainable: ^(compare|classify)
  log_every_steps: 2
tasks:
  orchestration:
    ingest: {}
    normalise:
      method: standardise
    chunk:
      level: event
    model:
      hidden: null
      dropout: null
      temporal_order: 5
    train: {}
    evaluate: {}
  text:
    ingest:
      text: null
      text_pair: null
      label: null
    normalise:
      vectors: null
      method: unit
    chunk:
      max_tokens: 256
    model:
      hidden: 8
      dropout: null
      tune_vectors: false
    train: {}
    evaluate: {}
  melody:
    ingest: {}
    normalise: {}
    chunk: {}
    model:
      hidden: null
      dropout: null
    train: {}
    evaluate:
      primer: null
      temperature: 1.0
      length: 256
      count: 4
      beam: 1
  images:
    ingest:
      goal: classes
    normalise:
      size: null
    chunk: {}
    model:
      width: null
      dropout: null
    train: {}
    evaluate: {}
  volumes:
    ingest: {}
    normalise:
      spacing: null
    chunk: {}
    model:
      width: null
      patch: null
    train: {}
    evaluate: {}
