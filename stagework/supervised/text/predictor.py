"""Predict labels for new texts: a table, a text file with one on each line, or a list."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say, say_skipped
from stagework.sources.files import SourceFile, input_source, is_path
from stagework.sources.streams import encoding_of, read_lines
from stagework.sources.tables.read import ENDINGS, read_rows
from stagework.sources.tables.rows import Layout, NoHeader, as_text
from stagework.sources.tables.text_columns import choose_columns, explain_columns
from stagework.store.batching import SORTED_TOGETHER
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.text.data_settings import Ingest

Entry = tuple[object, list[str]]  # an id and its one or two texts


class Predictor(TargetPredictor):
    options = ("text", "text_pair", "encoding", "separator")

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        names = self.network.inputs[""].shown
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
            answers = self.network.answers(columns, output)
            yield {"id": [name for name, _ in block], **columns, **answers}

    def _from_files(self, inputs: Any, options: dict[str, Any], sides: int) -> Iterator[Entry]:
        source = input_source(inputs)
        with mistakes_in("the options"):
            asked = validate(Ingest, {"text_pair": None if sides == 2 else "none", **options})
        # The columns that were asked for; else those of training; else the usual names.
        tried = [asked] if options.keys() & {"text", "text_pair"} else [self.settings.ingest, asked]
        for file in source.files:
            if file.ending not in ENDINGS and len(source.files) > 1:
                say_skipped(file.name, "not a table")
                continue
            layout = Layout(asked.encoding, asked.separator)
            try:
                yield from _read(file, tried, sides, layout)
            except Unreadable as error:
                cause = str(error).replace("the task's ingest.", "the option ")
                raise StageworkError(f"{file.name}: {cause}.") from None
            if layout.encoding and not layout.encoding.startswith("utf"):
                say(f"{file.name} was read as {layout.encoding} (the option encoding).")


def _read(file: SourceFile, tried: list[Ingest], sides: int, layout: Layout) -> Iterator[Entry]:
    if file.ending == ".txt" and sides == 1:
        layout.encoding = layout.encoding or encoding_of(file.path)
        text = read_lines(file.path, layout.encoding)
        header = re.split(r"[\t,;|]", first := next(text, ""))
        if not any(choose_columns(header, settings, labelled=False) for settings in tried):
            lines = enumerate(map(as_text, chain([first], text)), 1)
            yield from ((f"{file.name}:{number}", [line]) for number, line in lines if line)
            return
    for settings in tried:
        try:
            for sheet, line, cells, fault in read_rows(
                file.path, partial(choose_columns, settings=settings, labelled=False), layout
            ):
                name = f"{file.name}/{sheet}:{line}" if sheet else f"{file.name}:{line}"
                if fault or not all(cells):
                    say_skipped(name.removesuffix(":0"), fault or "a text is empty")
                else:
                    yield name, cells
            return
        except NoHeader as error:
            closest = error.found
    raise StageworkError(f"{file.name}: {explain_columns(closest, tried[0], labelled=False)}")
