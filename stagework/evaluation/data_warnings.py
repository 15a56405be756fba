"""What a reader should know about the data before trusting the figures."""

from pathlib import Path

from stagework.core import paths
from stagework.core.files import read_csv


def trained_on_notes(count: int | None) -> list[str]:
    why = "the model, or one that it started from, was trained on them or on copies"
    return [f"{count:,} more examples are left out, since {why}."] if count else []


def skip_warnings(root: Path) -> list[str]:
    count = sum(1 for _ in read_csv(root / paths.SKIPPED)) - 1
    return [f"{count:,} of the data's files and rows were skipped."] if count else []
