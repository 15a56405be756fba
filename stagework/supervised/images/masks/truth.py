"""Make one photo's mask from its files, or from the outlines that people drew."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import Decoded
from stagework.sources.annotations.outlines import Outlined, drawn
from stagework.store.labels import canonical_label
from stagework.store.masks import VOID_CLASS
from stagework.supervised.images.masks.files import (
    laid_over,
    read_values,
)
from stagework.targets.image_masks.legend import Legend


class Truth(NamedTuple):
    """All that another process needs to make one photo's mask."""

    files: list[tuple[Path, int | None]] = []  # each with its class, if it outlines only one
    outlines: list[Outlined] = []  # of each person

    def mask(self, path: Path, photo: Decoded, legend: Legend, most: int) -> np.ndarray:
        masks = [self._drawn(own, photo, legend, most) for own in self.outlines]
        for file, number in self.files:
            try:
                values = read_values(file, most, legend.by_index)
            except Unreadable as error:
                raise Unreadable(f"its mask cannot be read: {error}") from None
            is_marked = (values > values.max() / 2).astype(np.uint8)
            masks.append(legend.classes(values) if number is None else number * is_marked)
        first, *others = (laid_over(mask, path, photo) for mask in masks)
        if self.files:  # such as a file for each object
            for other in others:
                first = np.where(other > 0, other, first)
            return first
        votes, agreed = np.stack([first, *others]), np.full_like(first, VOID_CLASS)
        for vote in votes:
            agreed = np.where(2 * (votes == vote).sum(0) > len(votes), vote, agreed)
        return agreed

    def _drawn(self, outlined: Outlined, photo: Decoded, legend: Legend, most: int) -> np.ndarray:
        size = outlined.size or photo.own_shape[::-1]
        if not 0 < size[0] * size[1] <= most:
            raise Unreadable(f"its outlines are for a photo of {size[0]} x {size[1]} pixels")
        known = {canonical_label(name): number for number, name in enumerate(legend.names)}
        labels = {shape.label: canonical_label(shape.label) for shape in outlined.shapes}
        numbers = {label: known.get(own, VOID_CLASS) for label, own in labels.items()}
        return drawn(outlined.shapes, size, numbers | {"_background_": 0})
