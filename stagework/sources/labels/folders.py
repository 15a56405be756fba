"""Infer each file's class from the folders that it is in."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from stagework.config.data import FolderSettings
from stagework.core.errors import StageworkError, UnknownLayout, listing
from stagework.sources.labels.column import LabelColumn
from stagework.sources.skips import Skips
from stagework.sources.split_names import names_a_split, split_word
from stagework.store.labels import canonical_label, check_labels, plain_label
from stagework.store.splits import TEST, TRAIN

_IMAGES = re.compile(
    r"(?i)(jpeg|input|raw|rgb|original)?[\W_]*(images?|imgs?|photos|jpg|png)|inputs?"
)
_UNKNOWN = re.compile(r"(?i)unknown|unlabell?ed")
_UNLABELLED = re.compile(r"(?i)(?<![a-z])(pred|predict|prediction|unlabell?ed)(?![a-z])")
_OCCASION = re.compile(
    r"(?i)(day|week|session|visit|batch|part|run|set|fold|cam|camera|site|scan|take|shoot"
    r"|images?|imgs?|shard|folder|chunk)[\W_]*\d+"
    r"|\d{4}[-_.]?\d\d[-_.]?\d\d"
)


def are_occasions(folders: Collection[str]) -> bool:
    """Whether they are named like `day1` or `batch_2`, which classes hardly ever are."""
    return bool(folders) and all(map(_OCCASION.fullmatch, folders))


def _below_splits(folders: Collection[str]) -> dict[str, tuple[int | None, list[str]]]:
    """Cut each folder's path into the split that it names and its other parts."""
    children = defaultdict(set)
    for folder in folders:
        parts = folder.split("/")
        for depth, part in enumerate(parts):
            children["/".join(parts[:depth])].add(part)

    def is_split(parts: list[str], depth: int) -> bool:
        siblings = children.get("/".join(parts[:depth]), set())
        if not names_a_split(parts[depth], siblings):
            return False
        # `valid/` beside `forged/`, and `train/` beside `bus/`, are classes.
        all_split = len(siblings) > 1 and all(split_word(name) is not None for name in siblings)
        if all_split or depth + 1 < len(parts):
            return True
        has_classes = any("/".join([*parts[:depth], name]) in children for name in siblings)
        return split_word(parts[depth]) == TEST and (has_classes or len(siblings) == 1)

    by_folder = {}
    for folder in folders:
        parts = list(filter(None, folder.split("/")))
        at = next((depth for depth in range(len(parts)) if is_split(parts, depth)), None)
        split = None if at is None else split_word(parts[at])
        # `photos/` is a class beside `drawings/`, and a wrapper where it is alone.
        siblings = children.get("/".join(parts[:-1]), set())
        is_class = len(siblings) > 1 and not all(map(_IMAGES.fullmatch, siblings))
        if at is not None:
            is_doubled = children.get("/".join(parts[: at + 1])) == {parts[at]}
            del parts[at : at + 1 + is_doubled]
        by_folder[folder] = (
            split,
            [
                part
                for part in parts
                if (part == parts[-1] and is_class) or not _IMAGES.fullmatch(part)
            ],
        )
    return by_folder


