"""Split the examples so that the test split differs from training as new data will.

The first of these that applies decides: a split that the user gave, people, time, another repeated
id, and otherwise a stable hash. Copies always stay on one side.
"""

from dataclasses import dataclass

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.errors import StageworkError
from stagework.core.notes import Notes
from stagework.splitting.classes import check_classes, fill_validation, train_on_every_class
from stagework.splitting.columns import Steering
from stagework.splitting.given import given_splits
from stagework.splitting.groups import Groups, find_copies
from stagework.splitting.leaks import Leaks, find_leaks, leaking_rows
from stagework.splitting.people import Ids, find_people
from stagework.splitting.repeated_ids import find_repeated_id
from stagework.splitting.stable import stable_splits
from stagework.splitting.times import Times, cut_by_time, find_times
from stagework.store.columns import Table
from stagework.store.splits import DROPPED, TEST, TRAIN, VALID

# The share of the later examples that a cut by time may leave out, since their person or a copy
# came earlier. Beyond it, the groups are split at random.
_MOST_RETURNING_PEOPLE, _MOST_RETURNING_COPIES = 0.1, 0.5
_SLACK = 0.05  # the share of a given test split that may break a rule which it otherwise follows


@dataclass(frozen=True)
class Assignment:
    drawn: np.ndarray  # each example's split, before the leaks were left out
    splits: np.ndarray
    groups: Groups
    leaks: Leaks
    times: Times | None
    is_by_time: bool  # whether the test split is later than the training split


