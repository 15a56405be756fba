"""Predict labels for new texts: a table, documents, a file with one on each line, or a list."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say, say_skipped
from stagework.sources.files import SourceFile, input_source, is_paperwork, is_path
from stagework.sources.skips import Skips
from stagework.sources.streams import encoding_of, read_lines
from stagework.sources.tables.read import ENDINGS, read_rows
from stagework.sources.tables.rows import Layout, NoHeader, as_text
from stagework.sources.tables.text_columns import choose_columns, emptiness, explain_columns, joined
from stagework.store.batching import SORTED_TOGETHER
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.text.data_settings import Ingest
from stagework.supervised.text.documents import document_files, has_documents, read_documents

Entry = tuple[object, list[str]]  # an id and its one or two texts


class Predictor(TargetPredictor):
    options = ("text", "text_pair", "encoding", "separator", "documents")

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        names = self.network.inputs[""].text_columns
        if inputs is None or is_path(inputs):
            entries = self._from_files(inputs, options, len(names))
        else:
            entries = self._from_rows(inputs)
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

    def _from_rows(self, rows: Any) -> Iterator[Entry]:
        ingest, joins = self.settings.ingest, len(self.settings.ingest.text_columns)
        if hasattr(rows, "itertuples"):
            named = [name for name in (*ingest.text_columns, ingest.text_pair) if name in rows]
            rows = (rows[named] if 1 < joins <= len(named) else rows).itertuples(index=False)
        for index, row in enumerate(rows):
            cells = list(map(as_text, [row] if isinstance(row, str | float) else row))
            is_apart = len(cells) == joins + self.network.inputs[""].state.pairs
            yield index, _texts(cells, joins) if is_apart else cells

    def _from_files(self, inputs: Any, options: dict[str, Any], sides: int) -> Iterator[Entry]:
        source = input_source(inputs)
        are_documents = options.pop("documents", None)
        with mistakes_in("the options"):
            asked = validate(Ingest, {"text_pair": None if sides == 2 else "none", **options})
        # The columns that were asked for; else those of training; else the usual names.
        tried = [asked] if options.keys() & {"text", "text_pair"} else [self.settings.ingest, asked]
        if len(tried[0].text_columns) > 1:  # a usual name would be only a part of the text
            del tried[1:]
        if are_documents is None and sides == 1:
            are_documents = self.network.inputs[""].state.documents or has_documents(source, asked)
        documents, skips = document_files(source) if are_documents else [], Skips()
        yield from (
            (name, [text]) for name, text in read_documents(documents, asked.encoding, skips)
        )
        for name, _, reason in skips.entries:
            say_skipped(name, reason)
        for file in filterfalse(set(documents).__contains__, source.files):
            if (file.ending not in ENDINGS or is_paperwork(file.name)) and len(source.files) > 1:
                say_skipped(file.name, "not a document" if are_documents else "not a table")
                continue
            layout = Layout(asked.encoding, asked.separator)
            try:
                yield from _read(file, tried, sides, layout)
            except Unreadable as error:
                cause = str(error).replace("the task's ingest.", "the option ")
                raise StageworkError(f"{file.name}: {cause}.") from None
            if layout.encoding and not layout.encoding.startswith("utf"):
                say(f"{file.name} was read as {layout.encoding} (the option encoding).")


def _texts(cells: list[str], joins: int) -> list[str]:
    """Join the first cells, if the text is made of several columns."""
    return [joined(cells[:joins]), *cells[joins:]] if joins else cells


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
                joins = len(settings.text_columns)
                cells = cells if fault else _texts(cells, joins)
                if fault or not all(cells):
                    say_skipped(name.removesuffix(":0"), fault or emptiness(joins))
                else:
                    yield name, cells
            return
        except NoHeader as error:
            closest = error.found
    raise StageworkError(f"{file.name}: {explain_columns(closest, tried[0], labelled=False)}")
