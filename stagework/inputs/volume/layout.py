"""Sort a source's files into cases, each with its channels and its masks."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stagework.core.errors import listing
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
    unused: dict[str, str] = field(default_factory=dict)  # why each other scan is in no case

    @property
    def files(self) -> set[SourceFile]:
        return {file for case in self.cases for file in case.files}


def find_scans(source: Source, pattern: str | None) -> tuple[Scans, list[SourceFile]]:
    """Return the scans, and the files that are masks by `pattern`, or else by their usual names."""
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
    """Pair scans with masks. If `channels` is None, scans that share a mask are channels."""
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
    by_name: dict[str, Parts] = {}
    for before, by_end in by_start.items():
        whole = {after: parts for after, parts in by_end.items() if len(parts) == len(channels)}
        merged = {channel: name for parts in by_end.values() for channel, name in parts.items()}
        # What follows the channels may differ, as series' numbers do, if none comes twice.
        if not whole and len(merged) == sum(map(len, by_end.values())):
            whole = {"": merged}
        by_name |= {
            scan_names.case_name(before, end): parts for end, parts in (whole or by_end).items()
        }
    cases = [
        Case(
            name,
            {
                part: scans[by_name[name][part]] if part in by_name[name] else []
                for part in channels
            },
        )
        for name in sorted(by_name)
    ]
    used = {name for parts in by_name.values() for name in parts.values()}
    why = f"it is in no set of the channels {listing(channels)}"
    return Layout(cases, list(channels), unused={name: why for name in scans if name not in used})


def usual_channels(cases: Iterable[Iterable[str]]) -> list[str]:
    """Return the commonest set of names, or none if most cases have one file."""
    sets = (sorted(name.lower() for name in names) for names in cases)
    counts = Counter(tuple(names) if len(names) > 1 else () for names in sets)
    usual = max(counts, key=lambda names: (counts[names], len(names)), default=())
    return list(usual) if scan_names.may_be_channels(usual) else []


def by_case(paths: Mapping[str, str]) -> dict[str, Parts]:
    """Group the names by every case that their paths can be read as."""
    cases: defaultdict[str, Parts] = defaultdict(dict)
    for name, path in paths.items():
        for case, part in readings(path):
            cases[case][name] = part
    return cases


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
        shared = (case_scans.values() for case_scans, _ in _shared(scans, files, plain, pattern))
        channels = usual_channels([*shared, *([] for _ in plain)])
    layout = without_masks(scans, channels)
    plain = {} if channels else plain
    masks_of = {scan: {"": files[mask]} for scan, mask in plain.items()}
    for case_scans, structures in _shared(
        [case.name for case in layout.cases], files, plain, pattern
    ):
        # A mask that is named like its scan holds every structure.
        whole = {name: "" for name, part in structures.items() if not part}
        if len(case_scans) == 1:
            masks_of[min(case_scans)] = {
                part: files[name] for name, part in (whole or structures).items()
            }
    cases = [replace(case, masks=masks_of.get(case.name, {})) for case in layout.cases]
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
    """Yield the scans and masks of each case that has both. The longest shared name decides."""
    taken = {*plain, *plain.values()}
    of_scans = by_case({name: case_path(name, False) for name in scans if name not in taken})
    of_masks = by_case(
        {name: case_path(name, True, pattern) for name in masks if name not in taken}
    )
    too_wide = set().union(
        *(scan_names.beginnings(case_path(name, False).lower()) for name in plain)
    )
    for case in sorted(of_scans.keys() & of_masks.keys(), key=lambda case: (-len(case), case)):
        case_scans, structures = (
            {name: part for name, part in cases[case].items() if name not in taken}
            for cases in (of_scans, of_masks)
        )
        is_stray = case in too_wide and all(structures.values())
        if structures and 0 < len(case_scans) <= MOST_CHANNELS and not is_stray:
            taken |= {*case_scans, *structures}
            too_wide |= scan_names.beginnings(case)
            yield case_scans, structures
