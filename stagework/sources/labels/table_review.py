"""Saying how a table was read, and doubting it where its first rows give reason to."""

from dataclasses import dataclass, field

from stagework.core.errors import Unreadable
from stagework.core.notes import Notes
from stagework.sources.tables.rows import Layout

_SAMPLES = 20


@dataclass
class Review:
    name: str
    layout: Layout
    key: str  # of the task's `ingest` section
    is_encoding_given: bool
    _samples: list[str] = field(default_factory=list)  # cells that are not ASCII

    def see(self, cells: list[str]) -> None:
        """A row's input and label, and any further cells."""
        if len(self._samples) < _SAMPLES and not (cells[0].isascii() and cells[1].isascii()):
            self._samples.append(cells[cells[0].isascii()])

    def finish(self, columns: str, notes: Notes) -> None:
        layout = self.layout
        parts = [
            layout.encoding and f"encoding: {layout.encoding}",
            layout.separator and f"separator: {layout.separator!r}",
            columns,
        ]
        where = f" The header is line {layout.header_line}." if layout.header_line else ""
        if layout.separator and not layout.header_line:
            where = " There is no header."
        notes.inferred(f"{'; '.join(filter(None, parts))} (keys of {self.key}).{where}", self.name)
        if self._samples and layout.encoding and not layout.encoding.startswith("utf"):
            self._doubt_encoding(layout.encoding, notes)

    def _doubt_encoding(self, encoding: str, notes: Notes) -> None:
        sample = self._samples[0]
        start = max(next(n for n, own in enumerate(sample) if not own.isascii()) - 20, 0)
        reading = f"{encoding}, which gives '{sample[start : start + 60]}'"
        if self.is_encoding_given:
            notes.inferred(f"read as {reading}.", self.name)
            return
        # Text in another encoding is hardly ever valid UTF-8 by chance.
        as_utf8 = (
            own.encode(encoding, "replace").decode(errors="replace") for own in self._samples
        )
        if 2 * sum(_is_plausible(own) for own in as_utf8) > len(self._samples):
            raise Unreadable(
                f"it could be {reading}, or UTF-8 with some broken bytes. Set {self.key}.encoding "
                f"to {encoding}, or to utf-8, which skips the broken rows and lists them"
            )
        notes.warn(f"read as {reading}. If that is garbled, set {self.key}.encoding.", self.name)


def _is_plausible(text: str) -> bool:
    """Tidying a cell's spaces may have broken a few of its characters."""
    return sum(not own.isascii() for own in text) > 3 * text.count("\ufffd")
