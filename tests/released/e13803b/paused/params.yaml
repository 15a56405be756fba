task: text
data: toy
encoder: null
model: null
lr: 0.01
batch_size: null
epochs: 2
seed: 0
fold: null
split:
  valid: 0.1
  test: 0.15
  stable: true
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
  precision: auto
  brief_metrics: true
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
      instruments: true
      context: true
      playable: true
    train:
      own_past: 0.3
    evaluate: {}
  text:
    ingest:
      text: null
      text_pair: null
      label: null
      label_kind: null
      keep_spelling: true
    normalise:
      vectors: null
      method: unit
    chunk:
      max_tokens: 256
    model:
      hidden: 8
      dropout: null
      tune_vectors: false
      scaled_intra: true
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
      label_kind: null
      keep_spelling: true
    normalise:
      size: null
    chunk: {}
    model:
      width: null
      dropout: null
    train: {}
    evaluate: {}
  volumes:
    ingest:
      channels: null
      label_kind: null
      keep_spelling: true
    normalise:
      spacing: auto
      window: auto
    chunk: {}
    model:
      width: null
      patch: auto
      levels: auto
    train:
      postprocess: true
    evaluate: {}
