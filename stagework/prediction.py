"""Using a trained model on new inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from stagework import task
from stagework.core import registry
from stagework.core.errors import StageworkError, choices
from stagework.engine.batches import Chunks
from stagework.engine.devices import choose_device, memory_advice
from stagework.engine.results import score_rows
from stagework.engine.saved import SavedModel, code_root
from stagework.sources.files import Source, SourceFile, open_source
from stagework.store.columns import Table


class Model:
    """A trained model. `stagework.load` opens one."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        folder, device = Path(path).expanduser(), choose_device()
        saved = SavedModel.load(folder, device, trust_code)
        self.task: str = saved.settings.task
        self.labels: list[str] = saved.learner.normaliser.facts.get("labels", [])
        with registry.custom_code_in(code_root(folder, trust_code)):
            predictor, encoder = (
                registry.task_part(self.task, part) for part in ("Predictor", "Encoder")
            )
        if predictor is None:
            raise StageworkError(
                f"the task {self.task} defines no Predictor, so it cannot predict."
            )
        encode = encoder(saved.settings.sections).encoding(saved.learner.normaliser)

        def chunks(examples: Mapping[str, Any]) -> Chunks:
            columns = encode(Table(examples))
            return Chunks(Table({"example": np.arange(len(Table(columns))), **columns}), device)

        def results(examples: Mapping[str, Any]) -> Table:
            return score_rows(saved.learner, saved.model, chunks(examples), measures={})

        self._predictor: task.Predictor[Any] = predictor(
            saved.learner, saved.model, device, chunks, results
        )

    def predict(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> pd.DataFrame:
        """A row for each input. Tasks that make files write them in the folder `output`."""
        return pd.concat(self.predict_blocks(inputs, output, **options), ignore_index=True)

    def predict_blocks(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> Iterator[pd.DataFrame]:
        """The same rows a block at a time, for inputs too many to hold."""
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
        yield from map(pd.DataFrame, chain([first], iter(next_block, None)))


def is_path(inputs: object) -> bool:
    return isinstance(inputs, str | os.PathLike)


def input_source(inputs: Any) -> Source:
    """The files of a path, or of a list of files."""
    if inputs is None:
        raise StageworkError("this task needs an input: a file, a folder or an archive.")
    given = [Path(path).expanduser() for path in ([inputs] if is_path(inputs) else inputs)]
    for path in given:
        if not os.path.exists(path):
            raise StageworkError(f"the input {path} does not exist.")
    if is_path(inputs) or len(given) == 1:
        return open_source(given[0])
    root = os.path.commonpath([path.absolute().parent for path in given] or [Path()])
    return Source([SourceFile(os.path.relpath(path.absolute(), root), path) for path in given])


def output_path(folder: Path, name: str, inputs: Iterable[SourceFile] = ()) -> Path:
    path = folder / name
    if path.exists() and any(path.samefile(file.path) for file in inputs):
        raise StageworkError(f"writing {path} would replace an input. Choose another output.")
    return path


def class_columns(results: Table, labels: Sequence[str]) -> dict[str, Any]:
    probabilities = results["probabilities"]
    return {
        "label": [labels[index] for index in probabilities.argmax(1)],
        **{f"p_{label}": column for label, column in zip(labels, probabilities.T, strict=True)},
    }
