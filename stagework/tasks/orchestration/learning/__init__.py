"""Batches of frames, and the objectives and measures on them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework import task
from stagework.core.train_settings import ObjectiveSettings
from stagework.engine.batches import Chunks, Draws, batches_in_order
from stagework.scoring.measures import Measure, mean
from stagework.store.columns import Table
from stagework.task import Batch, Objective
from stagework.tasks.orchestration.learning import frames, models, rollout
from stagework.tasks.orchestration.learning.models import PITCHES, Outputs
from stagework.tasks.orchestration.learning.pitchwise import Pitchwise
from stagework.tasks.orchestration.settings import Settings

_BASELINES = {"repeat": models.Repeat, "random": models.Random}
_MODELS = {
    "pitchwise": Pitchwise,
    "recurrent": models.Recurrent,
    "mlp": models.Mlp,
    "nade": models.Nade,
}
_FREE_MEASURES = ("accuracy", "precision", "recall", "f_score")


class Learner(task.Learner[Settings]):
    score_batch_size = 512
    baselines = tuple(_BASELINES)
    _reveals = False

    @cached_property
    def units(self) -> int:
        return len(self.normaliser.arrays["units"])

    @property
    def past_frames(self) -> int:
        return self.settings.model.temporal_order - 1

    def build(self, model: str) -> nn.Module:
        if model in _BASELINES:
            return _BASELINES[model]()
        self._reveals = model == "nade"
        return _MODELS[model](self.normaliser, self.settings.model)

    def rows(self, table: Table) -> np.ndarray:
        return np.flatnonzero(table["sounding"])

    def inputs(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        """What is known of a frame without any of the ensemble's notes."""
        batch = {
            "piano": frames.take_bits(chunks, "piano", rows, PITCHES),
            "duration": chunks.take("duration", rows),
        }
        if self.settings.train.instrument_mask and "playing" in chunks.table:
            playing = chunks.read("playing", rows)[:, self.normaliser.arrays["units"][:, 0]]
            batch["mask"] = chunks.send(playing.astype(np.float32))
        return batch

    def truth(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        target = frames.take_bits(chunks, "ensemble", rows, self.units)
        return {"target": target, "sounding": chunks.take("sounding", rows).float()}

    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        known = draws.uniform("forget") >= self.settings.train.forget_past if draws else None
        batch = self.inputs(chunks, rows) | self.truth(chunks, rows)
        batch["past"] = frames.true_past(chunks, rows, self.past_frames, self.units, known)
        if draws and self._reveals:
            # Each unit's turn in a random order. From none to all but one are revealed.
            turns = draws.uniform("order", self.units)
            last = np.take_along_axis(
                turns, (draws.uniform("count", 1) * self.units).astype(int) % self.units, 1
            )
            batch["revealed"] = chunks.send((turns < last).astype(np.float32))
        return batch

    def probabilities(self, outputs: Outputs, batch: Batch) -> Tensor:
        probabilities = outputs["logits"].float().sigmoid()
        return probabilities * batch["mask"] if "mask" in batch else probabilities

    def objectives(self) -> dict[str, Objective]:
        def xent(outputs: Outputs, batch: Batch) -> Tensor:
            losses = functional.binary_cross_entropy_with_logits(
                outputs["logits"], batch["target"], reduction="none"
            )
            if "mask" in batch:
                losses = losses * batch["mask"]
            if "hidden" in outputs:
                return (losses * outputs["hidden"]).sum(1) / outputs["hidden"].sum(1)
            return losses.mean(1)

        def accuracy(outputs: Outputs, batch: Batch) -> Tensor:
            probabilities = self.probabilities(outputs, batch)
            if "hidden" in outputs:
                probabilities = torch.lerp(batch["target"], probabilities, outputs["hidden"])
            return frames.accuracy(probabilities, batch["target"], batch["sounding"])

        return {
            "xent": Objective(xent),
            "accuracy": Objective(accuracy, maximise=True),
            "sparsity": Objective(lambda outputs, batch: self.probabilities(outputs, batch).sum(1)),
        }

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        train = self.settings.train
        usual = {"xent": ObjectiveSettings(weight=20), "accuracy": ObjectiveSettings()}
        penalty = {"sparsity": ObjectiveSettings(weight=train.sparsity)} if train.sparsity else {}
        return (train.objectives or usual) | penalty

    def score(self, model: nn.Module, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        return frames.frame_measures(
            self.probabilities(outputs, batch), batch["target"], batch["sounding"]
        )

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        predictions = (
            rollout.fill_gaps(self, model, chunks)
            if name == "long"
            else self._free_frames(model, chunks)
        )
        columns = {measure: np.zeros(len(chunks.table), np.float32) for measure in frames.MEASURES}
        for found, probabilities in predictions:
            for measure, values in frames.frame_measures(
                probabilities, **self.truth(chunks, found)
            ).items():
                columns[measure][found] = values.cpu().numpy()
        return {f"{name}_{measure}": values[rows] for measure, values in columns.items()}

    def _free_frames(self, model: nn.Module, chunks: Chunks) -> Iterator[tuple[np.ndarray, Tensor]]:
        bits = rollout.run_free(self, model, chunks)
        for rows in batches_in_order(np.arange(len(bits)), None, self.score_batch_size):
            yield rows, chunks.send(np.unpackbits(bits[rows], 1, self.units)).float()

    def measures(self) -> dict[str, Measure]:
        return {
            **{name: mean(name, name != "xent") for name in frames.MEASURES},
            **{
                f"long_{name}": mean(f"long_{name}", name != "xent", "long")
                for name in frames.MEASURES
            },
            **{f"free_{name}": mean(f"free_{name}", needs="free") for name in _FREE_MEASURES},
        }

    def merit(self, results: Table) -> np.ndarray:
        return results["accuracy"]
