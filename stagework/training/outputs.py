"""Writing the `train` stage's outputs: the models, the curves and the validation measures."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from stagework.core import paths
from stagework.core.files import write_json
from stagework.core.log import figure, printable, say
from stagework.evaluation.measures import as_metrics
from stagework.inference.saved import save_model
from stagework.inference.weights import Weights, plain_weights, read_weights
from stagework.models.pretrained.model import OnEncoder
from stagework.store.normaliser import SAVED_ENCODER
from stagework.training.checkpoint.run_folder import SNAPSHOTS
from stagework.training.context import RunContext
from stagework.training.trainer import Trainer
from stagework.training.validation import ValidationResult, Validator


class OutputWriter:
    def __init__(
        self,
        context: RunContext,
        model: nn.Module,
        validator: Validator,
        run_folder: Path,
        chunks: dict[str, str],
    ) -> None:
        self._model = model
        self.context, self.validator, self._run_folder = context, validator, run_folder
        self._data = {name: chunks[name] for name in context.chunks}

    def save(self, folder: Path, weights: Weights, step: int) -> None:
        name, measure = next(iter(self.context.learner.measures().items()))
        headline = {"name": name, "maximise": measure.maximise}
        facts: dict[str, Any] = {"step": step, "chunks_sha256": self._data, "headline": headline}
        for result in self.validator.history:
            if result.step == step:
                facts["validation"] = as_metrics(result.sets["valid"])
                facts |= {"calibration": result.calibration} if result.calibration else {}
        if isinstance(self._model, OnEncoder):
            weights = self._model.save_encoder(weights, folder / SAVED_ENCODER)
        save_model(folder, weights, self.context.settings, self.context.learner.normaliser, facts)

    def save_best(self, folder: Path, measure: str) -> None:
        self.save(folder, self.validator.best_weights[measure], self.validator.best(measure).step)

    def write(self, trainer: Trainer, best_sets: dict[str, dict[str, float]]) -> None:
        """`best_sets` holds all measures of the best model, also those that validation skips."""
        state, monitor = trainer.state, self.validator.monitor
        self.save_best(paths.BEST_MODEL, monitor)
        for measure in trainer.settings.keep_best:
            self.save_best(paths.MODELS / re.sub(r"[^\w.-]", "_", f"best_{measure}"), measure)
        self.save(
            paths.MODELS / "last", plain_weights(trainer.evaluated_model.state_dict()), state.step
        )
        for snapshot in (self._run_folder / SNAPSHOTS).glob("*.safetensors"):
            step = int(snapshot.stem)
            folder = paths.MODELS / "snapshots" / f"epoch_{step // state.steps_per_epoch}"
            self.save(folder, read_weights(snapshot), step)
        self._draw_weights()

        best = self.validator.best(monitor)
        metrics: dict[str, Any] = {name: as_metrics(found) for name, found in best_sets.items()}
        progress = as_metrics({"best_epoch": best.epoch, "epochs": state.epoch})
        write_json(
            paths.VALIDATION,
            {self.context.settings.task: metrics.pop("valid") | progress | metrics},
        )
        rows = [self._curve_row(result) for result in self.validator.history]
        curves = pd.DataFrame(rows).rename(columns=printable)
        curves.to_csv(paths.CURVES, index=False, float_format="%.6g")
        ending = state.stop_reason or (
            "the limit is reached" if state.step else "the model has nothing more to train"
        )
        say(
            f"Stopped after epoch {state.epoch:.4g}: {ending}. Best valid {monitor}: "
            f"{figure(best.sets['valid'][monitor])}, at epoch {best.epoch:.4g}, "
            f"in {paths.BEST_MODEL}"
        )
        if isinstance(self._model, OnEncoder) and state.step and not best.step:
            say("No step improved on the probe, so the best model is the probe itself.")

    def _curve_row(self, result: ValidationResult) -> dict[str, object]:
        return {
            "step": result.step,
            "epoch": result.epoch,
            **{name: result.training.get(name) for name in ("lr", "train_loss", "grad_norm")},
            "monitored": result.sets["valid"][self.validator.monitor],
            **{
                f"{name}_{measure}": value
                for name, found in result.sets.items()
                for measure, value in found.items()
            },
        }

    def _draw_weights(self) -> None:
        if not self.context.settings.train.plot_weights:
            return
        from stagework.evaluation.pictures import draw_weights

        weights = self.validator.best_weights[self.validator.monitor]
        if matrices := {
            name: weights[name].numpy() for name in sorted(weights) if weights[name].ndim > 1
        }:
            draw_weights(paths.MODELS / "weights.png", matrices)
