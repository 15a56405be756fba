"""Choose what outlines each photo: a manifest's masks, a tool's shapes, or mask files by name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stagework.core.errors import StageworkError, UnknownLayout, Unreadable, listing
from stagework.sources.annotations.outlines import Outlined, has_outlines, read_outlines
from stagework.sources.file_labels import FileLabels
from stagework.sources.files import Source, SourceFile
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelColumn
from stagework.sources.matching import FileFinder
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.sources.split_lists import in_listed_splits
from stagework.sources.split_names import is_under_test, split_word
from stagework.store.labels import canonical_label, plain_label
from stagework.store.masks import VOID_CLASS
from stagework.store.splits import NOT_GIVEN
from stagework.supervised.images.data_settings import Ingest
from stagework.supervised.images.masks.class_lists import is_class_list, read_class_list
from stagework.supervised.images.masks.files import (
    Surveyed,
    survey,
)
from stagework.supervised.images.masks.pairing import Pairs, find_masks
from stagework.supervised.images.masks.truth import Truth
from stagework.supervised.images.masks.values import (
    KEY,
    extended,
    infer_legend,
    is_field_of_view,
    pixel_counts,
)
from stagework.targets.image_masks.legend import Legend

_SAMPLED = 20  # masks of a set
_NO_LABEL = re.compile(r"fov|roi|field|instance|object|colou?r|overlay|vis")
_VOID = ("__ignore__", "void", "ignore")


@dataclass
class MaskSource:
    """A source's photos with their masks. `legend` is a saved model's, until `read` sets it."""

    source: Source
    images: Mapping[str, SourceFile]
    settings: Ingest
    column: LabelColumn
    legend: Legend | None

    def __post_init__(self) -> None:
        self._is_declared = bool(self.legend or self.settings.asks_for_masks)
        self._sets, self.masks = find_masks(self.images, self.settings.mask, self._is_declared)
        others = [file for file in self.source.files if file.name not in self.images]
        self._lists = list(filter(is_class_list, others)) if self.masks or self._is_declared else []
        self._outlines = list(filter(has_outlines, others))
        own = {*self._lists, *self._outlines}
        rest = replace(self.source, files=[file for file in self.source.files if file not in own])
        self.labels = FileLabels(
            rest, self.images, self.settings, self.column, "images", self.masks
        )

    def has_masks(self) -> bool:
        """Whether masks are the labels. Within the folders of classes, they only come along."""
        settings, labels = self.settings, self.labels
        if self._is_declared or settings.label_kind or settings.label_folder:
            return self._is_declared
        if settings.goal != "classes" or not (self._sets or self._outlines or labels.tables.masks):
            return False
        if labels.has_label_column() or (settings.label and not labels.tables.masks):
            return False
        classes = {} if labels.tables.is_manifest else labels.classes
        is_classed = 1 < len(set(classes.values())) <= len(classes) / 2
        pairs = (pair for own in self._sets.values() for pair in own.items())
        partners = {photo: masks[0] for photo, masks in pairs}
        if not partners:
            partners = {photo: own.name for own in self._outlines[:1] for photo in classes}
            partners = {photo: photo for photo in classes} if self._outlines[3:] else partners
        shared = {photo: posixpath.commonpath([photo, partners[photo]]) for photo in partners}
        within = (classes.get(p, "/") in map(plain_label, shared[p].split("/")) for p in shared)
        return not (is_classed and (any(within) or not shared))

    def read(self, skips: Skips) -> list[tuple[Labelled, Truth]]:
        tables = self.labels.tables
        if tables.masks:
            entries = tables.read(list(self.images), skips, optional=self.masks)
            return self._with_files(entries, skips)
        photos = [name for name in self.images if name not in self.masks]
        if self._outlines and not self.settings.mask:
            found = self._from_outlines(photos, skips)
        else:
            pairs = self._without_placeholders(self._chosen_set(skips), skips)
            entries = [Labelled(p, "", files={m: m for m in pairs[p]}) for p in sorted(pairs)]
            found = self._with_files(entries, skips)
        entries = in_listed_splits([entry for entry, _ in found], self.source, skips)
        are_chosen = self._outlines or any(entry.split != NOT_GIVEN for entry in entries)
        for name in sorted(set(photos) - {entry.name for entry in entries}):
            skip = skips.left_out if are_chosen or is_under_test(name) else skips.without_place
            skip(name, "it has no mask")
        entries = tables.add_groups(entries, skips, "masks give the labels, not this table")
        return list(zip(entries, (truth for _, truth in found), strict=True))

    def _surveyed(self, names: list[str], by_index: bool = True) -> list[Surveyed]:
        job = partial(survey, max_pixels=self.settings.max_pixels, by_index=by_index)
        results = parse_all(job, [self.images[name].path for name in names]) if names else ()
        return [result for result in results if isinstance(result, Surveyed)]

    def _chosen_set(self, skips: Skips) -> Pairs:
        sets = self._sets
        if pattern := self.settings.mask:
            named = {
                mark: {
                    p: own
                    for p, masks in pairs.items()
                    if (own := [m for m in masks if re.search(pattern, m)])
                }
                for mark, pairs in sets.items()
            }
            sets = {mark: pairs for mark, pairs in named.items() if pairs}
        if not sets:
            raise UnknownLayout(
                f"data: no image is the mask of another. Give a part of the masks' paths in "
                f"{KEY}.mask."
            )
        firsts = {mark: [masks[0] for masks in sets[mark].values()] for mark in sets}
        is_known = bool(pattern or (self.legend and len(sets) == 1))
        samples = {} if is_known else {m: self._surveyed(firsts[m][:_SAMPLED]) for m in sets}
        views = [mark for mark, masks in samples.items() if masks and is_field_of_view(masks)]
        if len(views) == len(sets):
            raise StageworkError(
                f"data: masks such as {firsts[views[0]][0]} all mark nearly the same area. They "
                "could be the camera's field of view, and then the labels are missing. If they are "
                f"the labels, give a part of their paths in {KEY}.mask."
            )
        likely = [mark for mark in sets if mark not in views]
        likely = [mark for mark in likely if not _NO_LABEL.search(mark)] or likely
        chosen: Pairs = {}
        for mark in likely:
            for photo in sorted(chosen.keys() & sets[mark]):
                raise UnknownLayout(
                    f"data: the mask of {photo} could be {chosen[photo][0]} or "
                    f"{sets[mark][photo][0]}. Give a part of the right ones' paths in {KEY}.mask. "
                    "If each is one class, list them in columns such as mask_cat and mask_dog."
                )
            chosen |= sets[mark]
        for mark in sets.keys() - likely:
            why = "it marks the field of view" if mark in views else "its photo has another mask"
            for mask in sorted(mask for masks in sets[mark].values() for mask in masks):
                skips.left_out(mask, why)
        photo = min(chosen)
        skips.notes.inferred(f"The labels are masks: {photo} has {chosen[photo][0]} ({KEY}.mask).")
        return chosen

    def _without_placeholders(self, pairs: Pairs, skips: Skips) -> Pairs:
        """Leave out a test folder whose masks are all blank, as a competition gives them."""
        tested = [photo for photo in pairs if is_under_test(photo)]
        masks = [pairs[photo][0] for photo in tested] if 1 < len(tested) < len(pairs) else []
        spread = masks[:: len(masks) // _SAMPLED + 1]
        if not all(
            len(own.counts) == 1 for some in (spread, masks) for own in self._surveyed(some)
        ):
            return pairs
        for mask in masks:
            skips.left_out(mask, "every mask of the test split is blank")
        return {photo: own for photo, own in pairs.items() if own[0] not in masks}

    def _with_files(self, entries: list[Labelled], skips: Skips) -> list[tuple[Labelled, Truth]]:
        names = [name for entry in entries for name in entry.files.values()]
        skips.used(*names)
        numbers: Mapping[str, int] = {}
        if len(columns := self.labels.tables.masks) > 1:
            structures = [re.sub(r"(?i)^masks?[\W_]+|[\W_]+masks?$", "", name) for name in columns]
            self.legend = _of_names(structures, None)
            numbers = {
                c: self.legend.names.index(s) for c, s in zip(columns, structures, strict=True)
            }
        else:
            self.legend = self._legend_of_files(names, skips)
        files = (
            [(self.images[n].path, numbers.get(c)) for c, n in e.files.items()] for e in entries
        )
        return list(zip(entries, map(Truth, files), strict=True))

    def _legend_of_files(self, names: list[str], skips: Skips) -> Legend:
        by_index = self.legend.by_index if self.legend else True
        if not (masks := self._surveyed(names, by_index)):
            raise StageworkError(f"data: no mask can be read, such as {listing(names[:1])}.")
        if self.legend:
            return extended(self.legend, masks)
        entries = {entry for mask in masks for entry in mask.palette.items()}
        # A program that shrinks PNG files numbers each file's colours anew.
        is_mixed = any(not mask.palette for mask in masks) and any(n != c for n, c in entries)
        if len(entries) > len(dict(entries)) or is_mixed:
            masks, entries, by_index = self._surveyed(names, by_index=False), set(), False
        values, given = set(pixel_counts(masks)), dict[int, str]()
        for file in self._lists:
            by_colour = read_class_list(file, [colour for _, colour in entries] or values)
            listed = {n: by_colour[colour] for n, colour in entries if colour in by_colour}
            is_whole = entries and len(listed) >= len(entries) - 1 > 0 and max(by_colour) > 255
            if (
                not given
                and values
                & (listed := listed if is_whole else read_class_list(file, values)).keys()
            ):
                given = listed
                skips.used(file.name)
                skips.notes.inferred("it names the classes.", file.name)
        legend = infer_legend(masks, given, self.settings, skips.notes)
        return legend.model_copy(update={"by_index": by_index})

    def _from_outlines(self, photos: list[str], skips: Skips) -> list[tuple[Labelled, Truth]]:
        finder, found = FileFinder(photos), defaultdict[tuple[str, str], list[Outlined]](list)
        for file in self._outlines:
            try:
                outlines = read_outlines(file)
            except Unreadable as error:
                if self._outlines[3:]:  # a file for each photo
                    skips.bad(file.name, str(error))
                    continue
                raise StageworkError(f"{file.name}: {error}.") from None
            skips.used(file.name)
            is_split = len(outlines) > 1 and split_word(file.path.name) is not None
            for outlined in outlines:
                try:
                    beside = len(outlines) == 1 and finder.find_or_none(f"/{file.stem}", "")
                    photo = beside or finder.find(outlined.photo, file.name)
                    found[photo, file.path.name if is_split else ""].append(outlined)
                except Unreadable as error:
                    skips.bad(file.name, str(error), outlined.line)
        labels = {shape.label for own in found.values() for each in own for shape in each.shapes}
        void = {*_VOID, *map(canonical_label, self.settings.void or ()), ""}
        names = sorted(name for name in labels if canonical_label(name) not in void)
        self.legend = _of_names(names, self.legend)
        skips.notes.inferred(
            f"The labels are masks, drawn from {self._outlines[0].name} and the like."
        )
        return [
            (Labelled(p, "", table), Truth([], own)) for (p, table), own in sorted(found.items())
        ]


def _of_names(names: list[str], known: Legend | None) -> Legend:
    """Number the classes from 1. A saved model's come first."""
    spellings: dict[str, Any] = {}
    for name in [*(known.names if known else ["background"]), *names]:
        spellings.setdefault(canonical_label(name).replace("_background_", "background"), name)
    if len(spellings) >= VOID_CLASS:
        raise StageworkError(
            f"data: there are {len(spellings):,} classes, and {VOID_CLASS - 1} fit."
        )
    return Legend(values=list(range(len(spellings))), names=list(spellings.values()))
