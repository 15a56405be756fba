"""The account that `ingest` keeps: every file and row that it finds is used, or listed with why."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.core.files import write_csv
from stagework.core.log import say
from stagework.core.notes import Notes

UNCLAIMED = "no example names it as its file"
_END_OF_A_FILES_NAME = re.compile(r"/|:| tune |$")


class Skips:
    def __init__(self) -> None:
        self.entries: list[tuple[str, int | None, str]] = []
        self.notes = Notes()
        self.unused_columns: dict[str, None] = {}
        self.rows_found = 0  # counted by the shared readers of tables and arrays
        self._lost: Counter[str] = Counter()  # examples, by the reason
        self._first_lost: dict[str, str] = {}
        self._used: set[str] = set()

    def left_out(self, file: str, reason: str, line: int | None = None) -> None:
        """Record input that was never meant as an example, such as a README."""
        self.entries.append((file, line, reason))

    def bad(self, file: str, reason: str, line: int | None = None) -> None:
        """Record an example that is lost. Too many of them end the stage."""
        self.left_out(file, reason, line)
        self.count_as_lost(_place(file, line), reason)

    def count_as_lost(self, place: str, reason: str, examples: int = 1) -> None:
        self._lost[reason] += examples
        self._first_lost.setdefault(reason, place)

    def failed(self, file: str, error: Unreadable, line: int | None = None) -> None:
        (self.left_out if isinstance(error, Unsuitable) else self.bad)(file, str(error), line)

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
            places[reason].append(_place(file, line))
        for reason, where in sorted(places.items(), key=lambda item: -len(item[1]))[:20]:
            say(f"Skipped {len(where):,}, {reason}: {listing(where, 3)}")
        if len(self.entries) > 3 and are_kept:
            say(f"{path} lists all {len(self.entries):,}.")
        if self.unused_columns:
            names = listing(f"'{name[:40]}'" for name in self.unused_columns)
            self.notes.inferred(f"Columns not used: {names}")
        self.notes.report(notes_path, are_kept)

    def check(self, kept: int, data: str, max_bad_share: float, key: str) -> None:
        if not kept and not self._lost:
            for file, line, reason in self.entries:
                self.count_as_lost(_place(file, line), reason)
        lost = self._lost.total()
        causes = [f"{self._first_lost[own]}: {own}." for own, _ in self._lost.most_common(3)]
        if not kept:
            raise StageworkError(f"data: {data} gave no examples. {' '.join(causes)}")
        if lost > max_bad_share * (kept + lost):
            raise StageworkError(
                f"data: {lost:,} of the {kept + lost:,} inputs in {data} cannot be used, such "
                f"as {causes[0]} Mend them, or raise {key} from {max_bad_share}."
            )


def _place(file: str, line: int | None) -> str:
    return file if line is None else f"{file} line {line}"
