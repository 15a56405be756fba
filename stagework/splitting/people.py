"""Find whose example each one is: from a column, a scan's header, a folder or a file's name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.names import plain_id
from stagework.sources.tables.column_names import person_rank, words
from stagework.sources.tables.numbers import is_missing
from stagework.splitting.columns import Column, Steering, distinct_pairs
from stagework.store.other_cells import DICOM_PATIENT

NO_ID = -1
_NOBODY = {"anonymous", "anon", "guest", "[deleted]"}
_FEWEST_PEOPLE = 4  # a plain `speaker` or `user` with fewer values is a role
_FEWEST_GROUPS = 10  # likewise for `group`, which is often the arm of a study


@dataclass(frozen=True)
class Ids:
    """An id for each example that has one."""

    source: str  # for messages, such as "'patient_id'"
    plain: list[str]  # each id, reduced so that its spellings are equal
    spelt: list[str]
    numbers: np.ndarray  # each example's index in those lists, or `NO_ID`
    is_sure: bool = True  # whether an example without an id may be of anyone

    @classmethod
    def of(cls, column: Column, source: str = "", is_sure: bool = True) -> "Ids":
        first: dict[str, tuple[int, str]] = {}
        numbers = [
            NO_ID
            if is_missing(cell) or (cell.lower() in _NOBODY and column.name != DICOM_PATIENT)
            else first.setdefault(plain_id(cell), (len(first), cell))[0]
            for cell in column.values
        ]
        spelt = [cell for _, cell in first.values()]
        source = source or f"'{column.name[:40]}'"
        return cls(source, list(first), spelt, np.array(numbers)[column.places], is_sure)

    @property
    def known(self) -> np.ndarray:
        return self.numbers != NO_ID

    @property
    def repeats(self) -> bool:
        return bool(self.known.sum() > len(self.plain))

    @property
    def is_constant(self) -> bool:
        return len(self.plain) == 1 and bool(self.known.all())

    def matches(self, labels: Column | None) -> bool:
        """Whether the ids and the classes are one to one."""
        if labels is None or not self.known.all():
            return False
        return distinct_pairs(self.numbers, labels.places) == len(self.plain) == len(labels.values)


def find_people(steering: Steering) -> list[Ids]:
    """Return every source of people's ids, the best first."""
    if steering.group == "none":
        return []
    if steering.group:
        return [Ids.of(steering.column(steering.group))]

    def is_usable(ids: Ids) -> bool:
        return ids.repeats and not ids.is_constant and not _is_label(ids, steering)

    # Of a customer and an agent, only one can be kept apart.
    columns = list(islice(filter(is_usable, _columns(steering)), 1))
    if columns and columns[0].known.all():
        return columns
    others = list(_other_sources(steering))
    if sources := [*columns, *filter(is_usable, others)]:
        return sources
    # Scans of one PatientID are anonymised or of one patient. The split stops, and names it.
    if DICOM_PATIENT in steering.samples and others[0].is_constant and not any(_columns(steering)):
        return others[:1]
    fewest = 3 if steering.has_paths else _FEWEST_GROUPS
    names = (name for name in steering.samples if words(name) in ("group", "group id"))
    groups = (Ids.of(steering.column(name)) for name in names)
    return [
        ids
        for ids in groups
        if ids.repeats and len(ids.plain) >= fewest and not ids.matches(steering.classes)
    ][:1]


def _is_label(ids: Ids, steering: Steering) -> bool:
    """Whether the task is to name the person. Stop if each class merely has a single person."""
    if not (steering.classes and ids.matches(steering.classes)):
        return False
    if set(ids.plain) <= set(map(plain_id, steering.classes.values)):
        return True
    raise StageworkError(
        f"each class has a single {ids.source}, so a model could learn the person and not the "
        f"class. Add more people. If the task is to tell these people apart, set "
        f"{steering.key}.{'group' if steering.has_tables else 'patient'} to none."
    )


def _columns(steering: Steering) -> Iterator[Ids]:
    ranks = {name: rank for name in steering.samples if (rank := person_rank(name)) is not None}
    for name in sorted(ranks.keys() - {DICOM_PATIENT}, key=lambda name: (ranks[name], name)):
        ids = Ids.of(steering.column(name))
        if words(name) == "subject" and not steering.has_paths:  # of an email, unless it has codes
            is_person = all(re.fullmatch(r"\S*\d\S*|\w+ \d+", cell) for cell in ids.spelt)
        else:
            is_plain = ranks[name] % 2 and words(name) not in ("patient", "participant")
            is_person = not is_plain or len(ids.plain) >= _FEWEST_PEOPLE
        if is_person:
            yield ids


def _other_sources(steering: Steering) -> Iterator[Ids]:
    if DICOM_PATIENT in steering.samples:
        yield Ids.of(steering.column(DICOM_PATIENT), "DICOM PatientID")
    if steering.pattern == "none":
        return
    files, pattern = steering.paths, re.compile(steering.pattern)
    innermost = [[match[0] for match in pattern.finditer(file)][-1:] for file in files.values]
    if any(innermost):
        names = Column("", ["".join(name) for name in innermost], files.places)
        example = next(filter(None, names.values))
        # Where few paths match, they are more likely a coincidence than all the known people.
        is_sure = bool(np.array(list(map(bool, innermost)))[files.places].mean() >= 0.5)
        yield Ids.of(names, f"person in the path (such as {example[:40]})", is_sure)
