"""Collect what a stage inferred and its warnings, to print them and keep them for the report."""

from pathlib import Path

from stagework.core import paths
from stagework.core.errors import listing
from stagework.core.files import read_csv, write_csv
from stagework.core.log import is_verbose, say, say_briefly

_MOST_PRINTED = 12
_MOST_INFERRED_IN_SHORT_LOG = 6


class Notes:
    def __init__(self) -> None:
        # The files that each note is about, keyed by (is_warning, text).
        self._subjects: dict[tuple[bool, str], dict[str, None]] = {}

    def inferred(self, text: str, about: str = "") -> None:
        """Record an inference. The text should name the key that overrides it.

        Files with the same text share a line.
        """
        self._subjects.setdefault((False, text), {})[about] = None

    def warn(self, text: str, about: str = "") -> None:
        self._subjects.setdefault((True, text), {})[about] = None

    def texts(self, warnings: bool) -> list[str]:
        return [
            f"{names}: {text}" if (names := listing(filter(None, subjects), 3)) else text
            for (is_warning, text), subjects in self._subjects.items()
            if is_warning == warnings
        ]

    def report(self, path: Path, is_kept: bool = True) -> None:
        """Write the notes to `path` and print the first few, or all if the file is temporary."""
        kinds = {"inferred": self.texts(False), "warning": self.texts(True)}
        write_csv(path, ["kind", "note"], ((kind, text) for kind in kinds for text in kinds[kind]))
        for kind, texts in kinds.items():
            is_short = kind == "inferred" and not is_verbose()
            limit = _MOST_INFERRED_IN_SHORT_LOG if is_short else _MOST_PRINTED
            most = limit if is_kept else len(texts)
            for text in texts[:most]:
                if kind == "warning":
                    say(f"Warning: {text}")
                else:
                    say_briefly(text)
            if len(texts) > most:
                say(f"{path} has {len(texts) - most:,} more.")


def read_notes(kind: str, root: Path = Path()) -> list[str]:
    """Read the notes of `ingest` and, if it ran, of `split`."""
    files = filter(Path.exists, (root / paths.INGEST_NOTES, root / paths.SPLIT_NOTES))
    return [text for path in files for note_kind, text in read_csv(path) if note_kind == kind]