class Splitter:
    def __init__(
        self, examples: Table, settings: SplitSettings, fold: int | None, notes: Notes
    ) -> None:
        self._examples = examples
        self._settings = settings
        self._fold = fold
        self._notes = notes
        self._steering = Steering(examples)
        self._given = given_splits(examples, settings, fold is not None, notes)
        self._missing = [split for split in (TEST, VALID) if not (self._given == split).any()]

    def assign(self) -> Assignment:
        steering, copies = self._steering, find_copies(self._examples)
        ids = find_people(steering)
        times = self._event_times(ids)
        if not (ids or times):
            ids = self._repeated_id(copies)
        groups = Groups.of(self._examples, copies, ids)
        by_time = self._by_time(times, groups) if times and self._missing else None
        splits = self._at_random(groups) if by_time is None else by_time
        fill_validation(splits, self._given, groups, steering, self._settings, self._notes)
        leaks = find_leaks(groups, splits, self._given)
        drawn = splits.copy()
        splits[leaking_rows(leaks)] = DROPPED
        is_by_time = times is not None and (by_time is not None or TEST not in self._missing)
        assignment = Assignment(drawn, splits, groups, leaks, times, is_by_time)
        self._notes.inferred(self._describe(assignment, by_time is not None))
        return assignment

    def check(self, assignment: Assignment) -> str | None:
        """Stop if a split is empty. Return why no model should be trained on it, if so."""
        key, splits = self._steering.key, assignment.splits
        if assignment.is_by_time and self._missing:
            cause = f"The split is by time; to split at random, set {key}.time to none."
        elif self._fold is not None:
            cause = "Lower split.folds, or add examples."
        elif assignment.groups.ids:
            source = assignment.groups.ids[0].source
            cause = f"Each {source} stays in one split{self._key('group')}, so add more of those."
        else:
            cause = "Add examples."
        if len(self._missing) < 2:
            cause += " To ignore the split that the data gives, set split.by_name to false."
        for code, name in enumerate(self._settings.names):
            if not (splits == code).any():
                copied = (
                    " Its examples have copies in another split." * (splits == DROPPED).any().item()
                )
                raise StageworkError(f"no example is left for the {name} split.{copied} {cause}")
        problem = check_classes(splits, self._steering, self._notes)
        return f"{problem} {cause}" if problem else None

    def _event_times(self, people: list[Ids]) -> Times | None:
        """Find the times, unless a given test split shows that they do not matter."""
        times = find_times(self._steering, people)
        if times is None or TEST in self._missing or self._steering.time:
            return times
        trained, tested = (times.values[self._given == split] for split in (TRAIN, TEST))
        if np.isnan(trained).all():
            return None
        return (
            times if np.mean(tested >= np.nanquantile(trained, 1 - _SLACK)) > 1 - _SLACK else None
        )

    def _repeated_id(self, copies: np.ndarray) -> list[Ids]:
        """Find another id, unless a given test split shows that its values will recur."""
        if (ids := find_repeated_id(self._steering, copies)) is None:
            return []
        trained, tested = (
            ids.numbers[(self._given == split) & ids.known] for split in (TRAIN, TEST)
        )
        if (shared := np.isin(tested, trained).sum()) <= _SLACK * len(tested):
            return [ids]
        self._notes.warn(
            f"{shared:,} examples of the given test split share their {ids.source} with training, "
            "and its examples have similar labels. The score holds only if new data shares them "
            f"too. If it will not, name the column in {self._steering.key}.group."
        )
        return []

    def _pooled(self, groups: Groups) -> np.ndarray:
        """Mark the training examples that remain once those that leak into a given split go."""
        is_pooled = self._given == TRAIN
        if not is_pooled.all():
            is_pooled[leaking_rows(find_leaks(groups, self._given, self._given))] = False
        return np.asarray(is_pooled)

    def _by_time(self, times: Times, groups: Groups) -> np.ndarray | None:
        """Cut by time, or return None if people or copies recur too often for that."""
        splits, classes = self._given.copy(), self._steering.classes
        pool = np.flatnonzero(self._pooled(groups) & times.known & ~groups.unknown)
        labels = classes.places[pool] if classes and len(pool) else None
        splits[pool] = cut_by_time(
            times.values[pool], labels, self._settings, self._missing, self._fold
        )
        train_on_every_class(splits, pool, classes)
        later = pool[splits[pool] > TRAIN]
        returning = np.isin(later, leaking_rows(find_leaks(groups, splits, self._given))).sum()
        most = _MOST_RETURNING_PEOPLE if groups.ids else _MOST_RETURNING_COPIES
        if returning > most * len(later):
            return None
        self._note_never_tested(~times.known, f"'{times.column.name}'")
        self._note_never_tested(groups.unknown, groups.ids[0].source if groups.ids else "")
        return splits

    def _at_random(self, groups: Groups) -> np.ndarray:
        splits, numbers = self._given.copy(), groups.numbers
        if not self._missing:
            return splits
        self._note_never_tested(groups.unknown, groups.ids[0].source if groups.ids else "")
        is_pooled = self._pooled(groups)
        pool = np.flatnonzero(is_pooled & ~np.isin(numbers, numbers[is_pooled & groups.unknown]))
        count = len(np.unique(numbers[pool]))
        needed = max(len(self._missing) + 1, 0 if self._fold is None else self._settings.folds)
        if count < needed:
            if lost := np.count_nonzero((splits == TRAIN) & ~is_pooled):
                shared = groups.ids[0].source if groups.ids else "content or group"
                raise StageworkError(
                    f"too little is left to train on, since {lost:,} training examples share their "
                    f"{shared} with the held-out data{self._key('group') if groups.ids else ''}. "
                    "To split all the data anew, set split.by_name to false."
                )
            together = self._kept_together(groups) or "each example with its copies"
            raise StageworkError(
                f"the data has {count} group(s) to divide, and this split needs {needed}. It keeps "
                f"{together} together{self._key('group') if groups.ids else ''}. Add data, or give "
                "files named train, valid and test."
            )
        splits[pool] = stable_splits(
            self._examples, pool, groups, self._settings, self._missing, self._fold
        )
        return splits

    def _note_never_tested(self, lacking: np.ndarray, source: str) -> None:
        if count := np.count_nonzero(lacking & (self._given == TRAIN)):
            self._notes.inferred(
                f"{count:,} examples have no {source}, so they are trained on and never tested."
            )

    def _key(self, name: str) -> str:
        steering = self._steering
        return f" ({steering.key}.{name if steering.has_tables else 'patient'})"

    def _kept_together(self, groups: Groups) -> str:
        if groups.ids:
            return f"each {groups.ids[0].source}"
        if len(np.unique(groups.numbers)) < len(np.unique(groups.copies)):
            return self._examples.meta.get("groups_from", "the reader's groups")
        return "copies" if len(np.unique(groups.copies)) < len(groups.copies) else ""

    def _describe(self, assignment: Assignment, is_cut_by_time: bool) -> str:
        """Say in one line what was done, and which setting changes it."""
        splits, groups, times = assignment.splits, assignment.groups, assignment.times
        together = self._kept_together(groups)
        how, key = "at random", " (split.seed)"
        if self._steering.has_tables:
            key = f" ({self._steering.key}.group, .time)"
        if groups.ids:
            key = self._key("group")
        if times and is_cut_by_time:
            held_out = np.flatnonzero(splits == self._missing[0])
            how, key = f"by '{times.column.name[:40]}'", self._key("time")
            if len(held_out):
                verb = "testing" if TEST in self._missing else "validating"
                how += f", {verb} from {times.spelt(held_out[times.values[held_out].argmin()])}"
            together = together if groups.ids else ""
        how += f", keeping {together} together" if together else ""
        if not self._missing:
            how, key = "as the data gives", " (split.by_name)"
        elif len(self._missing) == 1:
            how = f"as the data gives, and the rest {how}"
        how += "" if self._fold is None else f", for fold {self._fold}"
        names = ["train", "validation", "test", *self._settings.extra]
        sizes = [f"{(splits == code).sum():,} {name}" for code, name in enumerate(names)]
        sizes += [f"{count:,} left out"] if (count := (splits == DROPPED).sum()) else []
        return f"Split {len(splits):,} examples {how}: {', '.join(sizes)}{key}."


def assign(examples: Table, settings: SplitSettings, fold: int | None) -> np.ndarray:
    """Choose each example's split, without the checks and the notes of the stage."""
    return Splitter(examples, settings, fold, Notes()).assign().splits
