"""What a run leaves behind, when it finishes and when it fails."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_json
from stagework.core.log import say
from stagework.engine.devices import seed_torch
from stagework.engine.diagnosis import dump_batch, first_bad_tensor
from stagework.engine.ledger import NonFinite
from stagework.engine.loop import Training
from stagework.engine.saved import Weights, plain_weights, read_weights, save_model
from stagework.engine.validation import Entry
from stagework.scoring.measures import as_metrics


class Outputs:
    def __init__(self, training: Training, digests: dict[Path, str]) -> None:
        self.training, self.job, self.validator = training, training.job, training.validator
        self._data = {name: digests[paths.CHUNKS / f"{name}.h5"] for name in self.job.chunks}

    def _save(self, folder: Path, weights: Weights, step: int) -> None:
        name, measure = next(iter(self.job.learner.measures().items()))
        headline = {"name": name, "maximise": measure.maximise}
        facts: dict[str, Any] = {"step": step, "chunks_sha256": self._data, "headline": headline}
        for entry in self.validator.history:
            if entry.step == step:
                facts["validation"] = as_metrics(entry.sets["valid"])
        save_model(folder, weights, self.job.settings, self.job.learner.normaliser, facts)

    def _save_best(self, folder: Path, measure: str) -> None:
        self._save(folder, self.validator.best_weights[measure], self.validator.best(measure).step)

    def write(self, best_sets: dict[str, dict[str, float]]) -> None:
        """`best_sets` holds all measures of the best model, also those that validation skips."""
        training, monitor = self.training, self.validator.monitor
        self._save_best(paths.BEST_MODEL, monitor)
        for measure in training.settings.keep_best:
            self._save_best(paths.MODELS / re.sub(r"[^\w.-]", "_", f"best_{measure}"), measure)
        self._save(
            paths.MODELS / "last", plain_weights(training.current.state_dict()), training.step
        )
        for snapshot in (training.folder / "snapshots").glob("*.safetensors"):
            step = int(snapshot.stem)
            folder = paths.MODELS / "snapshots" / f"epoch_{step // training.steps_per_epoch}"
            self._save(folder, read_weights(snapshot), step)
        self._draw_weights()

        best = self.validator.best(monitor)
        metrics: dict[str, Any] = {name: as_metrics(found) for name, found in best_sets.items()}
        progress = as_metrics({"best_epoch": best.epoch, "epochs": training.epoch})
        write_json(
            paths.VALIDATION, {self.job.settings.task: metrics.pop("valid") | progress | metrics}
        )
        rows = [self._curve_row(entry) for entry in self.validator.history]
        pd.DataFrame(rows).to_csv(paths.CURVES, index=False, float_format="%.6g")
        ending = training.course.stop_reason or (
            "the limit is reached" if training.step else "the model has nothing to train"
        )
        say(
            f"Stopped after epoch {training.epoch:.4g}: {ending}. Best valid {monitor}: "
            f"{best.sets['valid'][monitor]:.4f}, at epoch {best.epoch:.4g}, in {paths.BEST_MODEL}"
        )

    def _curve_row(self, entry: Entry) -> dict[str, object]:
        return {
            "step": entry.step,
            "epoch": entry.epoch,
            **{name: entry.training.get(name) for name in ("lr", "train_loss", "grad_norm")},
            "monitored": entry.sets["valid"][self.validator.monitor],
            **{
                f"{name}_{measure}": value
                for name, found in entry.sets.items()
                for measure, value in found.items()
            },
        }

    def _draw_weights(self) -> None:
        if not self.training.settings.plot_weights:
            return
        from stagework.scoring.pictures import draw_weights

        weights = self.validator.best_weights[self.validator.monitor]
        if matrices := {
            name: weights[name].numpy() for name in sorted(weights) if weights[name].ndim > 1
        }:
            draw_weights(paths.MODELS / "weights.png", matrices)

    def explain(self, failure: NonFinite) -> StageworkError:
        """Save what is needed to look into the failure, and say where it is."""
        training, folder = self.training, self.training.folder / "failure"
        batch = training.feed.whole(failure.step)
        dump_batch(folder / "batch.safetensors", batch)
        saved = f"The batch is in {folder / 'batch.safetensors'}"
        if training.checks_each_step:
            self._save(folder / "model", plain_weights(training.model.state_dict()), failure.step)
            saved += f", and the model that met it in {folder / 'model'}"
        seed_torch(self.job.device, self.job.settings.seed, failure.step, 0)
        source = first_bad_tensor(training.model if training.checks_each_step else None, batch)
        kept = "No model had been validated yet."
        if self.validator.history:
            for place in (folder / "best", paths.BEST_MODEL):
                self._save_best(place, self.validator.monitor)
            kept = f"The best model so far is in {folder / 'best'}."
        return StageworkError(
            f"{failure.tensor} is not finite at step {failure.step + 1}; the first bad tensor is "
            f"{source or failure.tensor}. {saved}. {kept} Try a lower lr, or train.clip_norm."
        )
