"""Read labelled texts, or pairs of texts, from tables or from a folder for each class."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.config.data import POSITION_INPUT
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.inputs.text.copies import copy_key
from stagework.sources.downloads import Download
from stagework.sources.files import Source, open_source
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.labels.folders import folder_labels, settled_classes
from stagework.sources.labels.tables import TableRow, Tables
from stagework.sources.skips import Skips
from stagework.sources.spans.files import has_spans
from stagework.sources.tables.files import table_files
from stagework.sources.tables.text_columns import TextColumns, emptiness, joined
from stagework.store.identity import COPY_KEY
from stagework.store.labels import canonical_label
from stagework.store.other_cells import OTHER_CELLS
from stagework.store.splits import GIVEN_SPLIT, NOT_GIVEN
from stagework.supervised.text.data_settings import DataSections
from stagework.supervised.text.documents import (
    document_files,
    has_documents,
    has_loose_documents,
    read_documents,
)
from stagework.supervised.text.span_reader import SpanReader
from stagework.supervised.text.toy import write_toy, write_toy_spans

SNLI = Download(
    "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "sha256:afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
)
_COLUMNS = (
    *("file", "id", "group", "fingerprint", COPY_KEY, "stratum", GIVEN_SPLIT, OTHER_CELLS),
    *("text", "text_pair", "label"),
)
_BLOCK_ROWS = 2000


def _snli() -> Source:
    source = open_source(SNLI.fetch(), lambda name: name.endswith(".jsonl"))
    source.hints["unlabelled"] = ["-"]  # where the annotators did not agree
    return source


class Reader(task.Reader[DataSections]):
    named_sets = {"snli": _snli}

    def write_toy(self, folder: Path) -> None:
        (write_toy_spans if self.settings.ingest.label_kind == "spans" else write_toy)(folder)

    def write_item(self, item: dict[str, Any], start: Path) -> dict[str, Any]:
        names = {"input": "text", "second": "text_pair"}
        row = {names.get(key, key): value for key, value in item.items()}
        if not all(isinstance(row.get(name, ""), str) for name in names.values()):
            raise Unreadable("its input should be the text itself, not its tokens")
        return {
            key: value.tolist() if hasattr(value, "tolist") else value for key, value in row.items()
        }

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        facts = self.model_facts
        if POSITION_INPUT in facts if facts else has_spans(source, self.settings.ingest):
            return self._with_spans(source, skips)
        return self._with_labels(source, skips)

    def _with_spans(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        reader = SpanReader(self.settings.ingest, skips, self.model_facts)
        examples = reader.read(source)
        while block := list(islice(examples, _BLOCK_ROWS)):
            columns: dict[str, Any] = {name: [own[name] for own in block] for name in block[0]}
            yield columns | {GIVEN_SPLIT: np.array(columns[GIVEN_SPLIT], np.int8)}
        self.meta |= reader.meta | {"target": "spans", POSITION_INPUT: "words"}

    def _with_labels(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        labels = LabelColumn(self.settings.ingest, "text", skips, self.model_facts)
        if has_documents(source, self.settings.ingest):
            examples = self._documents(source, labels, skips)
        elif self.model_facts.get("documents") and has_loose_documents(
            source, self.settings.ingest
        ):
            raise StageworkError(
                "data: these documents have no labels. Give the folder that holds a subfolder for "
                "each class, such as the one above pos/ and neg/."
            )
        else:
            labels.survey(self.label_cells(source, labels))
            examples = self._examples(source, self._tables(labels, skips))
        self.meta["label_kind"] = labels.kind.name
        while block := list(islice(examples, _BLOCK_ROWS)):
            columns: dict[str, Any] = dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))
            yield columns | {GIVEN_SPLIT: np.array(columns[GIVEN_SPLIT], np.int8)}
        if self.meta.get("pairs"):
            self.meta["groups_from"] = "pairs with the same first text"
        self.meta |= labels.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, for a first look at the whole column."""
        for row in self._rows(source, self._tables(labels, Skips())):
            yield row.table, row.label

    def _tables(self, labels: LabelColumn, skips: Skips) -> Tables:
        settings = self.settings.ingest
        return Tables(settings, labels, skips, TextColumns(settings))

    def _rows(self, source: Source, tables: Tables) -> Iterator[TableRow]:
        """Yield the rows, skipping those whose label is listed in `ingest.unlabelled`."""
        marks = self.settings.ingest.unlabelled or source.hints.get("unlabelled", [])
        unlabelled = set(map(canonical_label, marks))
        skips = tables.skips
        canonical = lru_cache(1024)(canonical_label)
        for row in tables.rows(list(table_files(source, skips))):
            if unlabelled and (none := unlabelled.intersection(map(canonical, row.label))):
                reason = f"the label {min(none)} means none (tasks.text.ingest.unlabelled)"
                skips.left_out(row.table, reason, row.line)
            else:
                yield row

    def _examples(self, source: Source, tables: Tables) -> Iterator[tuple[Any, ...]]:
        labels = tables.labels
        merged = self._merged_labels(source, labels)
        for row in self._rows(source, tables):
            name, line, inputs, label_cells, others, split = row
            key = _text_key(row) if merged else None
            is_pair, pair = "text_pair" in inputs, inputs.pop("text_pair", "")
            text = joined(inputs.values())
            if self.meta.setdefault("pairs", is_pair) != is_pair:
                raise StageworkError(
                    f"{name}: line {line} and the rows read before it mix single texts and pairs."
                )
            if (label := labels.read(name, label_cells, line)) is None:
                continue
            if not text or (is_pair and not pair):
                tables.skips.bad(
                    name, emptiness(len(inputs)), line, labels.kind.parts(label), False
                )
                continue
            if labels.kind.is_total(name, [text], label):
                tables.skips.left_out(name, "it is the total of the rows above", line)
                continue
            if key in merged:
                if (label := merged[key]) is None:
                    tables.skips.left_out(
                        name, "it is merged with an earlier row of its text", line
                    )
                    continue
                merged[key] = None
            yield (
                name,
                f"{name}:{line}",
                *_hashes(text, pair),
                label,
                split,
                others,
                text,
                pair,
                label,
            )
        self.meta["columns"] = tables.input_names

    def _merged_labels(self, source: Source, labels: LabelColumn) -> dict[int | None, str | None]:
        """Join the labels of each text, where several labels come as a row for each."""
        if self.settings.ingest.label_kind != "multilabel":
            return {}
        by_text = defaultdict[int, list[str]](list)
        for row in self._rows(source, self._tables(labels, Skips())):
            if len(labels.kind.parts(label := labels.peek(row.table, row.label) or "")) > 1:
                return {}
            by_text[_text_key(row)].append(label)
        return {key: labels.kind.merge(own) for key, own in by_text.items() if len(set(own)) > 1}

    def _documents(
        self, source: Source, labels: LabelColumn, skips: Skips
    ) -> Iterator[tuple[Any, ...]]:
        settings, files = self.settings.ingest, document_files(source)
        labels.check_needs_no_table("documents")
        classes = folder_labels([file.name for file in files], settings, labels, skips)
        classes, meta = settled_classes(classes, labels, skips)
        self.meta |= meta | {"pairs": False, "documents": True}
        labelled = [file for file in files if file.name in classes]
        for name, text in read_documents(labelled, settings.encoding, skips, classes):
            label = classes[name]
            yield name, name, *_hashes(text, ""), label, NOT_GIVEN, "", text, "", label


def _text_key(row: TableRow) -> int:
    return stable_hash(row.table, row.split, *row.inputs.values())


def _hashes(text: str, pair: str) -> tuple[str, int, int]:
    """Return the group, the fingerprint, and the key that copies share."""
    folded, copies = text.casefold(), sorted(map(copy_key, (text, pair)))
    return f"{stable_hash(folded):x}", stable_hash(folded, pair.casefold()), stable_hash(*copies)
