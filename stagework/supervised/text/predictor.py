"""Read new texts: a table, documents, a file with one on each line, or a list."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say, say_skipped, shortened
from stagework.inputs.input import Columns
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import SourceFile, is_paperwork
from stagework.sources.streams import encoding_of, read_lines
from stagework.sources.tables.read import ENDINGS
from stagework.sources.tables.rows import as_text
from stagework.sources.tables.text_columns import TextColumns, emptiness, joined
from stagework.store.batching import SORTED_TOGETHER
from stagework.store.columns import Table
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.occlusion import Occlusion
from stagework.supervised.predictor import Examples, TargetPredictor, values_of_usable
from stagework.supervised.text.data_settings import Ingest
from stagework.supervised.text.documents import document_files, has_documents, read_document
from stagework.supervised.text.reasons import word_reasons
from stagework.supervised.text.trained_columns import trained_columns

_BLOCK_CHARACTERS = 20_000_000


class Predictor(TargetPredictor):
    options = ("text", "text_pair", "encoding", "separator", "documents")
    explained_in_report = 10

    @cached_property
    def _sides(self) -> list[str]:
        return self.network.inputs[""].text_columns

    def _asked(self, options: dict[str, Any]) -> Ingest:
        given = {name: value for name, value in options.items() if name != "documents"}
        with mistakes_in("the options"):
            return validate(
                Ingest, trained_columns(self.settings.ingest, self.network.facts) | given
            )

    @property
    def fields(self) -> dict[str, str]:
        asked = self._asked({})
        if not _is_named(asked):
            return dict.fromkeys(self._sides, "text")
        pair = [asked.text_pair or "text_pair"] if self._sides[1:] else []
        return dict.fromkeys([*asked.text_columns, *pair], "text")

    def _layouts(self, asked: Ingest, options: dict[str, Any]) -> list[TextColumns]:
        """The usual names are tried only by a model whose own columns had none."""
        usual = Ingest(text_pair=None if self._sides[1:] else "none")
        tried = [asked] if _is_named(asked) or "text" in options else [usual, asked]
        layouts = [TextColumns(settings, labelled=False) for settings in tried]
        for layout in layouts:
            layout.is_verbatim = self._is_verbatim
        return layouts

    @property
    def _is_verbatim(self) -> bool:
        """Whether answers point into the texts, which must then stay as they are."""
        return self.network.labels.per_position

    def _text(self, cell: Any) -> str:
        return cell if self._is_verbatim and isinstance(cell, str) else as_text(cell)

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        asked = self._asked(new.options)
        if (
            isinstance(text := new.given, str)
            and " " in text
            and not os.path.exists(os.path.expanduser(text))
        ):
            raise StageworkError(
                f"the input {shortened(text, 300)} does not exist. In Python, if it is a text, "
                "put it in a list."
            )
        if new.are_files or (new.items and all(isinstance(i, os.PathLike) for i in new.items)):
            entries = self._from_files(new, asked)
        elif new.is_table:
            entries = new.from_python(self._layouts(asked, new.options))
        else:
            entries = (Entry(index, self._cells(item)) for index, item in enumerate(new.items))
        joins = len(asked.text_columns)
        return (entry if entry.error else self._as_texts(entry, joins) for entry in entries)

    def _cells(self, item: Any) -> list[str]:
        if hasattr(item, "__len__") and not isinstance(item, str | bytes):
            return list(map(self._text, item))
        text = self._text(item.decode(errors="replace") if isinstance(item, bytes) else item)
        return [text] if text else [""] * len(self._sides)

    def _as_texts(self, entry: Entry, joins: int) -> Entry:
        """Join the first cells, if the text is made of several columns."""
        texts, count = entry.value, len(self._sides)
        if joins > 1 and len(texts) == joins + count - 1:
            texts = [joined(texts[:joins]), *texts[joins:]]
        if len(texts) != count:
            raise StageworkError(
                f"this model takes {count} text(s) at a time, and input {entry.id} has "
                f"{len(texts)}."
            )
        return Entry(
            entry.id, texts, "" if all(map(str.strip, texts)) else emptiness(joins), entry.kept
        )

    def _from_files(self, new: NewInputs, asked: Ingest) -> Iterator[Entry]:
        source, is_single = new.source, len(self._sides) == 1
        are_tables = not is_single or new.options.keys() & {"text", "separator"}
        if (are_documents := new.options.get("documents")) is None and not are_tables:
            plain = Ingest(encoding=asked.encoding, text_pair="none")
            are_documents = self.network.facts.get("documents") or has_documents(source, plain)
        documents = set(document_files(source) if are_documents else ())
        for file in source.files:
            if file in documents:
                try:
                    yield Entry(file.name, [read_document(file, asked.encoding, self._text)])
                except Unreadable as error:
                    yield Entry(file.name, error=str(error))
            elif (file.ending not in ENDINGS or is_paperwork(file.name)) and len(source.files) > 1:
                say_skipped(file.name, "not a document" if are_documents else "not a table")
            elif file.ending == ".txt" and not are_tables:
                yield from _lines(file, asked.encoding, self._text)
            else:
                yield from new.from_table(file, self._layouts(asked, new.options))

    def share_of_block(self, entry: Entry) -> float:
        return max(1 / SORTED_TOGETHER, sum(map(len, entry.value)) / _BLOCK_CHARACTERS)

    def _columns(self, texts: Sequence[Sequence[str]]) -> Columns:
        return {name: [cells[side] for cells in texts] for side, name in enumerate(self._sides)}

    def examples(self, block: list[Entry]) -> Examples:
        return self._columns(values_of_usable(block))

    def shown(self, block: list[Entry]) -> Columns:
        blank = [""] * len(self._sides)
        return self._columns([[*(entry.value or ()), *blank] for entry in block])

    def reasons(self, examples: Table, predictions: Table, files: list[Path]) -> Columns:
        return word_reasons(Occlusion(self.network, examples, predictions), self._sides)


def _is_named(settings: Ingest) -> bool:
    names = settings.text_columns
    return bool(names) and not (names[0][0] == "#" and names[0][1:].isdecimal())


def _lines(file: SourceFile, encoding: str | None, text: Callable[[str], str]) -> Iterator[Entry]:
    """Yield every line, except the blank ones at the end."""
    last = 0
    try:
        encoding = encoding or encoding_of(file.path)
        for number, line in enumerate(map(text, read_lines(file.path, encoding)), 1):
            if line.strip():
                yield from (
                    Entry(f"{file.name}:{blank}", [""]) for blank in range(last + 1, number)
                )
                yield Entry(f"{file.name}:{(last := number)}", [line])
    except (Unreadable, *DAMAGED_ARCHIVE) as error:
        cause = str(error).replace("the task's ingest.", "the option ")
        raise StageworkError(f"{file.name}: {cause}.") from None
    if not encoding.startswith("utf"):
        say(f"{file.name} was read as {encoding} (the option encoding).")
