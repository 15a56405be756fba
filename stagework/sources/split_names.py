"""Infer from the files' paths which split each belongs to."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from stagework.store.splits import TEST, TRAIN, VALID

SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(
        ["valid", "validation", "val", "dev", "trial", "eval", "evaluation", "testa"], VALID
    ),
    **dict.fromkeys(["test", "testing", "holdout", "heldout", "testb"], TEST),
}
_FILLERS = {
    *("set", "data", "dataset", "split", "part", "of", "my", "final", "k", "x", "y"),
    *("image", "images", "label", "labels", "volumes", "ubyte", "idx"),
}
_ENDING = re.compile(r"(?i)(\.(?!(train|test[ab]?|valid|val|dev)\b)[a-z][a-z\d]{0,7})+$")
# Files that hold one example or a few. Their names are titles far more often than splits.
_SINGLE = re.compile(
    r"(?i)\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|jp2|p[gpbn]m|nii|dcm|midi?|kar|rmi|smf"
    r"|mxl|musicxml|xml|abc|wav|flac|ogg|opus|mp3|aiff?)(\.gz)?$"
)


def _words(name: str) -> list[str]:
    spaced = re.sub(
        r"(?<=[a-z])(?=[A-Z])", " ", _ENDING.sub("", unicodedata.normalize("NFKC", name))
    )
    words = re.findall(r"[^\W\d_]+", re.sub(r"(h[oe]ld)[\W_]out", r"\1out", spaced.lower()))
    return [re.sub(r"^(train|test|val|valid|dev)(set|data)$", r"\1", word) for word in words]


def split_word(name: str) -> int | None:
    """Find the split that one part of a path has a word for, if it has just one."""
    named = {SPLIT_OF_WORD[word] for word in _words(name) if word in SPLIT_OF_WORD}
    return named.pop() if len(named) == 1 else None


def is_under_test(path: str) -> bool:
    """Whether any part of it has the test split's word. Files there may well lack labels."""
    return TEST in map(split_word, path.split("/"))


def is_held_out(path: str) -> bool:
    """Whether the last part of it that has a split's word has that of validation or test."""
    splits = (split_word(part) for part in reversed(path.split("/")))
    return next((split for split in splits if split is not None), TRAIN) != TRAIN


def _other_words(name: str) -> set[str]:
    return set(_words(name)) - SPLIT_OF_WORD.keys() - _FILLERS


def names_a_split(name: str, siblings: Collection[str]) -> bool:
    """Whether this part of a path stands for a split, given all the names in its folder.

    `test` and `test_set` do. `snli_test` does beside `snli_train` or `snli`, and `blood test`
    does not among other subjects.
    """
    if (split := split_word(name)) is None:
        return False
    others = [other for other in siblings if other != name]
    rivals = [other for other in others if split_word(other) not in (None, split)]
    if "trial" in _words(name) and not rivals:  # more often a subject than SemEval's split
        return False
    if not (rest := _other_words(name)):
        return True
    is_title = " " in name
    return (
        any(rest & _other_words(other) or not _other_words(other) for other in rivals)
        or (not is_title and (2 * len(rivals) > len(others) or 0 < len(others) <= 2))
        or any(rest == _other_words(other) and split_word(other) is None for other in others)
    )


def _single_splits(files: Sequence[str]) -> set[int | None]:
    """Find the splits that single examples' names give, if most of them give one."""
    counts = Counter(
        split if split != split_word(folder.rpartition("/")[2]) else None
        for folder, _, name in (file.rpartition("/") for file in files if _SINGLE.search(file))
        for split in [split_word(name)]
    )
    named = {split for split, count in counts.items() if split is not None and count > 1}
    return {*named} if len(named) > 1 and 2 * counts[None] < counts.total() else set()


def named_splits(
    files: Sequence[str], class_folders: Collection[str] = ()
) -> tuple[list[int | None], list[str]]:
    """Return each file's split or None, and the paths with a split's word that gave no split.

    The outermost name decides, unless it says training and holds splits of its own.
    """
    children = defaultdict(set)
    for file in files:
        parts = file.split("/")
        for depth, part in enumerate(parts):
            children["/".join(parts[:depth])].add(part)
    singles = _single_splits(files)
    named: dict[str, int] = {}
    doubtful = []
    for folder, names in children.items():
        for name in sorted(names):
            path = f"{folder}/{name}".lstrip("/")
            if (split := split_word(name)) is None or path in class_folders:
                continue
            if split in singles if _SINGLE.search(name) else names_a_split(name, names):
                named[path] = split
            elif split != TRAIN:
                doubtful.append(path)
    if TEST not in named.values():  # then a set for evaluation is the test set
        named |= {path: TEST for path in named if re.search(r"(?i)eval[^/]*$", path)}
    splits = [_split_of(file, named, children) for file in files]
    passed_over = {path for path in doubtful if _split_of(path, named, children) is None}
    passed_over -= {path for path in doubtful if "/" not in path and len(children[""]) == 1}
    if len(set(splits)) == 1:  # such as a single file, or one folder around everything
        splits = [None] * len(files)
    return splits, sorted(passed_over)


def _split_of(file: str, named: dict[str, int], children: dict[str, set[str]]) -> int | None:
    parts, split = file.split("/"), None
    for depth in range(len(parts)):
        folder, path = "/".join(parts[:depth]), "/".join(parts[: depth + 1])
        if path not in named:
            continue
        beside = (named.get(f"{folder}/{name}".lstrip("/")) for name in children[folder])
        if split is None or (split == TRAIN and len(children[folder]) <= 3 and TRAIN in beside):
            split = named[path]
    return split
