"""The usual ways to fine-tune and to embed, each as its own documentation has it."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

from stagework.config.encoder import ENCODERS

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # the usual choice, and it has no prompt
IMAGE_ENCODER = ENCODERS["image"].usual
BATCH_SIZE = 32
_TUNED_RATE = 4e-4  # better than half or twice that, on a held-out tenth of the training file


def read_texts(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and the test table, with the columns `text` and `label`, which is a number."""
    tables = [pd.read_csv(next(folder.glob(f"{name}.csv*"))) for name in ("train", "test")]
    names = sorted(set(tables[0].iloc[:, 1]))
    train, test = (
        pd.DataFrame({"text": table.iloc[:, 0], "label": table.iloc[:, 1].map(names.index)})
        for table in tables
    )
    return train, test


def trainer(folder: Path, output: str, is_tuned: bool, **arguments: object) -> transformers.Trainer:
    """The tutorial's set-up for classifying texts. Tuned, it does no work that stagework spares."""
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT_ENCODER)
    train, test = (
        [{**tokenizer(row.text, truncation=True), "label": row.label} for row in table.itertuples()]
        for table in read_texts(folder)
    )
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0} if is_tuned else {}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        TEXT_ENCODER, num_labels=1 + max(row["label"] for row in train), **dropout
    )
    model.get_input_embeddings().requires_grad_(not is_tuned)
    tuned = {
        "train_sampling_strategy": "group_by_length",
        "optim": "adamw_torch_fused",
        "learning_rate": _TUNED_RATE,
    }
    settings = transformers.TrainingArguments(
        output,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        weight_decay=0.01,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=not torch.accelerator.is_available(),  # or it refuses bf16
        **(tuned if is_tuned else {"learning_rate": 2e-5}) | arguments,
    )
    return transformers.Trainer(
        model,
        settings,
        transformers.DataCollatorWithPadding(tokenizer),
        train,
        test,
        processing_class=tokenizer,
        compute_metrics=lambda output: {"accuracy": np.mean(output[0].argmax(1) == output[1])},
    )


def fine_tune(folder: Path, steps: int, is_tuned: bool, bf16: bool) -> None:
    with tempfile.TemporaryDirectory() as output:
        trainer(folder, output, is_tuned, max_steps=steps, bf16=bf16).train()


def trainer_until(folder: Path, goal: float, epochs: int, bf16: bool) -> tuple[float, float]:
    """The accuracy when the goal is first reached, and the seconds spent on earlier looks."""
    accuracies, seconds = [], []

    class Finish(transformers.TrainerCallback):
        def on_evaluate(self, arguments, state, control, metrics, **_):
            accuracies.append(metrics["eval_accuracy"])
            seconds.append(metrics["eval_runtime"])
            control.should_training_stop |= accuracies[-1] >= goal

    with tempfile.TemporaryDirectory() as output:
        options = {"num_train_epochs": epochs, "eval_strategy": "epoch", "warmup_steps": 0.1}
        peer = trainer(folder, output, True, bf16=bf16, **options)
        peer.add_callback(Finish())
        peer.train()
    return max(accuracies), sum(seconds[:-1])


def encode_texts(
    folder: Path, batch_size: int, encoder: str = TEXT_ENCODER, prompt: str | None = None
) -> tuple[float, np.ndarray]:
    """The seconds that it took once the model was loaded, and the embeddings."""
    from sentence_transformers import SentenceTransformer

    model, texts = SentenceTransformer(encoder), list(pd.concat(read_texts(folder))["text"])
    started = time.perf_counter()
    embeddings = model.encode(texts, prompt=prompt, batch_size=batch_size)
    return time.perf_counter() - started, embeddings


def encode_and_regress(folder: Path, *encoder: str) -> tuple[float, float]:
    """The accuracy of logistic regression on the embeddings, and no seconds spent on looking."""
    from sklearn.linear_model import LogisticRegressionCV

    (train, test), embeddings = read_texts(folder), encode_texts(folder, BATCH_SIZE, *encoder)[1]
    model = LogisticRegressionCV(Cs=[10, 100, 1000], cv=3, max_iter=300)
    model.fit(embeddings[: len(train)], train["label"])
    return model.score(embeddings[len(train) :], test["label"]), 0


def _pixels(processor: Callable, paths: list[Path]) -> torch.Tensor:
    images = [Image.open(path).convert("RGB") for path in paths]
    return processor(images, return_tensors="pt")["pixel_values"]


@torch.inference_mode()
def encode_photos(
    folder: Path, device: torch.device, batch_size: int, workers: int
) -> tuple[float, np.ndarray]:
    model = transformers.AutoModel.from_pretrained(IMAGE_ENCODER).to(device).eval()
    load = partial(_pixels, transformers.AutoImageProcessor.from_pretrained(IMAGE_ENCODER))
    started, parts = time.perf_counter(), []
    loader = torch.utils.data.DataLoader(
        sorted(folder.rglob("*.jpg")),
        batch_size,
        num_workers=workers,
        collate_fn=load,
        multiprocessing_context="fork" if workers else None,  # as in a script on Linux
    )
    for pixels in loader:
        states = model(pixels.to(device)).last_hidden_state
        parts.append(torch.cat([states[:, 0], states[:, 1:].mean(1)], 1).cpu())
    return time.perf_counter() - started, torch.cat(parts).numpy()
