"""An exported model behind the interface that predictors use. It runs in the export."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.inputs.volume.boxes import volume
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised.predictor import Arrays, Examples, Network, chunk_rows
from stagework.targets.masks.segmenting import segment

DESCRIPTION = "export.json"


class ExportedNetwork(Network):
    def __init__(
        self,
        folder: Path,
        run: Callable[[Arrays], Arrays],
        schema: Any,
        preprocessor: type,
        predictor: Any,
    ) -> None:
        """`run` gives the graph's outputs for its inputs. The classes are the task's."""
        described, normaliser = (
            json.loads((folder / DESCRIPTION).read_bytes()),
            Normaliser.load(folder),
        )
        self.settings = schema.model_validate(
            {name: described["settings"][name] for name in schema.model_fields}
        )
        self.facts, self.calibration = normaliser.facts, described["calibration"]
        self.plan, self.batch_size = self.facts | described["plan"], described["batch_size"]
        self._transform = preprocessor(self.settings).make_transform(normaliser)
        self._run, self._arrays = run, predictor.arrays

    def chunks(self, examples: Examples) -> Table:
        return chunk_rows(self._transform(Table(examples)))

    def predictions(self, examples: Examples) -> Table:
        table = self.chunks(examples)
        found = self.predict_rows(table, np.arange(len(table)))
        return Table(found.columns | {"example": table["example"]})

    def predict_rows(self, table: Table, rows: np.ndarray) -> Table:
        batches = list(like_batches(table, rows, self.batch_size))
        parts = [self._checked(self._arrays(self.plan, table, batch)) for batch in batches]
        joined = Table({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        return joined.take(np.argsort(np.concatenate(batches)))

    def mask(self, scan: Examples) -> np.ndarray:
        return np.array(self.facts["mask_values"], np.uint8)[self.segment(self.chunks(scan), 0)]

    def segment(self, table: Table, row: int) -> np.ndarray:
        def predict(box: np.ndarray) -> np.ndarray:
            return self._checked({"voxels": box[None].astype(np.float32)})["probabilities"][0]

        voxels, own_shape = volume(table, "voxels", row), table["own_shape"][row]
        return segment(predict, voxels, own_shape, self.plan | self.calibration)

    def _checked(self, inputs: Arrays) -> Arrays:
        outputs = self._run(inputs)
        if any(np.isnan(own).any() for own in outputs.values()):
            raise StageworkError("the model's outputs are not finite. Check the input's values.")
        return outputs


def like_batches(table: Table, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Texts of like length go together, so that little is padding."""
    lengths = (
        table["lengths"].reshape(len(table), -1).sum(1)
        if "tokens" in table and "lengths" in table
        else None
    )
    yield from batches_in_order(rows, lengths, size)
