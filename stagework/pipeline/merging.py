"""A three-way merge of YAML documents, which keeps the user's edits and comments."""

import difflib
import json
from typing import Any

_ABSENT = object()


def merge(base: Any, users: Any, new: Any, place: str = "") -> list[str]:
    """Apply to the mapping `users`, in place, what changed from `base` to `new`.

    Where the user changed the same value, theirs stays. Return a sentence for each such place.
    """
    conflicts = []
    for key in {**base, **new}:
        old, own, wanted = (side.get(key, _ABSENT) for side in (base, users, new))
        if wanted in (old, own):
            continue
        if all(isinstance(value, dict) for value in (old, own, wanted)):
            conflicts += merge(old, own, wanted, f"{place}{key}.")
        elif all(isinstance(value, list) for value in (old, own, wanted)):
            conflicts += [
                f"{place}{key}: you removed {gone}, so {successor}, which replaces it, is left out."
                for gone, successor in _merge_list(old, own, wanted)
            ]
        elif own != old:
            yours = "you removed it" if own is _ABSENT else f"yours is {json.dumps(own)}"
            ours = "has none" if wanted is _ABSENT else f"has {json.dumps(wanted)}"
            conflicts.append(f"{place}{key}: {yours}, and the new pipeline {ours}.")
        elif wanted is _ABSENT:
            del users[key]
        elif own is _ABSENT:  # in its place, since DVC runs independent stages in the file's order
            users.insert(_place_for(key, list(new), list(users)), key, wanted)
        else:
            users[key] = wanted
    return conflicts


def _merge_list(base: list[Any], users: list[Any], new: list[Any]) -> list[tuple[Any, Any]]:
    """An item replaces the dropped one whose place it has. Return the pairs whose first the user
    had removed."""
    unused = []
    matcher = difflib.SequenceMatcher(None, list(map(str, base)), list(map(str, new)))
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        dropped = [item for item in base[old_start:old_end] if item not in new]
        added = [item for item in new[start:end] if item not in base and item not in users]
        for item in reversed(dropped):
            if item in users and added:
                users[users.index(item)] = added.pop()  # in its place, which keeps its comment
            elif item in users:
                del users[users.index(item)]
            elif added:
                unused.append((item, added.pop()))
        for item in added:
            users.insert(_place_for(item, new, users), item)
    return unused


def _place_for(item: Any, new: list[Any], users: list[Any]) -> int:
    """Just after the last of the user's items that come before it in `new`."""
    before = [users.index(other) for other in new[: new.index(item)] if other in users]
    return max(before, default=-1) + 1