def folder_labels(
    names: Collection[str], settings: FolderSettings, labels: LabelColumn, skips: Skips
) -> dict[str, str]:
    """Find each file's class folder, and list the files without one as skipped."""
    key, level = f"{labels.key}.label_folder", settings.label_folder
    places = _below_splits({posixpath.dirname(name) for name in names})
    has_training = any(split == TRAIN and parts for split, parts in places.values())
    trained = {part for split, parts in places.values() if split != TEST for part in parts}
    unlabelled = {
        folder
        for folder, (split, parts) in places.items()
        if (split == TEST and all(map(_UNKNOWN.fullmatch, parts)) and not trained & set(parts))
        or (split == TRAIN and parts[-1:] == ["unsup"])
        or (has_training and split is None and _UNLABELLED.search(folder))
    }
    paths = {
        folder: list(map(plain_label, parts))
        for folder, (_, parts) in places.items()
        if parts and folder not in unlabelled
    }
    _drop_wrappers(paths)
    chosen = level or _level(list(paths.values()), settings.patient, key, skips)
    classes = {}
    for name in names:
        parts = paths.get(folder := posixpath.dirname(name), [])
        if folder in unlabelled:
            skips.left_out(name, "it is a test file in no class's folder, so it has no label")
        elif len(parts) >= abs(chosen):
            classes[name] = parts[chosen - (chosen > 0)]
        else:
            skips.without_place(name, "it is in no class's folder, and no table labels it")
    if level is None and "test" in map(canonical_label, set(classes.values())):
        raise StageworkError(
            "data: the folder test could be a class, or hold test files without labels. Set "
            f"{key} to {chosen} for the first, or move it away for the second."
        )
    if classes:
        name = next(iter(classes))
        skips.notes.inferred(f"Folders give the classes: {name} is '{classes[name]}' ({key}).")
    return classes


def _drop_wrappers(paths: dict[str, list[str]]) -> None:
    """Remove the outer and inner folders that have the same name for every file."""
    for end in (0, -1):
        while (
            len({parts[end] for parts in paths.values()}) == 1 and min(map(len, paths.values())) > 1
        ):
            for parts in paths.values():
                del parts[end]


def _level(paths: list[list[str]], patient: str, key: str, skips: Skips) -> int:
    """Choose the outermost folders (1) or the innermost (-1). Stop if both could be classes.

    `patient` is the pattern of people's names, whose folders are classes only if no others are.
    """
    outer, inner = ({parts[end] for parts in paths} for end in (0, -1))
    if all(len(parts) == 1 for parts in paths):
        return 1
    readings = f"{listing(sorted(outer), 4)} ({key}: 1), or {listing(sorted(inner), 4)} ({key}: -1)"
    flat = {parts[0] for parts in paths if len(parts) == 1}
    outer_are_occasions, inner_are_occasions = map(are_occasions, (outer - flat, inner - flat))
    if not (outer_are_occasions or inner_are_occasions):
        outer_are_occasions, inner_are_occasions = (
            bool(names) and all(re.search(patient, name) for name in names)
            for names in (outer - flat, inner - flat)
        )
    if flat == outer or (inner_are_occasions and not outer_are_occasions):
        level = 1
    elif (outer_are_occasions and not inner_are_occasions) or flat == inner:
        level = -1
    else:
        raise UnknownLayout(
            f"data: the files lie in folders within folders, so the classes could be {readings}. "
            "Set that key to say which."
        )
    passed_over = sorted((inner if level == 1 else outer) - flat)
    skips.notes.inferred(f"Folders such as {listing(passed_over, 3)} are no classes ({key}).")
    return level


def settled_classes(
    classes: dict[str, str], labels: LabelColumn, skips: Skips
) -> tuple[dict[str, str], dict[str, object]]:
    """Merge the spellings of `folder_labels`'s result. Return it with the examples' `meta`."""
    spellings, folders = labels.spellings, _class_folders(classes)
    for folder in folders:
        spellings.count(posixpath.dirname(folder), [posixpath.basename(folder)])
    for note in spellings.settle(are_folders=True):
        skips.notes.inferred(note)
    check_labels(spellings.totals(), labels.key, may_be_unique=True)
    # `split` must not take a class such as `valid` for a split.
    like_splits = [
        path
        for path in folders
        if split_word(canonical_label(posixpath.basename(path))) is not None
    ]
    settled = {name: spellings.label(text) for name, text in classes.items()}
    return settled, {"class_folders": like_splits}


def _class_folders(classes: dict[str, str]) -> list[str]:
    """Find the folders whose names gave the classes."""
    folders = set()
    for folder, label in {(posixpath.dirname(name), label) for name, label in classes.items()}:
        parts = folder.split("/")
        depth = max(n for n, part in enumerate(parts) if plain_label(part) == label)
        folders.add("/".join(parts[: depth + 1]))
    return sorted(folders)
