"""What a reader should know about the data before trusting the figures."""

from pathlib import Path

from stagework.core import paths
from stagework.core.files import read_csv
from stagework.evaluation.record import Record


def trained_on_warnings(record: Record) -> list[str]:
    if not (seen := int(record.trained_on.sum())):
        return []
    return [
        f"The model was trained on {seen:,} of these {len(record.examples):,} examples, or on "
        "copies of them. That flatters the figures."
    ]


def leak_warnings(record: Record, were_dropped: bool) -> list[str]:
    """Copies are the worse leak. They share their groups too, so only they are then named."""
    if were_dropped or record.trained_on.any():
        return trained_on_warnings(record)
    rows = read_csv(paths.LEAKS)
    shared = sum((row[0], row[2], row[4]) == ("group", "train", "test") for row in rows)
    warning = f"{shared:,} training examples share a group with test examples (split.leaks)."
    return [warning] if shared else []


def skip_warnings(root: Path) -> list[str]:
    count = sum(1 for _ in read_csv(root / paths.SKIPPED)) - 1
    return [f"{count:,} of the data's files and rows were skipped."] if count else []
