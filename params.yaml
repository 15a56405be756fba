# Change a value here, or for one experiment: dvc exp run -S lr=1e-3
# An empty value means the task's own. docs/settings.md lists every setting;
# add one that is not here with: dvc exp run -S ++train.clip_norm=1

task: orchestration  # table, text, images, audio, volumes, orchestration or melody
data:                # a named set, toy, or a path under data/raw/
encoder:             # for texts, photos and sound: a Hugging Face name, a folder in models/pretrained/, or none
model:               # empty ships the best blend; or name one, such as linear, probe or finetune
effort:              # quick, standard or best
lr:
batch_size:
epochs:              # the most a run may take
seed: 0
headline:            # the measure that leads, picks the best model and decides verdicts
fold:                # 0 to split.folds - 1, for cross-validation

split:
  valid: 0.1         # shares of the groups, where file names give no split
  test: 0.15
  folds: 5

train:
  monitor:           # picks the best model and stops the run, in place of the headline
  patience:          # validations without a gain
  max_steps:
  optimiser:
  schedule:
  weight_decay:
  precision: auto    # fp32, bf16 or fp16; auto fine-tunes an encoder in bf16 where that is faster

custom: {}           # the settings that your own files declare, such as {focal: {gamma: 2}}

tasks:
  orchestration:
    ingest: {}
    normalise:
      method: standardise  # none, standardise or pca
    chunk:
      level: event         # event or frame
    model:
      hidden:
      dropout:
      temporal_order: 5
      context: true        # whether it reads the piano part around each frame
    train:
      own_past: 0.3        # the share of examples whose past is what the model played
    evaluate: {}
  text:
    ingest:                # column names; empty recognises the usual ones
      text:
      text_pair:
      label:
      label_kind:          # class, multilabel, number or spans; empty tells it from the labels
    normalise:
      vectors:             # glove.6B, glove.840B, a path, hf:<model> or none
      method: unit         # unit, none, standardise or remove_top
    chunk:
      max_tokens: 256
    model:
      hidden:
      dropout:
      tune_vectors: false
    train: {}
    evaluate: {}
  table:
    ingest:
      label:
      columns: {}          # overrides what is inferred, such as {zip: category, notes: ignore}
    normalise: {}
    chunk: {}
    model: {}
    train: {}
    evaluate: {}
  melody:
    ingest: {}
    normalise: {}
    chunk: {}
    model:
      hidden:
      dropout:
    train: {}
    evaluate:              # the samples
      primer:              # a score under data/raw/, or a list such as [60, -2, 64, -1]
      temperature: 1.0
      length: 256          # sixteenth notes
      count: 4
      beam: 1
  images:
    ingest:
      goal: classes        # classes, or verification of people unseen in training
      label_kind:          # class, multilabel, number or mask; empty tells it from the labels
    normalise:
      size:                # of the longer side, in pixels
    chunk: {}
    model:
      width:
      dropout:
    train: {}
    evaluate: {}
  audio:
    ingest:
      label:               # a table's column, unless folders give the classes
      label_kind:          # class, multilabel or number; empty tells it from the labels
    normalise: {}
    chunk: {}
    model: {}
    train: {}
    evaluate: {}
  volumes:
    ingest:
      channels:            # if each has a file: words of their names, such as [t1, flair]
      label_kind:          # without masks: class, multilabel or number
    normalise:
      spacing: auto        # or in millimetres, such as [1, 1, 2.5]
      window: auto         # or the Hounsfield units that matter, such as [-150, 250]
    chunk: {}
    model:
      width:
      patch: auto          # or in voxels, such as [64, 64, 32]
      levels: auto
    train: {}
    evaluate: {}
