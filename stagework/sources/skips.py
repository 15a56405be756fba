"""Account for every file and row that `ingest` finds, and stop if too many are lost."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stagework.core.errors import StageworkError, UnknownLayout, Unreadable, Unsuitable, listing
from stagework.core.files import write_csv
from stagework.core.log import say
from stagework.core.notes import Notes
from stagework.store.labels import canonical_label

UNCLAIMED = "no example names it as its file"
_END_OF_A_FILES_NAME = re.compile(r"/|:| tune |$")
_USUAL_SHARE = 0.02
_FEW = 3  # examples, which a small set may lose too
_TABLE = re.compile(r"(?i)\.(csv|tsv|xlsx|jsonl|parquet|npz|zip)(\.\w+)?$")


class Loss(NamedTuple):
    """Input that was meant as an example, and cannot be used."""

    place: str
    reason: str
    examples: int = 1
    labels: Sequence[str] = ()
    is_label_sure: bool = True  # False for a faulty row, which may be no example at all


class Skips:
    def __init__(self) -> None:
        self.entries: list[tuple[str, int | None, str]] = []
        self.notes = Notes()
        self.unused_columns: dict[str, None] = {}
        self.rows_found = 0  # counted by the shared readers of tables and arrays
        self.losses: list[Loss] = []
        self.unplaced = 0  # how many of the losses `without_place` recorded
        self._used: set[str] = set()

    def left_out(self, file: str, reason: str, line: int | None = None) -> None:
        """Record input that was never meant as an example, such as a README."""
        self.entries.append((file, line, reason))

    def bad(
        self,
        file: str,
        reason: str,
        line: int | None = None,
        labels: Sequence[str] = (),
        is_label_sure: bool = True,
    ) -> None:
        """Record an example that is lost. Too many of them, or of one label, end the stage."""
        self.left_out(file, reason, line)
        self.losses.append(Loss(self.place(file, line), reason, 1, labels, is_label_sure))

    def without_place(self, file: str, reason: str) -> None:
        """Record a file that is lost because its name and its folder give it no label."""
        self.bad(file, reason)
        self.unplaced += 1

    def count_as_lost(self, table: str, reason: str, examples: int) -> None:
        """Count rows that are listed already towards the limit on losses."""
        self.losses.append(Loss(f"{table} in {examples:,} row(s)", reason, examples))

    def failed(
        self,
        file: str,
        error: Unreadable,
        line: int | None = None,
        labels: Sequence[str] = (),
        is_label_sure: bool = True,
    ) -> None:
        if isinstance(error, Unsuitable):
            self.left_out(file, str(error), line)
        else:
            self.bad(file, str(error), line, labels, is_label_sure)

    @staticmethod
    def place(file: str, line: int | None) -> str:
        return file if line is None else f"{file} line {line}"

    def used(self, *files: str) -> None:
        """Record files that went into an example without being its `file`, such as a mask."""
        self._used.update(files)

    def balance(self, files: Iterable[str], examples: int) -> None:
        """List the files that the reader passed over, and check that no row went missing."""
        named = {
            name[: end.start()]  # a sheet, an array or a tune accounts for its file
            for name in {*self._used, *(file for file, _, _ in self.entries)}
            for end in _END_OF_A_FILES_NAME.finditer(name)
        }
        listed_files = {file for file, line, _ in self.entries if line is None}
        for file in files:
            folders = map(str, PurePosixPath(file).parents)  # such as a series that is listed
            if file not in named and listed_files.isdisjoint(folders):
                self.left_out(file, UNCLAIMED)
        listed = sum(line is not None for _, line, _ in self.entries)
        if self.rows_found and self.rows_found != examples + listed:
            raise StageworkError(
                f"ingest found {self.rows_found:,} rows, but made {examples:,} examples and listed "
                f"{listed:,} as skipped. That is a fault in the reader, not in your data."
            )

    def report(self, path: Path, notes_path: Path, are_kept: bool = True) -> None:
        write_csv(path, ["file", "line", "reason"], self.entries)
        places = defaultdict(list)
        for file, line, reason in self.entries:
            places[reason].append(self.place(file, line))
        for reason, where in sorted(places.items(), key=lambda item: -len(item[1]))[:20]:
            say(f"Skipped {len(where):,}, {reason}: {listing(where, 3)}")
        if len(self.entries) > 3 and are_kept:
            say(f"{path} lists all {len(self.entries):,}.")
        if self.unused_columns:
            names = listing(f"'{name[:40]}'" for name in self.unused_columns)
            self.notes.inferred(f"Columns not used as inputs: {names}")
        self.notes.report(notes_path, are_kept)


def check_losses(
    skips: Skips, examples: int, labels: Counter[str], data: str, share: float | None, key: str
) -> None:
    """Stop if too many examples, or most of a label's, are lost.

    `labels` counts the kept examples of each label. `share` is the setting `key`.
    """
    losses = skips.losses
    failure = UnknownLayout if 2 * skips.unplaced > len(losses) else StageworkError
    if not examples:
        listed = (Loss(skips.place(file, line), why) for file, line, why in skips.entries)
        causes = _causes(losses or list(listed))
        raise failure(f"data: {data} gave no examples. {' '.join(causes)}")
    lost = sum(loss.examples for loss in losses)
    total = examples + lost
    allowed = max(_USUAL_SHARE * total, min(_FEW, total // 3)) if share is None else share * total
    if lost > allowed:
        raise failure(
            f"data: {lost:,} of the {total:,} inputs in {data} cannot be used, such as "
            f"{_causes(losses)[0]} Fix them, or to go on without them set {key} to "
            f"{-(-100 * lost // total) / 100:g}."
        )
    if share == 1:
        return
    way_out = f"or to go on without it set {key} to 1."
    for loss in losses:
        if _TABLE.search(loss.place):  # a whole file, which may hold any number of examples
            raise StageworkError(f"data: {loss.place}: {loss.reason}. Fix it, {way_out}")
    kept = Counter[str]()
    for label, count in labels.items():
        kept[canonical_label(label)] += count
    for label, rows in _by_label(losses, kept).items() if kept else ():
        # One faulty row proves nothing: it may be a footer.
        if len(rows) > kept[label] and (len(rows) > 1 or rows[0].is_label_sure):
            total = len(rows) + kept[label]
            raise StageworkError(
                f"data: {len(rows):,} of the {total:,} examples of '{label[:60]}' "
                f"cannot be used, such as {_causes(rows)[0]} Fix that label's examples, {way_out}"
            )


def _by_label(losses: list[Loss], kept: Counter[str]) -> dict[str, list[Loss]]:
    """Group losses by label. Where a row's cells have shifted, prefer a label that is known."""
    grouped: dict[str, list[Loss]] = {}
    for loss in losses:
        labels = [label for label in dict.fromkeys(map(canonical_label, loss.labels)) if label]
        known = [label for label in labels if label in kept and not loss.is_label_sure]
        for label in known[:1] or labels:
            grouped.setdefault(label, []).append(loss)
    return grouped


def _causes(losses: list[Loss]) -> list[str]:
    """List the commonest reasons, each with its first place."""
    counts, first = Counter[str](), dict[str, str]()
    for loss in losses:
        counts[loss.reason] += loss.examples
        first.setdefault(loss.reason, loss.place)
    return [f"{first[reason]}: {reason}." for reason, _ in counts.most_common(3)]
