"""Build batches of frames, and define their objectives and measures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework import task
from stagework.config.train import ObjectiveSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure, mean
from stagework.music.orchestration.dense import Nade, Outputs
from stagework.music.orchestration.frames import (
    MEASURES,
    frame_accuracy,
    frame_measures,
    take_bits,
    true_past,
)
from stagework.music.orchestration.models import MODELS
from stagework.music.orchestration.rollout import (
    EARLIER,
    Players,
    fill_gaps,
    run_free,
    with_own_past,
)
from stagework.music.orchestration.settings import Settings
from stagework.music.orchestration.state import OrchestrationState
from stagework.music.scores.instruments import limits_of
from stagework.music.scores.score import PITCHES
from stagework.store.batching import BatchRng, batches_in_order
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.task import Batch, Objective

_FREE_MEASURES = ("accuracy", "precision", "recall", "f_score")
TOLD_SHARE = 0.75  # of the training examples, which are told their piece's instruments


class Learner(task.Learner[Settings]):
    score_batch_size = 512
    models = MODELS
    baselines = ("rule", "repeat", "random")
    example_score_name = "accuracy"
    _reveals = False

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.fitted = OrchestrationState.of(normaliser)
        self.units = len(self.fitted.units)
        self.past_frames = settings.model.temporal_order - 1
        self._cues = WeakKeyDictionary[Chunks, tuple[np.ndarray, np.ndarray]]()

    def prepare(self, model: nn.Module, train: Table) -> None:
        self._reveals = isinstance(model, Nade)  # whose training batches show some true units
        if self.settings.train.own_past:
            players = cache(self.players)
            model.register_forward_pre_hook(
                lambda module, inputs: with_own_past(
                    self, module, inputs[0], players(inputs[0]["piano"].device)
                )
            )

    def trust_in_past(self, model: nn.Module) -> float | None:
        """The weight for blending the answer with a predicted past and the one with no past.

        Only a model that was trained on true pasts alone needs it, since its mistakes accumulate.
        """
        drifts = not self.settings.train.own_past and next(model.parameters(), None) is not None
        return self.settings.model.trust_own_past if drifts else None

    def players(
        self, device: torch.device, voices: Mapping[int, int] | None = None
    ) -> Players | None:
        """Build the limits of the instruments in `voices`, or of all. None means no limits."""
        if voices is None and not self.settings.model.playable:
            return None
        limits = {}
        for number, instrument in enumerate(self.fitted.instruments):
            if voices is None or number in voices:
                lowest, highest, most = limits_of(instrument.name)[:3]
                usual = min(instrument.voices or most, most)
                limits[number] = lowest, highest, (voices or {}).get(number) or usual
        return Players.of(self.fitted.units, limits, device)

    def cues(self, chunks: Chunks) -> tuple[np.ndarray, np.ndarray]:
        """The rows at which the piano changes, and for how long each lasts."""
        if chunks not in self._cues:
            rows = np.flatnonzero(chunks.table["cue"])
            self._cues[chunks] = rows, np.add.reduceat(chunks.table["duration"], rows)
        return self._cues[chunks]

    def rows(self, table: Table) -> np.ndarray:
        return np.flatnonzero(table["sounding"])

    def inputs(self, chunks: Chunks, rows: np.ndarray, told: np.ndarray | None = None) -> Batch:
        """Gather the inputs that do not depend on the ensemble's notes.

        `told` marks the rows whose piece's instruments the model may know.
        """
        batch = {
            "piano": take_bits(chunks, "piano", rows, PITCHES),
            "duration": chunks.take("duration", rows),
        }
        model, owners = self.settings.model, self.fitted.units[:, 0]
        if model.context:
            batch |= {name: chunks.take(name, rows) for name in ("spans", "texture")}
        is_told = np.zeros((*rows.shape, 1), bool) if told is None else told[..., None]
        is_masked = is_told | self.settings.train.instrument_mask
        playing = np.ones((*rows.shape, owners[-1] + 1), bool)
        if "playing" in chunks.table and (is_masked.any() or model.instruments):
            playing = chunks.read("playing", rows)
            batch["mask"] = chunks.send((playing | ~is_masked)[..., owners].astype(np.float32))
        if model.instruments:
            batch["instruments"] = chunks.send(((2 * playing - 1) * is_told).astype(np.float32))
        return batch

    def _own_past_inputs(
        self, chunks: Chunks, rows: np.ndarray, told: np.ndarray, rng: BatchRng
    ) -> Batch:
        """Gather the inputs, and those of the previous cues, for training on a predicted past."""
        is_own = rng.uniform("own past") < self.settings.train.own_past
        cues, durations = self.cues(chunks)
        places = np.searchsorted(cues, rows, "right") - 1
        batch = self.inputs(chunks, np.where(is_own, cues[places], rows), told)
        lasting = np.where(is_own, durations[places], chunks.table["duration"][rows])
        before = places[:, None] - np.arange(self.past_frames, 0, -1)
        first_rows = (rows - chunks.table["position"][rows])[:, None]
        exists, before = (before >= 0) & (cues[before.clip(0)] >= first_rows), before.clip(0)
        earlier = self.inputs(chunks, cues[before], np.broadcast_to(told[:, None], before.shape))
        earlier |= {"duration": chunks.send(durations[before]), "exists": chunks.send(exists)}
        return {
            **batch,
            "duration": chunks.send(lasting),
            "is_own": chunks.send(is_own.astype(np.float32)),
            **{EARLIER + name: values for name, values in earlier.items()},
        }

    def truth(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        target = take_bits(chunks, "ensemble", rows, self.units)
        return {"target": target, "sounding": chunks.take("sounding", rows).float()}

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        known = rng.uniform("forget") >= self.settings.train.forget_past if rng else None
        told = np.zeros(len(rows), bool)
        if rng and self.settings.model.instruments:
            told = rng.uniform("told") < TOLD_SHARE
        if rng and self.settings.train.own_past:
            batch = self._own_past_inputs(chunks, rows, told, rng)
        else:
            batch = self.inputs(chunks, rows, told)
        batch |= self.truth(chunks, rows)
        batch["past"] = true_past(chunks, rows, self.past_frames, self.units, known)
        if rng and self._reveals:
            # Each unit's turn in a random order. From none to all but one are revealed.
            turns = rng.uniform("order", self.units)
            count = (rng.uniform("count", 1) * self.units).astype(int) % self.units
            last = np.take_along_axis(turns, count, 1)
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
        probabilities = self.probabilities(outputs, batch)
        return frame_measures(probabilities, batch["target"], batch["sounding"])

    @property
    def _free_runs(self) -> dict[str, bool]:
        """The runs from the piano alone, and whether each is told the piece's instruments."""
        return {"free": False} | ({"given": True} if self.settings.model.instruments else {})

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        if name == "long":
            return self._scored(name, fill_gaps(self, model, chunks), chunks, rows)
        told, columns = self._free_runs, dict[str, np.ndarray]()
        runs = run_free(self, model, chunks, self.players(chunks.device), list(told.values()))
        for run, bits in zip(told, runs, strict=True):
            frames = (
                (block, chunks.send(np.unpackbits(bits[block], 1, self.units)).float())
                for block in batches_in_order(np.arange(len(bits)), None, self.score_batch_size)
            )
            columns |= self._scored(run, frames, chunks, rows)
        return columns

    def _scored(
        self,
        run: str,
        frames: Iterator[tuple[np.ndarray, Tensor]],
        chunks: Chunks,
        rows: np.ndarray,
    ) -> dict[str, np.ndarray]:
        columns = {measure: np.zeros(len(chunks.table), np.float32) for measure in MEASURES}
        for block, probabilities in frames:
            for name, values in frame_measures(probabilities, **self.truth(chunks, block)).items():
                columns[name][block] = values.cpu().numpy()
        return {f"{run}_{measure}": values[rows] for measure, values in columns.items()}

    def measures(self) -> dict[str, Measure]:
        free = dict.fromkeys(self._free_runs, _FREE_MEASURES)
        measures = {}
        for run, names in [(None, MEASURES), ("long", MEASURES), *free.items()]:
            for name in names:
                column = f"{run}_{name}" if run else name
                is_share = name != "xent"
                is_minor = run in ("long", "given") and name != "accuracy"
                measure = mean(column, is_share, "free" if run == "given" else run)
                measures[column] = replace(measure, is_share=is_share, is_minor=is_minor)
        return measures

    def example_scores(self, results: Table) -> np.ndarray:
        return results["accuracy"]
