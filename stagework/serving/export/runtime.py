"""Run an exported graph behind the interface that predictors use. The export carries this."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.inputs.input import Arrays, InputSet
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table, concatenated
from stagework.store.normaliser import Normaliser
from stagework.supervised.predictor import Examples, Network, chunk_rows
from stagework.targets.labels import RunGraph, load_labels
from stagework.task import Preprocessor

DESCRIPTION = "export.json"
EXPORT_FORMAT = 1


class ExportedNetwork(Network):
    def __init__(
        self,
        folder: Path,
        run: RunGraph,
        parse_settings: Callable[[dict[str, Any]], Any],
        preprocessor: type[Preprocessor[Any]],
    ) -> None:
        described, normaliser = read_json(folder / DESCRIPTION), Normaliser.load(folder)
        self.settings = parse_settings(described["settings"])
        self.facts, self.labels = normaliser.facts, load_labels(normaliser.facts)
        self.calibration, self.batch_size = described["calibration"], described["batch_size"]
        self.inputs = InputSet.load(self.settings, normaliser, self.labels.per_position)
        self.inputs.plain_columns = described["plan"]["columns"]
        self._transform = preprocessor(self.settings).make_transform(normaliser)
        self._run = run

    def predictions(self, examples: Examples) -> Table:
        table = chunk_rows(self._transform(Table(examples)))
        predictions = self.predict_rows(table, np.arange(len(table)))
        predictions = Table(predictions.columns | {"example": table["example"]})
        return self.labels.by_example(predictions, table)

    def predict_rows(self, table: Table, rows: np.ndarray) -> Table:
        batches = batches_in_order(rows, self.inputs.lengths(table), self.batch_size)
        parts = [
            self.labels.graph_predictions(
                self._checked, self.inputs, table, batch, self.calibration
            )
            for batch in batches
        ]
        joined = {name: concatenated([part[name] for part in parts]) for name in parts[0].columns}
        return Table(joined).take(np.argsort(np.concatenate(batches)))

    def _checked(self, inputs: Arrays) -> Arrays:
        outputs = self._run(inputs)
        if any(np.isnan(values).any() for values in outputs.values()):
            raise StageworkError("the model's outputs are not finite. Check the input's values.")
        return outputs
