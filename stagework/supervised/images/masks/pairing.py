"""Find which image files are masks, and of which photos."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from stagework.inputs.image.files import has_few_colours
from stagework.sources.files import SourceFile

Pairs = dict[str, list[str]]  # each photo's masks
_OF_MASKS = re.compile(
    r"(?i)ground.?truths?|gtfine|gtcoarse|masks?|label(id)?s?|annot(ations?)?|trimaps?|manual\d?"
    r"|segmentations?|(?<![a-z])(segs?|gt|anns?|anno|lbl|fov|targets?)(?![a-z])"
)
_OF_PHOTOS = re.compile(r"(?i)leftimg8bit|(jpeg|png)?images?|imgs?|photos?|inputs?|_sat$")
_SURELY_PHOTOS = re.compile(r"(?i)image|img|input")
_SAMPLED = 3


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0].lower()


def _words(path: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", path.lower())


def _plain(path: str) -> str:
    """Keep what a photo's path and its mask's may have in common."""
    return " ".join(_words(_OF_PHOTOS.sub(" ", _OF_MASKS.sub(" ", path))))


def _numbers(name: str) -> str:
    return " ".join(str(int(digits)) for digits in re.findall(r"\d+", _plain(_stem(name))))


def _starts(name: str) -> list[str]:
    """List the stem, and then what is left as its suffixes come off."""
    stem = _stem(name)
    return [stem, *(stem[: cut.start()] for cut in list(re.finditer(r"[-_ .]", stem))[::-1])]


def _path(name: str) -> str:
    return _plain(posixpath.splitext(name)[0])


def _folder(name: str) -> str:
    return _plain(posixpath.dirname(name))


# Ways to match, the surest first. Each has a photo's key, and the keys that a mask tries.
_WAYS: list[tuple[Callable[[str], str], Callable[[str], list[str]]]] = [
    (_path, lambda mask: [_path(mask)]),
    (_stem, _starts),
    (_numbers, lambda mask: [_numbers(mask)]),
    (_folder, lambda mask: [_folder(mask)]),
]


def _matched(masks: list[str], photos: list[str]) -> dict[str, str]:
    """Map masks to photos. A looser way is tried only if the surer ones matched nothing."""
    matched: dict[str, str] = {}
    words_of = cache(lambda name: set(_path(name).split()))
    for number, (key_of, keys_of) in enumerate(_WAYS):
        if matched and number > 1:
            break
        index = defaultdict(list)
        for photo in photos:
            index[key_of(photo)].append(photo)
        for mask in (mask for mask in masks if mask not in matched):
            found = next((index[key] for key in keys_of(mask) if key and key in index), [])
            shared = [len(words_of(mask) & words_of(photo)) for photo in found[:1000]]
            if found and shared.count(max(shared)) == 1 and (number < 3 or len(found) == 1):
                matched[mask] = found[shared.index(max(shared))]
    return matched


def find_masks(
    files: Mapping[str, SourceFile], pattern: str | None, are_declared: bool
) -> tuple[dict[str, Pairs], set[str]]:
    """Return each set of masks by the words that mark it, and all files that are masks.

    `pattern` is the setting `mask`. Unless masks `are_declared`, they must also look like masks.
    """
    marks = {name: len(_OF_MASKS.findall(name)) for name in files}
    fewest = min(marks.values(), default=0)
    named = {name for name in files if pattern and re.search(pattern, name)}
    masks = [name for name in files if marks[name] > fewest or name in named]
    photos = sorted(files.keys() - masks)
    by_place = defaultdict(list)
    for mask in masks:
        by_place[re.sub(r"\d+", "", posixpath.dirname(mask))].append(mask)
    if len(by_place) > 20:  # a folder for each case
        by_place = defaultdict(list, {"": masks})
    sets = defaultdict[str, Pairs](lambda: defaultdict(list))
    for some in by_place.values():
        for mask, photo in _matched(some, photos).items():
            sets[_mark(mask, photo)][photo].append(mask)

    def are_masks(pairs: Pairs) -> bool:
        # Classes such as `mask` and `normal` may number their photos alike.
        (photo, (mask, *_)), *_ = sample = list(pairs.items())[:_SAMPLED]
        is_plain = posixpath.dirname(photo) == posixpath.dirname(mask)
        is_plain |= len(_SURELY_PHOTOS.findall(photo)) > len(_SURELY_PHOTOS.findall(mask))
        return is_plain or all(has_few_colours(files[own[0]].path) for _, own in sample)

    sets_found = {
        mark: sets[mark] for mark in sorted(sets) if are_declared or are_masks(sets[mark])
    }
    paired = {mask for pairs in sets_found.values() for own in pairs.values() for mask in own}
    folders = set(map(posixpath.dirname, paired))
    return sets_found, {name for name in masks if posixpath.dirname(name) in folders}


def _mark(mask: str, photo: str) -> str:
    """Name a mask's set by the words that its photo's path lacks."""
    is_named_alike = _stem(photo) in _starts(mask) or _numbers(mask) == _numbers(photo)
    path = posixpath.splitext(mask)[0] if is_named_alike else posixpath.dirname(mask)
    known = set(_words(photo))
    spaced = _OF_MASKS.sub(lambda word: f" {word[0]} ", path)
    words = (word for word in _words(spaced) if word not in known and not word.isdecimal())
    return " ".join(dict.fromkeys(words)) or "mask"
