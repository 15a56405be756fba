"""Telling the images that are masks of others, so that they are never taken for a class."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from stagework.io.imaging.images import has_few_colours
from stagework.io.sources.files import SourceFile

_WORD = (
    r"(?i)(?<![a-z])(masks?|labels?|annotations?|segs?|segmentation\w*|gt)(?![a-z])|ground.?truth"
)
_BESIDE_MASKS = re.compile(r"(?i)(train|test|val)?[a-z]*[\W_]*(images?|imgs?|inputs?)")
_SUFFIX = re.compile(r"(?i)[-_ .](mask|seg|segmentation|gt)([-_]\d+)?$")
_SAMPLED = 3


def mask_files(files: Mapping[str, SourceFile]) -> set[str]:
    """Such as `a_mask.png` beside `a.png`, and those in `masks/` beside their images."""
    stems = {name: posixpath.splitext(name)[0] for name in files}
    whole = set(stems.values())
    masks = {name for name, stem in stems.items() if whole & ({_SUFFIX.sub("", stem)} - {stem})}
    within: defaultdict[str, list[str]] = defaultdict(list)  # by every folder on the path
    for name in files:
        for end in re.finditer("/", name):
            within[name[: end.start()]].append(name)
    for folder in (own for own in within if re.search(_WORD, posixpath.basename(own))):
        parent = posixpath.dirname(folder)
        siblings = [own for own in within if posixpath.dirname(own) == parent and own != folder]
        keys = set(map(_key, within[folder]))
        partners = [
            own for own in siblings if 2 * len(keys & set(map(_key, within[own]))) > len(keys)
        ]
        # Classes such as `mask` and `no_mask` may number their photos alike.
        is_plain = any(_BESIDE_MASKS.fullmatch(posixpath.basename(own)) for own in partners)
        sample = (files[name].path for name in within[folder][:_SAMPLED])
        if partners and (is_plain or all(map(has_few_colours, sample))):
            masks.update(within[folder])
    return masks


def _key(name: str) -> str:
    """What an image and its mask have in common."""
    stem = _SUFFIX.sub("", posixpath.splitext(posixpath.basename(name))[0])
    return " ".join(re.findall(r"\d+", stem)) or stem
