"""Pair scans with masks in the folders that BIDS and MONAI Label lay down."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from stagework.core.errors import StageworkError
from stagework.inputs.volume.cases import Case
from stagework.inputs.volume.layout import Layout, Scans, usual_channels
from stagework.inputs.volume.scan_names import stem
from stagework.sources.files import SourceFile

_TAGGED = re.compile(r"((?:.*/)?)labels/([^/]+)/(.+)")  # the studies' folder, the tag and the id
_DERIVED = re.compile(r"(^|/)(derivatives|sourcedata)/")
_OF_A_MASK = r"(?i)(mask|msk|(?<!prob)seg|roi|lesion)[^/]*$"
_OF_AN_ACQUISITION = ("sub", "ses", "task", "acq", "ce", "rec", "run", "echo")


def declared_layout(
    scans: Scans, masks: list[SourceFile], channels: Sequence[str] | None, pattern: str | None
) -> Layout | None:
    files = scans | {mask.name: [mask] for mask in masks}
    return _monai_label(files) or _bids(files, channels, pattern)


def _monai_label(files: Scans) -> Layout | None:
    tagged = {name: match for name in files if (match := _TAGGED.fullmatch(name))}
    final = {
        stem(match[1] + match[3]): files[name][0]
        for name, match in tagged.items()
        if match[2] == "final"
    }
    scans = [name for name in files if name not in tagged]
    cases = [
        Case(name, {"": files[name]}, {"": final[stem(name)]})
        for name in scans
        if stem(name) in final
    ]
    unused = {name: "nobody has submitted its label" for name in scans if stem(name) not in final}
    unused |= {
        name: "it is a draft, and not in labels/final"
        for name, match in tagged.items()
        if match[2] != "final"
    }
    return Layout(cases, [], len(cases), list(final.values()), unused) if cases else None


def _entities(name: str) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_]+)", posixpath.basename(stem(name))))


def _suffix(name: str) -> str:
    return stem(name).rpartition("_")[2]


def _bids(files: Scans, channels: Sequence[str] | None, pattern: str | None) -> Layout | None:
    raw, masks = defaultdict[str, list[str]](list), list[str]()
    for name in files:
        if not (subject := _entities(name).get("sub")):
            continue
        if not _DERIVED.search(name):
            raw[subject].append(name)
        elif "derivatives/" in name and re.search(pattern or _OF_A_MASK, name):
            masks.append(name)
    drawn_on = {mask: _acquisitions(mask, raw[_entities(mask)["sub"]]) for mask in masks}
    if not any(drawn_on.values()):
        return None
    if not channels:
        drawn_on = {mask: _likeliest(mask, names, files) for mask, names in drawn_on.items()}
        channels = usual_channels(map(_suffix, names) for names in drawn_on.values())
    cases: dict[str, Case] = {}
    for mask, names in drawn_on.items():
        parts = {
            channel: [name for name in names if _suffix(name).lower() == channel.lower()]
            for channel in channels
        } or {"": names}
        if max(map(len, parts.values())) != 1:
            continue  # it is listed as a mask without its scan
        first = next(own[0] for own in parts.values() if own)
        stacked = {channel: files[own[0]] if own else [] for channel, own in parts.items()}
        case, said = cases.setdefault(first, Case(first, stacked)), _entities(mask)
        structure = said.get("label") or said.get("desc", "")
        if (other := case.masks.setdefault(structure, files[mask][0])).name != mask:
            raise StageworkError(
                f"data: both {other.name} and {mask} could be the mask of {first}. Set "
                "tasks.volumes.ingest.mask to a part of the name that only the right ones have."
            )
    used = {file.name for case in cases.values() for file in case.files}.union(masks)
    why = "it is neither a mask under derivatives/, nor a scan that one was drawn on"
    unused = {name: why for name in files if name not in used}
    found = [files[mask][0] for mask in masks]
    return Layout(list(cases.values()), list(channels), len(cases), found, unused)


def _acquisitions(mask: str, scans: list[str]) -> list[str]:
    """Keep the scans whose session, run and so on do not contradict the mask's."""
    said = {key: value for key, value in _entities(mask).items() if key in _OF_AN_ACQUISITION}
    return [name for name in scans if _entities(name) | said == said | _entities(name)]


def _likeliest(mask: str, scans: list[str], files: Scans) -> list[str]:
    """Keep the scan whose suffix the mask's name repeats, or else those of the mask's shape."""
    named = [name for name in scans if f"_{_suffix(name)}_" in posixpath.basename(mask)]
    shape = _shape(files[mask][0])
    return named or [name for name in scans if _shape(files[name][0]) == shape] or scans


def _shape(file: SourceFile) -> list[int]:
    import nibabel

    with suppress(Exception):  # reading its voxels will name the fault
        return sorted(nibabel.load(file.path).shape)
    return []
