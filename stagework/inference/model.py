"""Using a trained model on new inputs."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from stagework import task
from stagework.config import registry
from stagework.core.errors import StageworkError, choices
from stagework.evaluation.scoring import score_rows
from stagework.inference.confidence import Extras, extras_adder
from stagework.inference.saved import SavedModel, saved_code
from stagework.runtime.chunks import Chunks
from stagework.runtime.devices import choose_device
from stagework.runtime.memory import memory_advice
from stagework.store.columns import Table
from stagework.store.labels import spelt_labels


class Model:
    """A trained model. `stagework.load` opens one."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        folder, device = Path(path).expanduser(), choose_device()
        saved = SavedModel.load(folder, device, trust_code)
        self.task: str = saved.card["settings"]["task"]
        self.labels: list[str] = spelt_labels(saved.learner.normaliser.facts)
        with saved_code(folder, trust_code):
            predictor, preprocessor = (
                registry.task_part(self.task, part) for part in ("Predictor", "Preprocessor")
            )
        if predictor is None:
            raise StageworkError(
                f"the task {self.task} defines no Predictor, so it cannot predict."
            )
        transform = preprocessor(saved.learner.settings).make_transform(saved.learner.normaliser)

        def chunks(examples: Mapping[str, Any]) -> Chunks:
            columns = transform(given := Table(examples))
            made = Chunks(Table({"example": np.arange(len(Table(columns))), **columns}), device)
            made.examples = given
            return made

        def results(examples: Mapping[str, Any]) -> Table:
            return score_rows(saved.learner, saved.model, chunks(examples), measures={})

        self._predictor: task.Predictor[Any] = predictor(
            saved.learner, saved.model, device, chunks, results
        )

    def predict(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> pd.DataFrame:
        """Return a row for each input. A task that makes files writes them in `output`."""
        return pd.concat(self.predict_blocks(inputs, output, **options), ignore_index=True)

    def predict_blocks(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Like `predict`, but yield the rows in blocks, for inputs that do not fit in memory."""
        # A task's own option of the same name comes first.
        offered = Extras.model_fields.keys() - self._predictor.options
        add_extras = extras_adder(
            self._predictor.learner, {name: options.pop(name) for name in offered & options.keys()}
        )
        for name in options.keys() - self._predictor.options:
            raise StageworkError(
                f"the task {self.task} has no option '{name}'. "
                f"{choices(name, self._predictor.options)}"
            )
        blocks = self._predictor.predict(inputs, Path(output), **options)

        @memory_advice()
        def next_block() -> Mapping[str, Any] | None:
            # Scoring seeds torch, which must not disturb the caller's random numbers.
            device = self._predictor.device
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                return next(blocks, None)

        if (first := next_block()) is None:
            raise StageworkError("the input holds nothing that this model can take.")
        yield from map(add_extras, map(pd.DataFrame, chain([first], iter(next_block, None))))
