"""Telling from a file's path which split it belongs to."""

import re
from pathlib import PurePosixPath

from stagework.store.splits import TEST, TRAIN, VALID

_SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "validation", "val", "dev", "trial"], VALID),
    **dict.fromkeys(["test", "testing"], TEST),
}


def named_split(file: str) -> int | None:
    """Return the split named by the first part of the path that names exactly one."""
    for part in PurePosixPath(file).parts:
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
        named = {_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD}
        if len(named) == 1:
            return named.pop()
    return None
