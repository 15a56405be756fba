"""Infer from a survey of all mask files what their values mean."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.core.notes import Notes
from stagework.store.labels import canonical_label
from stagework.store.masks import VOID_CLASS
from stagework.supervised.images.data_settings import Ingest
from stagework.supervised.images.masks.files import Surveyed
from stagework.targets.image_masks.legend import COLOURED, Legend, as_colours, spelt_value

KEY = "tasks.images.ingest"
_VOID = re.compile(r"(?i)_*(void|ignored?)_*")
_UNLABELLED = re.compile(r"(?i)unlabell?ed|undefined")
_APART = 60  # between two colours that blurring cannot have made of one
_DOUBTFUL_OBJECTS, _SURE_OBJECTS = 3, 16


def pixel_counts(masks: Sequence[Surveyed]) -> Counter[int]:
    counts = Counter[int]()
    for mask in masks:
        counts.update(mask.counts)
    return counts


def is_field_of_view(masks: Sequence[Surveyed]) -> bool:
    """Whether they all mark nearly the same large area, as the disc of a retina's photo does."""
    outlines = np.stack([mask.outline for mask in masks])
    usual = outlines.mean(0) > 0.5
    is_binary = all(len(mask.solid) == 2 for mask in masks)
    is_large = len(masks) > 1 and usual.mean() > 0.4 and usual[len(usual) // 2, len(usual) // 2]
    return bool(is_binary and is_large and (outlines == usual).mean() > 0.96)


def _sharp_values(masks: Sequence[Surveyed], counts: Counter[int]) -> list[int] | None:
    """Find the values that blurred masks were drawn with. Return None if they are not blurred."""
    solid = set[int]().union(*(mask.solid for mask in masks))
    is_smooth = len(counts) > 8 and sum(len(m.counts) > 2 * len(m.solid) + 2 for m in masks)
    if not (2 * is_smooth > len(masks) or any(mask.is_lossy for mask in masks)):
        return None
    sharp: list[int] = []
    for value in [*sorted(solid, key=lambda value: (-counts[value], value)), max(counts)]:
        gaps = as_colours(sharp).astype(int) - as_colours([value])
        is_wanted = value in solid or len(sharp) < 2  # thin lines fill no area
        if is_wanted and np.linalg.norm(gaps, axis=1).min(initial=999) > _APART:
            sharp.append(value)
    return sharp if len(sharp) > 1 else None


def _are_instances(masks: Sequence[Surveyed], counts: Counter[int]) -> bool:
    """Whether each value is one object. Stop if the values could be classes as well."""
    filled = [sorted(mask.counts.keys() - {0, 255}) for mask in masks]
    most = max(map(len, filled))
    if most < _DOUBTFUL_OBJECTS or sum(mask.are_whole for mask in masks) < 0.8 * len(masks):
        return False
    if len(counts) > max(_SURE_OBJECTS, 0.5 * sum(map(len, filled))):  # a new colour for each
        return True
    count_up = sum(own == list(range(1, len(own) + 1)) for own in filled) >= 0.95 * len(filled)
    if not count_up or (len(set(map(len, filled))) == 1 and most < _SURE_OBJECTS):
        return False
    if most < _SURE_OBJECTS:
        raise StageworkError(
            f"data: each mask counts from 1 up to at most {most}, with one object for each value. "
            f"The values could number the objects of one class ({KEY}.mask_values: instances), or "
            f"be {most} classes ({KEY}.mask_values: classes). Set that key to say which."
        )
    return True


def _void(
    masks: Sequence[Surveyed], values: list[int], names: Mapping[int, str], settings: Ingest
) -> list[int]:
    spellings = {v: {spelt_value(v), canonical_label(names.get(v, ""))} for v in values}
    if settings.void is not None:
        given = set(map(canonical_label, settings.void)) - {"none"}
        for odd in given.difference(*spellings.values()):
            if not (odd.isdecimal() or odd.startswith("#")):
                raise StageworkError(f"{KEY}.void: no class is named '{odd}'.")
        return [value for value in values if spellings[value] & given]
    if _UNLABELLED.fullmatch(names.get(0, "")) and 0 in values and len(values) > 2:
        raise StageworkError(
            f"data: the masks' 0 is named '{names[0]}'. It could be the background, which the "
            f"model must learn ({KEY}.void: none), or pixels that nobody annotated "
            f"({KEY}.void: 0). Set that key to say which."
        )
    void = [v for v in values if _VOID.fullmatch(n := names.get(v, "")) or _UNLABELLED.fullmatch(n)]
    others = [value for value in values if value != 255]
    if 255 in values and 255 not in names and 0 < max(others, default=0) < max(4 * len(others), 64):
        if others == [0, 1] and not any({1, 255} <= mask.counts.keys() for mask in masks):
            raise StageworkError(
                "data: some masks hold 1 and others 255. Both could mark the object "
                f"({KEY}.mask_values: instances), or 255 could be void ({KEY}.void: 255). Set one."
            )
        void.append(255)
    return void if len(values) - len(void) > 1 else []


def infer_legend(
    masks: Sequence[Surveyed], names: Mapping[int, str], settings: Ingest, notes: Notes
) -> Legend:
    """`names` are those that a list of classes gives."""
    counts, given = pixel_counts(masks), settings.mask_values
    sharp = None if given == "instances" else _sharp_values(masks, counts)
    if not sharp and len(counts) > 2 and any(mask.is_lossy for mask in masks):
        raise StageworkError(
            "data: the masks are JPEG files, which have blurred their close values into others. "
            "Save them again as PNG, from their source."
        )
    values = sorted(sharp or counts)
    if sharp and (declared := [value for value in names if value >= COLOURED]):
        values = sorted({*declared, *(value for value in names if value in (0, 128, 255))})
    if given == "instances" or (not (given or sharp or names) and _are_instances(masks, counts)):
        notes.inferred(
            f"The masks' values number objects, which are one class ({KEY}.mask_values)."
        )
        void = [] if settings.void is None else _void(masks, values, names, settings)
        return Legend(
            values=[0, 255], names=["background", "object"], void=void, are_instances=True
        )
    if sharp:
        shown = listing(map(spelt_value, values))
        notes.inferred(f"The masks are blurred, so each pixel takes the nearest of {shown}.")
    if void := _void(masks, values, names, settings):
        shown = listing(spelt_value(v) + f" ({names.get(v)})" * (v in names) for v in void)
        notes.inferred(
            f"In the masks, {shown} is void, and counts in no loss or measure ({KEY}.void)."
        )
    values = [value for value in values if value not in void]
    if len(values) >= VOID_CLASS:
        raise StageworkError(
            f"data: the masks have {len(values):,} different values, and there can be "
            f"{VOID_CLASS - 1} classes. If they number objects, set {KEY}.mask_values to instances."
        )
    if len(values) == 2 and not values[0] and values[1] not in names:
        names = {0: "background", values[1]: "object", **names}
    usual = {0: "background"} if names else {}
    spelt = [names.get(value) or usual.get(value) or spelt_value(value) for value in values]
    repeats = Counter(map(canonical_label, spelt))
    spelt = [
        f"{name} {spelt_value(value)}" if repeats[canonical_label(name)] > 1 else name
        for name, value in zip(spelt, values, strict=True)
    ]
    if names:
        pairs = map("{} is {}".format, map(spelt_value, values), spelt)
        notes.inferred(f"In the masks, {listing(pairs)}.")
    return Legend(values=values, names=spelt, void=void, is_blurred=bool(sharp))


def extended(legend: Legend, masks: Sequence[Surveyed]) -> Legend:
    """Add to a saved model's legend the values that only the new masks have."""
    counts = pixel_counts(masks)
    if legend.are_instances or legend.is_blurred:
        return legend
    if len(legend.values) == 2 and not legend.values[0] and not legend.void:
        others = set(_sharp_values(masks, counts) or counts) - {0}
        if len(others) == 1:  # such as 255 in place of 1
            return legend.model_copy(update={"values": [0, *others], "is_blurred": True})
    new = sorted(counts.keys() - {*legend.values, *legend.void})
    if len(new) + len(legend.values) >= VOID_CLASS or not counts.keys() & legend.values[1:]:
        known = listing(map(spelt_value, legend.values), 8)
        found = listing(map(spelt_value, sorted(counts)), 8)
        if new:
            raise StageworkError(f"these masks hold {found}, and the model's held {known}.")
    more = {"values": legend.values + new, "names": [*legend.names, *map(spelt_value, new)]}
    return legend.model_copy(update=more)
