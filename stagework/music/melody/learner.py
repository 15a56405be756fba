"""Build batches of melodies, and measure them without counting the padding."""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from stagework import task
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.music.melody.models import MODELS, Counts, Ngram
from stagework.music.melody.settings import Settings
from stagework.store.batching import BatchRng
from stagework.store.columns import Table
from stagework.task import Batch, Objective


def _summed_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Each melody's summed negative log-likelihood."""
    losses = functional.cross_entropy(
        logits.flatten(0, 1), batch["events"].flatten(), reduction="none"
    )
    return (losses.view_as(batch["real"]) * batch["real"]).sum(1)


def _per_step(results: Table, column: str) -> float:
    return float(results[column].sum(dtype=np.float64) / results["weight"].sum(dtype=np.float64))


class Learner(task.Learner[Settings]):
    models = MODELS
    score_batch_size = 32
    baselines = ("counts", "ngram")

    def prepare(self, model: nn.Module, train: Table) -> None:
        if isinstance(model, Counts | Ngram):
            model.count(train)

    def lengths(self, table: Table) -> np.ndarray:
        return table["events"].lengths // 32  # coarse, so that batches differ between epochs

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        index, real = chunks.table["events"].grid(rows)
        if rng and (more := chunks.padded_length(real.shape[1]) - real.shape[1]):
            index = np.pad(index, ((0, 0), (0, more)), "edge")
            real = np.pad(real, ((0, 0), (0, more)))
        return {
            "cues": chunks.take("cues", index),
            "events": chunks.take("events", index).long(),
            "real": chunks.send(real),
            "weight": chunks.send(real.sum(1, dtype=np.float32)),
        }

    def objectives(self) -> dict[str, Objective]:
        return {
            "xent": Objective(lambda logits, batch: _summed_loss(logits, batch) / batch["weight"])
        }

    def score(self, model: nn.Module, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        right = (outputs.argmax(2) == batch["events"]) & batch["real"]
        return {"surprise": _summed_loss(outputs, batch), "right": right.sum(1)}

    def measures(self) -> dict[str, Measure]:
        return {
            "perplexity": Measure(
                lambda results: np.exp(min(_per_step(results, "surprise"), 700)),
                maximise=False,
                limits=(1, np.inf),
            ),
            "accuracy": Measure(lambda results: _per_step(results, "right"), is_share=True),
        }
