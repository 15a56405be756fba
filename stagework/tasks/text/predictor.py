"""Labels for new texts: a table, a text file with one on each line, or a list."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say_skipped
from stagework.evaluation.scoring import SORTED_TOGETHER
from stagework.inference.files import input_source, is_path
from stagework.io.sources.files import SourceFile
from stagework.io.sources.streams import open_text
from stagework.io.tables.read import ENDINGS, read_rows
from stagework.io.tables.rows import NoHeader, as_text
from stagework.io.tables.text_columns import choose_columns, explain_columns
from stagework.tasks.text.data_settings import Ingest
from stagework.tasks.text.settings import Settings

Entry = tuple[object, list[str]]  # an id and its one or two texts


class Predictor(task.Predictor[Settings]):
    options = ("text", "text_pair")

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        names = ["text", "text_pair"] if self.learner.normaliser.facts["pairs"] else ["text"]
        if inputs is None or is_path(inputs):
            entries = self._from_files(inputs, options, len(names))
        else:
            rows = inputs.itertuples(index=False) if hasattr(inputs, "itertuples") else inputs
            entries = (
                (
                    index,
                    [as_text(text) for text in ([row] if isinstance(row, str | float) else row)],
                )
                for index, row in enumerate(rows)
            )
        while block := list(islice(entries, SORTED_TOGETHER)):
            for name, texts in block:
                if len(texts) != len(names):
                    raise StageworkError(
                        f"this model takes {len(names)} text(s) at a time, "
                        f"and {name} has {len(texts)}."
                    )
            columns = {name: [texts[side] for _, texts in block] for side, name in enumerate(names)}
            predictions = self.learner.predict_rows(self.model, self.chunks(columns))
            yield {
                "id": [name for name, _ in block],
                **columns,
                **self.learner.target.columns(predictions),
            }

    def _from_files(self, inputs: Any, options: dict[str, Any], sides: int) -> Iterator[Entry]:
        source = input_source(inputs)
        usual = Ingest(text_pair=None if sides == 2 else "none")
        # The columns that were asked for; else those of training; else the usual names.
        tried = [usual.model_copy(update=options)] if options else [self.settings.ingest, usual]
        for file in source.files:
            if file.ending in ENDINGS or len(source.files) == 1:
                yield from _read(file, tried, sides)


def _read(file: SourceFile, tried: list[Ingest], sides: int) -> Iterator[Entry]:
    if file.ending == ".txt" and sides == 1:
        with open_text(file.path) as text:
            first = text.readline()
            header = re.split(r"[\t,;|]", first)
            if not any(choose_columns(header, settings, labelled=False) for settings in tried):
                lines = enumerate(map(as_text, chain([first], text)), 1)
                yield from ((f"{file.name}:{number}", [line]) for number, line in lines if line)
                return
    for settings in tried:
        try:
            for sheet, line, cells, fault in read_rows(
                file.path, partial(choose_columns, settings=settings, labelled=False)
            ):
                name = f"{file.name}/{sheet}:{line}" if sheet else f"{file.name}:{line}"
                if fault or not all(cells):
                    say_skipped(name, fault or "a text is empty")
                else:
                    yield name, cells
            return
        except NoHeader as error:
            found = error.found
        except Unreadable as error:
            raise StageworkError(f"{file.name}: {error}.") from None
    raise StageworkError(f"{file.name}: {explain_columns(found, tried[0], labelled=False)}")
