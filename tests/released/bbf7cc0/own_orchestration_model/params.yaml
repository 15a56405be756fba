task: orchestration
data: toy
model: plain
lr: 0.01
batch_size: 64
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
  max_steps: null
  optimiser: null
  schedule: null
  weight_decay: null
  precision: fp32
tasks:
  orchestration:
    ingest: {}
    normalise:
      method: pca
      components: 4
    chunk:
      level: event
    model:
      hidden: 4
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
      hidden: null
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
