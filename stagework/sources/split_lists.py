"""Read the splits from lists of files' names, such as `train.txt` and `testing_list.txt`."""

import re
from dataclasses import replace

from stagework.sources.files import Source, SourceFile
from stagework.sources.labelled import Labelled
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import split_word
from stagework.sources.streams import read_lines


def is_split_list(file: SourceFile) -> bool:
    is_plain = re.fullmatch(r"(?i)[a-z]+([-_]?(list|files|set))?\.txt", file.path.name)
    return bool(is_plain) and split_word(file.path.name) is not None


def in_listed_splits(entries: list[Labelled], source: Source, skips: Skips) -> list[Labelled]:
    """A list counts if most of its lines name examples. Others may be for another task."""
    finder, splits = FileFinder(entry.name for entry in entries), dict[str | None, int]()
    for file in filter(is_split_list, source.files):
        lines = [line.strip() for line in read_lines(file.path) if line.strip()]
        names = [
            finder.find_or_none(own, "") or finder.find_or_none(own.split()[0], "") for own in lines
        ]
        if 2 * names.count(None) < len(names):
            splits |= dict.fromkeys(names, split_word(file.path.name) or 0)
            skips.used(file.name)
            skips.notes.inferred("it lists the examples of a split.", file.name)
    return [replace(entry, split=splits.get(entry.name, entry.split)) for entry in entries]
