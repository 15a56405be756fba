"""The record of every file and row that `ingest` left out, and why."""

from collections import defaultdict
from pathlib import Path

from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.core.files import write_csv
from stagework.core.log import say


class Skips:
    def __init__(self) -> None:
        self.entries: list[tuple[str, int | None, str]] = []
        self.unused_columns: dict[str, None] = {}
        self.notes: list[str] = []  # what was inferred, for the log
        self._bad: list[str] = []

    def left_out(self, file: str, reason: str, line: int | None = None) -> None:
        """Record valid input that is of no use here, such as a row without a label."""
        self.entries.append((file, line, reason))

    def bad(self, file: str, reason: str, line: int | None = None) -> None:
        """Record input that could not be read. Too much of it ends the stage."""
        self.left_out(file, reason, line)
        self._bad.append(f"{_place(file, line)}: {reason}")

    def failed(self, file: str, error: Unreadable, line: int | None = None) -> None:
        (self.left_out if isinstance(error, Unsuitable) else self.bad)(file, str(error), line)

    def report(self, path: Path) -> None:
        write_csv(path, ["file", "line", "reason"], self.entries)
        places = defaultdict(list)
        for file, line, reason in self.entries:
            places[reason].append(_place(file, line))
        for reason, where in sorted(places.items(), key=lambda item: -len(item[1]))[:20]:
            say(f"Skipped {len(where):,}, {reason}: {listing(where, 3)}")
        if len(self.entries) > 3:
            say(f"{path} lists all {len(self.entries):,}.")
        if self.unused_columns:
            say("Columns not used: " + listing(f"'{name[:40]}'" for name in self.unused_columns))
        for note in self.notes:
            say(note)

    def check(self, kept: int, data: str, max_bad_share: float, key: str) -> None:
        if not kept:
            causes = [f"{_place(file, line)}: {reason}" for file, line, reason in self.entries]
            raise StageworkError(
                f"data: {data} gave no examples. {listing(self._bad or causes, 3)}"
            )
        if len(self._bad) > max_bad_share * (kept + len(self.entries)):
            raise StageworkError(
                f"data: {len(self._bad):,} of the {kept + len(self.entries):,} inputs in {data} "
                f"cannot be read, such as {self._bad[0]}. Mend them, or raise {key} "
                f"from {max_bad_share}."
            )


def _place(file: str, line: int | None) -> str:
    return file if line is None else f"{file} line {line}"
