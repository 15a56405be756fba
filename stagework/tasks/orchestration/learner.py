"""Batches of frames, their objectives and measures, and running a model on its own output."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework import task
from stagework.config.train import ObjectiveSettings
from stagework.evaluation.measures import Measure, mean
from stagework.runtime.batching import BatchRng, batches_in_order
from stagework.runtime.chunks import Chunks
from stagework.store.columns import Table
from stagework.task import Batch, Objective
from stagework.tasks.orchestration.models import MODELS, PITCHES, Nade, Outputs
from stagework.tasks.orchestration.settings import Settings

_FREE_MEASURES = ("accuracy", "precision", "recall", "f_score")


class Learner(task.Learner[Settings]):
    score_batch_size = 512
    models = MODELS
    baselines = ("repeat", "random")
    example_score_name = "accuracy"
    _reveals = False

    @cached_property
    def units(self) -> int:
        return len(self.normaliser.arrays["units"])

    @property
    def past_frames(self) -> int:
        return self.settings.model.temporal_order - 1

    def prepare(self, model: nn.Module, train: Table) -> None:
        self._reveals = isinstance(model, Nade)  # whose training batches show some true units

    def rows(self, table: Table) -> np.ndarray:
        return np.flatnonzero(table["sounding"])

    def inputs(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        """Gather the inputs that do not depend on the ensemble's notes."""
        batch = {
            "piano": take_bits(chunks, "piano", rows, PITCHES),
            "duration": chunks.take("duration", rows),
        }
        if self.settings.train.instrument_mask and "playing" in chunks.table:
            playing = chunks.read("playing", rows)[:, self.normaliser.arrays["units"][:, 0]]
            batch["mask"] = chunks.send(playing.astype(np.float32))
        return batch

    def truth(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        target = take_bits(chunks, "ensemble", rows, self.units)
        return {"target": target, "sounding": chunks.take("sounding", rows).float()}

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        known = rng.uniform("forget") >= self.settings.train.forget_past if rng else None
        batch = self.inputs(chunks, rows) | self.truth(chunks, rows)
        batch["past"] = true_past(chunks, rows, self.past_frames, self.units, known)
        if rng and self._reveals:
            # Each unit's turn in a random order. From none to all but one are revealed.
            turns = rng.uniform("order", self.units)
            last = np.take_along_axis(
                turns, (rng.uniform("count", 1) * self.units).astype(int) % self.units, 1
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
            return frame_accuracy(probabilities, batch["target"], batch["sounding"])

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
        return frame_measures(
            self.probabilities(outputs, batch), batch["target"], batch["sounding"]
        )

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        predictions = (
            fill_gaps(self, model, chunks) if name == "long" else self._free_frames(model, chunks)
        )
        columns = {measure: np.zeros(len(chunks.table), np.float32) for measure in MEASURES}
        for found, probabilities in predictions:
            for measure, values in frame_measures(
                probabilities, **self.truth(chunks, found)
            ).items():
                columns[measure][found] = values.cpu().numpy()
        return {f"{name}_{measure}": values[rows] for measure, values in columns.items()}

    def _free_frames(self, model: nn.Module, chunks: Chunks) -> Iterator[tuple[np.ndarray, Tensor]]:
        bits = run_free(self, model, chunks)
        for rows in batches_in_order(np.arange(len(bits)), None, self.score_batch_size):
            yield rows, chunks.send(np.unpackbits(bits[rows], 1, self.units)).float()

    def measures(self) -> dict[str, Measure]:
        def of_pass(needs: str | None, names: tuple[str, ...]) -> Iterator[tuple[str, Measure]]:
            for name in names:
                column, is_share = f"{needs}_{name}" if needs else name, name != "xent"
                is_minor = needs == "long" and name != "accuracy"
                measure = mean(column, is_share, needs)
                yield column, replace(measure, is_share=is_share, is_minor=is_minor)

        passes = {None: MEASURES, "long": MEASURES, "free": _FREE_MEASURES}
        return dict(entry for needs, names in passes.items() for entry in of_pass(needs, names))

    def example_scores(self, results: Table) -> np.ndarray:
        return results["accuracy"]


MEASURES = ("accuracy", "hard_accuracy", "precision", "recall", "f_score", "true_accuracy", "xent")


def _unpacked(packed: Tensor, width: int) -> Tensor:
    if packed.device.type == "cpu":
        return torch.from_numpy(np.unpackbits(packed.numpy(), -1, width).astype(np.float32))
    places = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    return ((packed[..., None] >> places) & 1).flatten(-2)[..., :width].float()


def take_bits(chunks: Chunks, column: str, rows: np.ndarray, width: int) -> Tensor:
    return _unpacked(chunks.take(column, rows), width)


def true_past(
    chunks: Chunks, rows: np.ndarray, frames: int, units: int, known: np.ndarray | None = None
) -> Tensor:
    """The frames before each row, oldest first. Before its piece starts there is silence."""
    lags = np.arange(frames, 0, -1)
    present = lags <= chunks.table["position"][rows, None]
    if known is not None:
        present &= known[:, None]
    packed = chunks.take("ensemble", np.maximum(rows[:, None] - lags, 0))
    return _unpacked(packed.mul_(chunks.send(present[..., None].view(np.uint8))), units)


def _ratio(part: Tensor, whole: Tensor, if_empty: float) -> Tensor:
    return torch.where(whole > 0, part / whole.clamp(min=1e-12), if_empty)


def frame_accuracy(probabilities: Tensor, target: Tensor, sounding: Tensor) -> Tensor:
    """TP / (TP + FP + FN). `sounding` counts the true notes, with or without a unit."""
    right = (probabilities * target).sum(1)
    return _ratio(right, probabilities.sum(1) + sounding - right, 1.0)


def frame_measures(probabilities: Tensor, target: Tensor, sounding: Tensor) -> dict[str, Tensor]:
    right, predicted = (probabilities * target).sum(1), probabilities.sum(1)
    wrong = predicted + target.sum(1) - 2 * right
    certain = probabilities.clamp(1e-7, 1 - 1e-7)
    return {
        "accuracy": frame_accuracy(probabilities, target, sounding),
        "hard_accuracy": frame_accuracy((probabilities >= 0.5).float(), target, sounding),
        "precision": _ratio(right, predicted, 0.0),
        "recall": _ratio(right, sounding, 0.0),
        "f_score": _ratio(2 * right, predicted + sounding, 0.0),
        "true_accuracy": 1 - wrong / target.shape[1],
        "xent": functional.binary_cross_entropy(certain, target, reduction="none").mean(1),
    }


GAP = 5
_PIECES_AT_ONCE = 64
_LEAST_PROBABILITY = 1e-4


def _push(past: Tensor, frame: Tensor) -> Tensor:
    return torch.cat([past[:, 1:], frame[:, None]], 1)


def fill_gaps(
    learner: Learner, model: nn.Module, chunks: Chunks
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Predict runs of `GAP` frames, each from the true past. Yield rows and probabilities."""
    position = np.append(chunks.table["position"], 0)
    starts = np.flatnonzero(position[:-1] % GAP == 0)
    for first in range(0, len(starts), learner.score_batch_size):
        rows = starts[first : first + learner.score_batch_size]
        past = true_past(chunks, rows, learner.past_frames, learner.units)
        while len(rows):
            batch = {**learner.inputs(chunks, rows), "past": past}
            probabilities = learner.probabilities(model(batch), batch)
            yield rows, probabilities
            goes_on = np.flatnonzero(position[rows + 1] % GAP)
            past = _push(past, torch.bernoulli(probabilities)).index_select(0, chunks.send(goes_on))
            rows = rows[goes_on] + 1


def _decide(learner: Learner, model: nn.Module, batch: Batch) -> Tensor:
    """Choose the notes of the next frame. The ensemble rests when the piano does."""
    # A model that learnt on true pasts believes its own mistakes, and drifts. So its answer is
    # blended with the one it gives without a past, which `forget_past` trains.
    both = {name: torch.cat([value, value * (name != "past")]) for name, value in batch.items()}
    with_past, without = model(both)["logits"].chunk(2)
    logits = torch.lerp(without, with_past, learner.settings.model.trust_own_past)
    probabilities = learner.probabilities({"logits": logits}, batch)
    # A fixed threshold falls silent when the model is unsure who plays. Instead take as many of
    # the likeliest notes as give the best expected accuracy.
    ranked = probabilities.sort(1, descending=True).values
    right = ranked.cumsum(1)
    taken = torch.arange(1, ranked.shape[1] + 1, device=ranked.device)
    best = (right / (taken + right[:, -1:] - right)).argmax(1, keepdim=True)
    chosen = probabilities >= ranked.gather(1, best).clamp(min=_LEAST_PROBABILITY)
    return chosen * batch["piano"].amax(1, keepdim=True)


def run_free(learner: Learner, model: nn.Module, chunks: Chunks) -> np.ndarray:
    """Predict every row's frame from the piano alone, as packed bits.

    A frame is predicted at each cue and held until the next.
    """
    table = chunks.table
    cues = np.flatnonzero(table["cue"])
    durations = np.add.reduceat(table["duration"], cues)
    starts = np.flatnonzero(table["position"][cues] == 0)
    lengths = np.diff(starts, append=len(cues))
    frames = np.zeros((len(cues), -(-learner.units // 8)), np.uint8)
    longest_first = np.argsort(-lengths, kind="stable")
    for first in range(0, len(starts), _PIECES_AT_ONCE):
        pieces = longest_first[first : first + _PIECES_AT_ONCE]
        past = torch.zeros(len(pieces), learner.past_frames, learner.units, device=chunks.device)
        for step in range(lengths[pieces[0]]):
            now = starts[pieces[lengths[pieces] > step]] + step
            batch = {
                **learner.inputs(chunks, cues[now]),
                "past": past[: len(now)],
                "duration": chunks.send(durations[now]),
            }
            frame = _decide(learner, model, batch)
            frames[now] = np.packbits(frame.bool().cpu().numpy(), 1)
            past = _push(batch["past"], frame)
    return frames[np.cumsum(table["cue"]) - 1]
