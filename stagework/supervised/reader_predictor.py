"""The predictor of a custom task that has a target and defines no predictor."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from stagework.core.log import say_skipped
from stagework.sources.files import input_source
from stagework.store.columns import Table
from stagework.supervised.predictor import Network, TargetPredictor
from stagework.supervised.reader import SupervisedReader


class ReaderPredictor(TargetPredictor):
    """New inputs go through the task's own `Reader`."""

    def __init__(self, network: Network, reader: type) -> None:
        super().__init__(network)
        self._reader = reader

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        reader = self._reader(self.settings)
        reader.needs_labels, reader.model_facts, reader.output_folder = (
            False,
            self.network.facts,
            output,
        )
        read = reader.examples if isinstance(reader, SupervisedReader) else reader.read
        with closing(input_source(inputs, nested=False)) as source:
            for block in filter(lambda own: len(own["id"]), read(source, source.skips)):
                examples = {name: own for name, own in block.items() if name != "label"}
                predictions = self.network.predictions(examples)
                ids = Table({"id": block["id"]}).take(predictions["example"])["id"]
                yield {"id": list(ids), **self.network.labels.answer_columns(predictions)}
            for name, line, reason in source.skips.entries:
                say_skipped(name if line is None else f"{name}:{line}", reason)
