"""Small models on the generated sets of tables, recordings, spans and photos' masks."""

from tests.encoders import write_encoder

TOYS = {
    "table": {"task": "table"},
    "audio": {"task": "audio", "tasks.audio.train.min_epoch_examples": 0},
    "spans": {
        "task": "text",
        "tasks.text.ingest.label_kind": "spans",
        "tasks.text.model.hidden": 16,
    },
    "mask": {
        "task": "images",
        "tasks.images.ingest.label_kind": "mask",
        "tasks.images.model.width": 4,
        "tasks.images.train.min_epoch_examples": 0,
    },
}
OF_POSITIONS = {("text", "tagger"), ("images", "unet")}  # which need spans and masks
TOY_MODELS = [
    ("table", None, "tabm"),
    ("audio", None, "cnn"),
    ("audio", "whisper", "finetune"),
    ("spans", None, "tagger"),
    ("spans", "roberta", "finetune"),
    ("mask", None, "unet"),
    ("mask", "dinov2", "probe"),
]


def use_toy(project, kind, encoder, model):
    if encoder:
        write_encoder(encoder, project.root / "models/pretrained" / encoder)
    steps = {"epochs": 2, "batch_size": 8, "train.checkpoint_every_steps": 2, "lr": 0.01}
    chosen = {"data": "toy", "encoder": encoder, "model": model, "train.precision": "fp32"}
    return project.set(TOYS[kind] | steps | chosen)
