"""Sorting a source's files into cases, each with its channels and its masks."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stagework.inputs.volume import scan_names
from stagework.inputs.volume.cases import Case
from stagework.inputs.volume.dicom import is_dicom, is_multi_frame, is_slice
from stagework.inputs.volume.scan_names import MOST_CHANNELS, case_path, readings
from stagework.inputs.volume.scans import SCAN_ENDING
from stagework.sources.files import Source, SourceFile

Scans = dict[str, list[SourceFile]]  # by the name of a file, or of a DICOM series' folder
Parts = dict[str, str]  # each name's channel or structure


@dataclass(frozen=True)
class Layout:
    cases: list[Case]
    channels: list[str]  # empty unless each has a file of its own
    plain: int = 0  # how many scans have one mask that is named just like them
    masks: list[SourceFile] = field(default_factory=list)  # also those without a scan
    unused: list[str] = field(default_factory=list)  # scans that are in no set of the channels

    @property
    def files(self) -> set[SourceFile]:
        return {file for case in self.cases for file in case.files}


def find_scans(source: Source, pattern: str | None) -> tuple[Scans, list[SourceFile]]:
    """The scans, and the files that are masks by `pattern`, or else by their usual names."""
    scans, folders, masks = {}, defaultdict(list), []
    for file in source.files:
        if not SCAN_ENDING.search(file.name):
            if is_dicom(file.path):
                folders[posixpath.dirname(file.name) or "."].append(file)
        elif re.search(pattern, file.name) if pattern else scan_names.is_mask(file.name):
            masks.append(file)
        else:
            scans[file.name] = [file]
    for folder, files in folders.items():
        if len(folders) > 1 and not any(is_slice(file.path) for file in files):
            continue  # such as a folder of scouts, or an RTSTRUCT's
        if len(files) > 1 and is_multi_frame(files[0].path):  # each is a scan of its own
            scans |= {file.name: [file] for file in files}
        else:
            scans[folder] = files
    first_files = sorted(scans, key=lambda name: scans[name][0].name)
    return {name: scans[name] for name in first_files}, masks


def with_masks(
    scans: Scans, masks: list[SourceFile], channels: Sequence[str] | None, pattern: str | None
) -> Layout:
    """If `channels` is None, several scans that share a mask are taken for its channels."""
    likely = [
        scans[name][0]
        for name in scans
        if not pattern and SCAN_ENDING.search(name) and scan_names.may_be_mask(name)
    ]
    while True:
        taken = {file.name for file in likely}
        others = {name: files for name, files in scans.items() if name not in taken}
        layout = _paired(others, masks, likely, channels, pattern)
        paired = {mask for case in layout.cases for mask in case.masks.values()}
        if paired.issuperset(likely):
            return layout
        likely = [file for file in likely if file in paired]  # the others are scans after all


def without_masks(scans: Scans, channels: Sequence[str]) -> Layout:
    if not channels:
        return Layout([Case(name, {"": files}) for name, files in scans.items()], [])
    by_start: defaultdict[str, defaultdict[str, Parts]] = defaultdict(lambda: defaultdict(dict))
    for name in scans:
        if reading := scan_names.channel_of(name, channels):
            by_start[reading[1]][reading[2]][reading[0]] = name
    found: dict[str, Parts] = {}
    for before, by_end in by_start.items():
        whole = {after: own for after, own in by_end.items() if len(own) == len(channels)}
        merged = {channel: name for own in by_end.values() for channel, name in own.items()}
        # What follows the channels may differ, as series' numbers do, if none comes twice.
        if not whole and len(merged) == sum(map(len, by_end.values())):
            whole = {"": merged}
        found |= {scan_names.case_name(before, end): own for end, own in (whole or by_end).items()}
    cases = [
        Case(name, {own: scans[found[name][own]] if own in found[name] else [] for own in channels})
        for name in sorted(found)
    ]
    used = {name for own in found.values() for name in own.values()}
    return Layout(cases, list(channels), unused=[name for name in scans if name not in used])


def usual_channels(cases: Iterable[Iterable[str]]) -> list[str]:
    """The commonest set of names, or none if most cases have one file."""
    sets = (sorted(own.lower() for own in names) for names in cases)
    counts = Counter(tuple(own) if len(own) > 1 else () for own in sets)
    usual = max(counts, key=lambda names: (counts[names], len(names)), default=())
    return list(usual) if scan_names.may_be_channels(usual) else []


def by_case(paths: Mapping[str, str]) -> dict[str, Parts]:
    """For each case that the names' paths can be read as, the names that belong to it."""
    found: defaultdict[str, Parts] = defaultdict(dict)
    for name, path in paths.items():
        for case, part in readings(path):
            found[case][name] = part
    return found


def _paired(
    scans: Scans,
    masks: list[SourceFile],
    likely: list[SourceFile],
    channels: Sequence[str] | None,
    pattern: str | None,
) -> Layout:
    files = {file.name: file for file in (*masks, *likely)}
    plain = _plain_pairs(scans, masks)
    if channels is None:
        shared = (own.values() for own, _ in _shared(scans, files, plain, pattern))
        channels = usual_channels([*shared, *([] for _ in plain)])
    layout = without_masks(scans, channels)
    plain = {} if channels else plain
    found = {scan: {"": files[mask]} for scan, mask in plain.items()}
    for own, structures in _shared([case.name for case in layout.cases], files, plain, pattern):
        # A mask that is named like its scan holds every structure.
        whole = {name: "" for name, part in structures.items() if not part}
        if len(own) == 1:
            found[min(own)] = {part: files[name] for name, part in (whole or structures).items()}
    cases = [replace(case, masks=found.get(case.name, {})) for case in layout.cases]
    return replace(layout, cases=cases, plain=len(plain), masks=list(files.values()))


def _plain_pairs(scans: Scans, masks: list[SourceFile]) -> dict[str, str]:
    free, pairs = {scan_names.plain_mask_key(file.name): file.name for file in masks}, {}
    for name in scans:
        second = re.sub(r"_0000(?=\.[^/]+$)", "_0001", name)
        keys = scan_names.plain_scan_keys(name, second != name and second in scans)
        if mask := next((free.pop(key) for key in keys if key in free), None):
            pairs[name] = mask
    return pairs


def _shared(
    scans: Iterable[str], masks: Iterable[str], plain: dict[str, str], pattern: str | None
) -> Iterator[tuple[Parts, Parts]]:
    """The scans and the masks of each case that has both. The longest shared name decides."""
    taken = {*plain, *plain.values()}
    of_scans = by_case({name: case_path(name, False) for name in scans if name not in taken})
    of_masks = by_case({own: case_path(own, True, pattern) for own in masks if own not in taken})
    too_wide = set().union(*(scan_names.beginnings(case_path(own, False).lower()) for own in plain))
    for case in sorted(of_scans.keys() & of_masks.keys(), key=lambda case: (-len(case), case)):
        own, structures = (
            {name: part for name, part in found[case].items() if name not in taken}
            for found in (of_scans, of_masks)
        )
        is_stray = case in too_wide and all(structures.values())
        if structures and 0 < len(own) <= MOST_CHANNELS and not is_stray:
            taken |= {*own, *structures}
            too_wide |= scan_names.beginnings(case)
            yield own, structures
