"""The predictor of a custom task that has a target and defines no predictor."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from stagework.core.log import say_skipped
from stagework.sources.files import input_source
from stagework.sources.skips import Skips
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.predictor import Examples, Network, TargetPredictor, values_of_usable
from stagework.supervised.reader import SupervisedReader
from stagework.task import Reader


class ReaderPredictor(TargetPredictor):
    """New inputs go through the task's own `Reader`, whose blocks stay as they are."""

    def __init__(self, network: Network, reader: type[Reader[Any]]) -> None:
        super().__init__(network)
        self._reader = reader

    def blocks(self, new: NewInputs) -> Iterator[list[Entry]]:
        reader = self._reader(self.settings)
        reader.needs_labels = False
        reader.model_facts = self.network.facts
        reader.output_folder = new.new_path()
        read = reader.examples if isinstance(reader, SupervisedReader) else reader.read
        with closing(input_source(new.given, nested=False)) as source:
            for block in filter(lambda block: len(block["id"]), read(source, source.skips)):
                examples = {name: column for name, column in block.items() if name != "label"}
                entries = [Entry(name, examples) for name in block["id"]]
                for failed in _failures(source.skips):
                    later = (n for n, e in enumerate(entries) if _order(e.id) > _order(failed.id))
                    entries.insert(next(later, len(entries)), failed)
                yield entries
            if last := list(_failures(source.skips)):
                yield last

    def examples(self, block: list[Entry]) -> Examples:
        return values_of_usable(block)[0]


def _failures(skips: Skips) -> Iterator[Entry]:
    """Take the inputs that the reader has skipped since the last call."""
    lost = {loss.place for loss in skips.losses}
    for name, line, reason in skips.entries:
        place = name if line is None else f"{name}:{line}"
        if line is not None or name in lost:
            yield Entry(place, error=reason)
        else:
            say_skipped(place, reason)
    skips.entries.clear()
    skips.losses.clear()


def _order(name: object) -> str:
    return re.sub(r"\d+$", lambda line: line[0].zfill(12), str(name))
