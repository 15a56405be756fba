"""What a stage inferred, and what it warns of. Both are printed, and kept for the report."""

from pathlib import Path

from stagework.core import paths
from stagework.core.errors import listing
from stagework.core.files import read_csv, write_csv
from stagework.core.log import say

_MOST_PRINTED = 12


class Notes:
    def __init__(self) -> None:
        # By whether it is a warning and by its text, the files that a note is about.
        self._subjects: dict[tuple[bool, str], dict[str, None]] = {}

    def inferred(self, text: str, about: str = "") -> None:
        """The text names the key that overrides it. Files with the same text share a line."""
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
        """If the file is not kept, nothing is left for it to tell."""
        most = _MOST_PRINTED if is_kept else len(self._subjects)
        kinds = {"inferred": self.texts(False), "warning": self.texts(True)}
        write_csv(path, ["kind", "note"], ((kind, text) for kind in kinds for text in kinds[kind]))
        for kind, texts in kinds.items():
            for text in texts[:most]:
                say(f"Warning: {text}" if kind == "warning" else text)
            if len(texts) > most:
                say(f"{path} has {len(texts) - most:,} more.")


def read_notes(kind: str, root: Path = Path()) -> list[str]:
    """Those of `ingest` and `split`. `score` has no split."""
    files = filter(Path.exists, (root / paths.INGEST_NOTES, root / paths.SPLIT_NOTES))
    return [text for path in files for own, text in read_csv(path) if own == kind]
