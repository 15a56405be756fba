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
from stagework.task import Reader


class ReaderPredictor(TargetPredictor):
    """New inputs go through the task's own `Reader`."""

    def __init__(self, network: Network, reader: type[Reader[Any]]) -> None:
        super().__init__(network)
        self._reader = reader

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        reader = self._reader(self.settings)
        reader.needs_labels = False
        reader.model_facts = self.network.facts
        reader.output_folder = output
        read = reader.examples if isinstance(reader, SupervisedReader) else reader.read
        with closing(input_source(inputs, nested=False)) as source:
            for block in filter(lambda block: len(block["id"]), read(source, source.skips)):
                examples = {name: column for name, column in block.items() if name != "label"}
                predictions = self.network.predictions(examples)
                ids = Table({"id": block["id"]}).take(predictions["example"])["id"]
                yield {"id": list(ids), **self.network.labels.answer_columns(predictions)}
            for name, line, reason in source.skips.entries:
                say_skipped(name if line is None else f"{name}:{line}", reason)
