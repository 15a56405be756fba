"""Write the `train` stage's outputs: the models, the curves and the validation measures."""

import math
import re
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from stagework.core import paths
from stagework.core.files import write_atomically, write_csv, write_json
from stagework.core.log import figure, printable, say
from stagework.evaluation.intervals import choose_units
from stagework.evaluation.measures import as_metrics
from stagework.evaluation.metric_summary import MetricSummary
from stagework.evaluation.scoring import measures_of
from stagework.pretrained.model import encoders_of
from stagework.serving.baselines import baseline_results
from stagework.serving.model_card import MODEL_CARD, model_card, validation_section
from stagework.serving.saved import save_model, trained_on_file
from stagework.serving.weights import Weights, plain_weights, read_weights
from stagework.splitting.trained_on import TRAINED_ON, join_trained_on
from stagework.store.normaliser import SAVED_ENCODER
from stagework.task import Calibration
from stagework.training.checkpoint.run_folder import SNAPSHOTS
from stagework.training.context import RunContext
from stagework.training.initialise import source_path
from stagework.training.trainer import Trainer
from stagework.training.validation import ValidationResult, Validator

_MEASURES_ON_CARD = 4


def _write_card(folder: Path, table: list[list[str]] | None = None) -> None:
    text = model_card(folder, validation_section(folder, table))
    write_atomically(folder / MODEL_CARD, text.encode())


def _cell(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.6g}")
    return "" if math.isnan(value) else int(rounded) if rounded.is_integer() else rounded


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
        self.chosen_on_validation: list[str] = []  # dotted keys of the settings
        self.run_id: str | None = None  # as the callbacks know it, if there are any

    @cached_property
    def _trained_on(self) -> str | None:
        """Record the examples that this model and its ancestors trained on, and return the MD5."""
        context = self.context
        earlier = [source_path(source) for source in context.settings.train.init_from]
        earlier += [context.continuation.earlier.path] if context.continuation else []
        sources = (trained_on_file(path if path.is_dir() else path.parent) for path in earlier)
        return join_trained_on(paths.TRAINED, [paths.NORMALISER / TRAINED_ON, *sources])

    def save(
        self, folder: Path, weights: Weights, step: int, final: Calibration | None = None
    ) -> None:
        name, measure = next(iter(measures_of(self.context.learner).items()))
        headline = {"name": name, "maximise": measure.maximise}
        facts: dict[str, Any] = {"step": step, "chunks_sha256": self._data, "headline": headline}
        facts["monitor"] = {"name": self.validator.monitor, "maximise": self.validator.maximises}
        facts["examples"] = {
            split: len(np.unique(chunks.table["example"]))
            for split, chunks in self.context.chunks.items()
        }
        for result in self.validator.history:
            if result.step == step:
                facts["validation"] = as_metrics(result.sets["valid"])
                calibration = result.calibration | (final or {})
                facts |= {"calibration": calibration} if calibration else {}
        weights = encoders_of(self._model).save_encoder(weights, folder / SAVED_ENCODER)
        context = self.context
        facts |= {
            "trained_on_md5": self._trained_on,
            "chosen_on_validation": self.chosen_on_validation,
            **({"run_id": self.run_id} if self.run_id else {}),
        }
        save_model(folder, weights, context.settings, context.learner.normaliser, facts)
        _write_card(folder)

    def save_best(self, folder: Path, measure: str, final: Calibration | None = None) -> None:
        weights, step = self.validator.best_weights[measure], self.validator.best(measure).step
        self.save(folder, weights, step, final)

    def write(
        self, trainer: Trainer, best_sets: dict[str, dict[str, float]], final: Calibration
    ) -> None:
        """Write all outputs. `best_sets` has every measure of the best model, on each split."""
        state, monitor = trainer.state, self.validator.monitor
        self.save_best(paths.TRAINED_BEST, monitor, final)
        if len(self.validator.best_results):
            _write_card(paths.TRAINED_BEST, self._validation_table())
        for measure in trainer.settings.keep_best:
            self.save_best(paths.TRAINED / re.sub(r"[^\w.-]", "_", f"best_{measure}"), measure)
        self.save(
            paths.TRAINED_LAST, plain_weights(trainer.evaluated_model.state_dict()), state.step
        )
        for snapshot in (self._run_folder / SNAPSHOTS).glob("*.safetensors"):
            step = int(snapshot.stem)
            folder = paths.TRAINED / "snapshots" / f"epoch_{step // state.steps_per_epoch}"
            self.save(folder, read_weights(snapshot), step)
        self._draw_weights()

        best = self.validator.best(monitor)
        metrics: dict[str, Any] = {name: as_metrics(values) for name, values in best_sets.items()}
        progress = as_metrics({"best_epoch": best.epoch, "epochs": state.epoch})
        write_json(
            paths.TRAINED_VALIDATION,
            {self.context.settings.task: metrics.pop("valid") | progress | metrics},
        )
        rows = [self._curve_row(result) for result in self.validator.history]
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = ([_cell(row.get(name, math.nan)) for name in names] for row in rows)
        write_csv(paths.CURVES, list(map(printable, names)), cells)
        ending = state.stop_reason or (
            "the limit is reached" if state.step else "the model has nothing more to train"
        )
        say(
            f"Stopped after epoch {state.epoch:.4g}: {ending}. Best valid {monitor}: "
            f"{figure(best.sets['valid'][monitor])}, at epoch {best.epoch:.4g}."
        )
        began_as_probe = (
            encoders_of(self._model).starts_as_probe and not trainer.settings.starts_trained
        )
        if began_as_probe and state.step and not best.step:
            say("No step improved on the probe, so the best model is the probe itself.")

    def _validation_table(self) -> list[list[str]]:
        """Tabulate the best model's first few measures, with intervals and baselines."""
        context, results = self.context, self.validator.best_results
        main = (
            (name, measure)
            for name, measure in self.validator.routine.items()
            if name != "loss" and not (measure.is_of_class or measure.is_minor)
            # A continued run's best model may be older than an added measure's columns.
            if name in self.validator.best(self.validator.monitor).sets["valid"]
        )
        measures, chunks = dict(islice(main, _MEASURES_ON_CARD)), context.chunks
        baselines = baseline_results(
            context.settings.task, context.learner, chunks["train"].table, chunks["valid"], measures
        )
        units = choose_units(results["example"], results["example"])
        measured = MetricSummary.of(results, units, measures, baselines)
        return measured.table(context.settings.model, measured.main_names())

    def _curve_row(self, result: ValidationResult) -> dict[str, object]:
        return {
            "step": result.step,
            "epoch": result.epoch,
            **{name: result.training.get(name) for name in ("lr", "train_loss", "grad_norm")},
            "monitored": result.sets["valid"][self.validator.monitor],
            **{
                f"{name}_{measure}": value
                for name, values in result.sets.items()
                for measure, value in values.items()
            },
        }

    def _draw_weights(self) -> None:
        if not self.context.settings.train.plot_weights:
            return
        from stagework.report.pictures import draw_weights

        weights = self.validator.best_weights[self.validator.monitor]
        if matrices := {
            name: weights[name].numpy() for name in sorted(weights) if weights[name].ndim > 1
        }:
            draw_weights(paths.TRAINED / "weights.png", matrices)
