"""Parse the names of scans' files: which are masks, and of which case, channel or structure."""

import re
from collections.abc import Iterator, Sequence

from stagework.inputs.volume.scans import SCAN_ENDING

MOST_CHANNELS = 16  # more files than this are cases, not channels of one
_SEPARATORS = "-_. "
_IMAGE_FOLDER = re.compile(r"(?i)(?<![^/])images?(?=(Tr|Ts)?/)")
_MASK_FOLDER = re.compile(r"(?i)(?<![^/])(labels?|masks?)(?=(Tr|Ts)?/)")
_MASK_SUFFIX = re.compile(r"(?i)([-_]|(?<=/))(mask|seg|label|segmentation)$")
_IMAGE_SUFFIX = re.compile(r"(?i)([-_]|(?<=/))(image|imaging|img|scan)$")
# These say what a file is only if it then has a partner.
_MASK_WORDS = re.compile(
    r"(?i)(?<![^/])(segmentations|structures|segs?|gt)(?=/[^/]*$)"
    r"|(?<![a-z])(mask|seg|label|segmentation|gt)(?![a-z])(?=[^/]*$)"
)
_IMAGE_WORDS = re.compile(
    r"(?i)(?<![^/])(imgs?|scans|volumes)(?=/)"
    r"|(?<![a-z])(image|imaging|img|scan|volume)(?![a-z])(?=[^/]*$)"
)
_PART = re.compile(r"[^\W\d_].*|00\d\d")  # a word, or nnU-Net's number of a channel


def stem(name: str) -> str:
    return SCAN_ENDING.sub("", name)


def mask_name(scan: str) -> str:
    """The name of the file that a scan's predicted mask is written to."""
    return ("series" if stem(scan) in ("", ".") else stem(scan)) + ".nii.gz"


def is_mask(name: str) -> bool:
    return bool(_MASK_FOLDER.search(name) or _MASK_SUFFIX.search(stem(name)))


def may_be_mask(name: str) -> bool:
    return bool(_MASK_WORDS.search(stem(name)))


def plain_mask_key(name: str) -> str:
    return _MASK_SUFFIX.sub("", _MASK_FOLDER.sub("", stem(name))).lower()


def plain_scan_keys(name: str, has_second_channel: bool) -> list[str]:
    """List the keys of masks that would belong to this scan alone."""
    key = _IMAGE_FOLDER.sub("", stem(name)).lower()
    alone = [] if has_second_channel else [key.removesuffix("_0000")]
    return [key, *alone, _IMAGE_SUFFIX.sub("", key)]


def case_path(name: str, is_mask: bool, pattern: str | None = None) -> str:
    """Remove from the name the words that say what kind of file it is."""
    path = re.sub(pattern, "", name) if pattern else name
    words = (_MASK_FOLDER, _MASK_WORDS) if is_mask else ()
    path = stem(path)
    for words_pattern in (*words, _IMAGE_FOLDER, _IMAGE_WORDS):
        path = words_pattern.sub("", path)
    return tidied(path)


def tidied(path: str) -> str:
    parts = (re.sub(r"([-_. ])[-_. ]+", r"\1", part).strip(_SEPARATORS) for part in path.split("/"))
    # A case's folder often repeats in the names of its files.
    return re.sub(r"(?<![^/])([^/]+)/\1(?![^\W_])", r"\1", "/".join(filter(None, parts)))


def readings(path: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read a path as a case, in lower case, and a channel or structure of it."""
    yield path.lower(), ""
    first = path.rfind("/")
    for place in range(len(path) - 1, first - 1, -1):
        if (place == first or path[place] in _SEPARATORS) and _PART.fullmatch(path[place + 1 :]):
            yield path[: max(place, 0)].lower(), path[place + 1 :]


def beginnings(case: str) -> set[str]:
    """List the shorter names that would cover this case together with others."""
    return {"", *(case[: match.start()] for match in re.finditer(r"[-_. /]", case))} - {case}


def may_be_channels(names: Sequence[str]) -> bool:
    """Whether the names can be channels: none is a mask's, and numbers start at 0 (nnU-Net)."""
    numbers = [int(name) for name in names if name.isdecimal()]
    has_mask = any(may_be_mask(name) or may_be_mask(name.removesuffix("s")) for name in names)
    return all(names) and not has_mask and numbers == list(range(len(numbers)))


def channel_of(name: str, channels: Sequence[str]) -> tuple[str, str, str] | None:
    """Find one of the channels in the name. Return it with the text before and after it."""
    choices = "|".join(map(re.escape, sorted(channels, key=len, reverse=True)))
    known, path = {channel.lower(): channel for channel in channels}, stem(name)
    if matches := [*re.finditer(rf"(?i)(?<![^\W_])({choices})(?![^\W_])(?=[^/]*$)", path)]:
        last = matches[-1]
        return known[last[1].lower()], path[: last.start()], path[last.end() :].strip(_SEPARATORS)
    if folder := re.search(rf"(?i)(?<![^/])({choices})/", path):
        return known[folder[1].lower()], path[: folder.start()] + path[folder.end() :], ""
    return None


def case_name(before: str, after: str = "") -> str:
    return (before + after).rstrip(_SEPARATORS + "/") or "."
