"""Make examples of a source's texts with spans, by the majority where several people read one."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise
from typing import Any

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.core.names import column_key
from stagework.inputs.text.copies import copy_key
from stagework.inputs.words.words import word_places
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import Source, SourceFile
from stagework.sources.labels.spellings import Spellings
from stagework.sources.labels.split_columns import SPLIT_NAMES, SplitColumn
from stagework.sources.skips import Skips
from stagework.sources.spans.files import annotated_texts, span_files
from stagework.sources.spans.spans import Annotated, Unused
from stagework.sources.split_names import is_held_out, split_word
from stagework.sources.streams import encoding_of
from stagework.sources.tables.rows import as_text
from stagework.store.identity import COPY_KEY
from stagework.store.labels import check_labels, joined_labels
from stagework.store.other_cells import OTHER_CELLS, pack
from stagework.store.splits import GIVEN_SPLIT, TEST
from stagework.supervised.text.data_settings import Ingest

_KEY = "tasks.text.ingest"
_FEWEST_DOCUMENTS = 6  # files, from which each is taken for a document
_LONGEST_CELL = 100
_MOST_CUT, _CHECKED_TEXTS = 0.25, 1000  # the share of the spans that may cut a word
_FORMATS = "CoNLL columns, or the offsets of doccano, Label Studio, Prodigy or spaCy"


class SpanReader:
    def __init__(self, settings: Ingest, skips: Skips, model_facts: Mapping[str, Any]) -> None:
        if settings.text_columns[1:] or settings.text_pair not in (None, "none"):
            raise StageworkError(f"{_KEY}.text: spans point into one text. Name one column.")
        self._settings = settings.model_copy(update={"label_kind": "spans"})
        self._skips, self._splits = skips, SplitColumn(settings, _KEY)
        known = model_facts.get("labels") if model_facts else None
        self._spellings = Spellings(settings.similar_labels, f"{_KEY}.similar_labels", known)
        self._agreements: list[float] = []
        self.meta: dict[str, Any] = {"groups_from": "the texts of each document"}

    def read(self, source: Source) -> Iterator[dict[str, Any]]:
        """Yield each example's values. All texts are read first, since votes may be anywhere."""
        readings = defaultdict[object, list[tuple[str, Annotated]]](list)
        for own in span_files(source):
            for number, text in enumerate(self._texts(own)):
                task = (text.task, text.text, split_word(own.path.name))
                readings[task if text.task else (own.name, number)].append((own.name, text))
        texts = list(filter(None, map(self._voted, readings.values())))
        if not texts and not self._skips.losses:
            raise StageworkError(f"data: no file has spans. They are read from {_FORMATS}.")
        for file, text in texts:
            self._spellings.count(file, [span.kind for span in text.spans])
        for note in self._spellings.settle(are_folders=False):
            self._skips.notes.inferred(note)
        check_labels(self._spellings.totals(), _KEY, may_be_unique=True)
        self._skips.notes.inferred(f"The labels are spans ({_KEY}.label_kind: spans).")
        by_file = len({file for file, _ in texts}) >= _FEWEST_DOCUMENTS
        ids = Counter[str]()
        for file, text in texts:
            ids[name := f"{file}:{text.line}"] += 1
            yield self._example(file, name + f".{ids[name]}" * (ids[name] > 1), text, by_file)
        self._splits.check(self._skips.notes)
        self.meta |= self._spellings.meta()
        if shares := self._agreements:
            self.meta["agreement"] = {"share": sum(shares) / len(shares), "examples": len(shares)}

    def _texts(self, file: SourceFile) -> Iterator[Annotated]:
        try:
            texts = annotated_texts(file, self._settings)
            read = list(texts or ())
        except (Unreadable, *DAMAGED_ARCHIVE) as error:
            raise StageworkError(f"{file.name}: {error}.") from None
        has_spans = any(isinstance(text, Annotated) and text.spans for text in read)
        is_clean = not any(isinstance(text, Unused) and text.is_fault for text in read)
        if texts is None or (is_clean and not has_spans and is_held_out(file.name)):
            if texts is None and split_word(file.path.name) not in (None, TEST):
                raise StageworkError(f"{file.name} has no spans. They are read from {_FORMATS}.")
            self._skips.left_out(file.name, "it has no spans")
            return
        _check_ends(file.name, [text for text in read if isinstance(text, Annotated)])
        is_binary = file.ending in (".parquet", ".xlsx")
        encoding = "utf" if is_binary else self._settings.encoding or encoding_of(file.path)
        if not (encoding.startswith("utf") or self._settings.encoding):
            why = f"read as {encoding}. If the report's texts are garbled, set {_KEY}.encoding."
            self._skips.notes.warn(why, file.name)
        for text in read:
            if isinstance(text, Unused):
                skip = self._skips.bad if text.is_fault else self._skips.left_out
                skip(file.name, text.reason, text.line)
            elif not text.text.strip():
                self._skips.bad(file.name, "a text is empty", text.line)
            else:
                yield text

    def _voted(self, readings: list[tuple[str, Annotated]]) -> tuple[str, Annotated] | None:
        votes = [set(text.spans) for _, text in readings if text.spans or text.is_sure] or [set()]
        if pairs := list(combinations(votes, 2)):
            self._agreements.append(sum(first == second for first, second in pairs) / len(pairs))
        counts = Counter(span for spans in votes for span in spans)
        is_tied = any(2 * count == len(votes) for count in counts.values())
        why = "its annotators' votes are tied" if is_tied else "it is a further vote on an example"
        for file, text in readings[not is_tied :]:
            self._skips.left_out(file, why, text.line)
        file, text = readings[0]
        spans = sorted(span for span in counts if 2 * counts[span] > len(votes))
        return None if is_tied else (file, text._replace(spans=spans))

    def _example(self, file: str, name: str, text: Annotated, by_file: bool) -> dict[str, Any]:
        spans = sorted({own._replace(kind=self._spellings.label(own.kind)) for own in text.spans})
        if any(after.start < before.end for before, after in pairwise(spans)):
            why = "of overlapping spans, the model can learn only the longest. All are scored."
            self._skips.notes.warn(why, name)
        cells = {n: as_text(c) for n, c in text.cells.items() if not isinstance(c, list | dict)}
        given = self._settings.split
        keys = () if given == "none" else [column_key(given)] if given else SPLIT_NAMES
        split = next((cells.pop(n) for n in list(cells) if column_key(n) in keys), "")
        # A named document is the same one in every file.
        document = text.document if "=" in text.document else f"{file} {text.document}"
        return {
            "file": file,
            "id": name,
            "group": document if text.document or by_file else f"{stable_hash(text.text):x}",
            "fingerprint": stable_hash(text.text),
            COPY_KEY: stable_hash(copy_key(text.text)),
            GIVEN_SPLIT: self._splits.read(split),
            OTHER_CELLS: pack(cell for cell in cells.items() if len(cell[1]) <= _LONGEST_CELL),
            "text": text.text,
            "label": joined_labels({span.kind for span in spans}),
            "spans": json.dumps(spans, ensure_ascii=False),
        }


def _check_ends(file: str, texts: list[Annotated]) -> None:
    """Stop if many spans start or end within a word, as they do if the offsets are shifted."""
    cut, count = [], 0
    for text in texts[:: len(texts) // _CHECKED_TEXTS + 1]:
        starts, ends = map(set, word_places(text.text).T.tolist())
        cut += [(text, own) for own in text.spans if own.start not in starts or own.end not in ends]
        count += len(text.spans)
    if len(cut) > max(_MOST_CUT * count, 2):
        text, (start, end, _) = cut[0]
        raise StageworkError(
            f"{file}: {len(cut) / count:.0%} of its spans cut a word, such as "
            f"'{text.text[start:end][:40]}' in line {text.line}. Offsets must count characters "
            "from 0, and not bytes, and the end must be the first character after the span."
        )
