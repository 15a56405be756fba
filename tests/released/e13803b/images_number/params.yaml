task: images
data: data/raw/images
encoder: null
model: null
lr: 0.01
batch_size: 32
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
  max_steps: null
  optimiser: null
  schedule: null
  weight_decay: null
  precision: auto
  brief_metrics: true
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
      hidden: null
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
      label_kind: number
      keep_spelling: true
      label: score
    normalise:
      size: null
    chunk: {}
    model:
      width: 2
      embedding: 8
    train:
      min_epoch_examples: 0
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
