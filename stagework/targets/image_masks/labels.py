"""Find the classes of photos' masks, and turn predictions into mask files at the photos' sizes."""

import colorsys
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from stagework.core.errors import StageworkError
from stagework.core.files import write_csv
from stagework.inputs.image.files import to_image
from stagework.inputs.input import Columns
from stagework.inputs.tiles.input import cut
from stagework.store.columns import Table
from stagework.store.labels import canonical_label, value_counts
from stagework.store.masks import VOID_CLASS, packed_mask, unpacked_mask
from stagework.targets.image_masks.legend import Legend, spelt_value
from stagework.targets.labels import say_label_counts
from stagework.targets.position_labels import PositionLabels

_SPOTS = 32  # kept for each tile, to centre patches on
_OPACITY = 0.5


class ImageMaskLabels(PositionLabels):
    noun = "a mask"

    legend: Legend

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        legend = Legend.model_validate(examples.meta["legend"])
        counts = sum(value_counts(_mask(examples, row)) for row in train)
        sizes = np.asarray(counts)[: len(legend.names)].tolist()
        if np.count_nonzero(sizes) < 2:
            raise StageworkError("the training masks have one class, so there is nothing to learn.")
        say_label_counts(dict(zip(legend.names, sizes, strict=True)))
        labels = list(map(canonical_label, legend.names))
        return cls(labels=labels, label_counts=sizes, legend=legend)

    @property
    def names(self) -> list[str]:
        return self.legend.names

    def has_truth(self, examples: Table) -> bool:
        return "mask" in examples

    def numbers_in(self, examples: Table) -> np.ndarray:
        """Map the examples' classes to the model's. One that the model lacks becomes void."""
        numbers = np.full(256, VOID_CLASS, np.uint8)
        for number, name in enumerate(map(canonical_label, examples.meta["legend"]["names"])):
            numbers[number] = self.classes.index(name) if name in self.classes else VOID_CLASS
        return numbers

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Return each tile's `mask` for training, and for scoring its core's own pixels."""
        numbers, size = self.numbers_in(block), inputs["pixels"].shape[2:0:-1]
        masks, truths = [], []
        for example in range(len(block)):
            image = Image.fromarray(whole := numbers[_mask(block, example)])
            for row in np.flatnonzero(inputs["example"] == example):
                left, top, right, bottom = inputs["core"][row]
                masks.append(cut(image, inputs["box"][row], size, Image.Resampling.NEAREST))
                truths.append(packed_mask(whole[top:bottom, left:right]))
        return {"mask": np.stack(masks), "truth": truths, "spots": np.stack([*map(_spots, masks)])}

    def decoded(self, probabilities: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        """Scale each class that wins anywhere to the file's own pixels, and take the likeliest."""
        box, core = chunks["box"][row].reshape(2, 2), chunks["core"][row].reshape(2, 2)
        within = ((core / chunks["own_shape"][row][::-1] - box[0]) / (box[1] - box[0])).clip(0, 1)
        width, height = (core[1] - core[0]).tolist()
        best, mask = np.zeros((height, width), np.float32), np.zeros((height, width), np.uint8)
        for number in np.flatnonzero(np.bincount(probabilities.argmax(0).ravel())):
            image = Image.fromarray(np.ascontiguousarray(probabilities[number]))
            scaled = cut(image, within.ravel(), (width, height), Image.Resampling.BILINEAR)
            np.putmask(mask, scaled > best, number)
            np.maximum(best, scaled, out=best)
        return mask.ravel()

    def counts_of(self, answer: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        truth = unpacked_mask(chunks["truth"][row], -1)
        masks = truth[truth == answer], truth, answer[truth != VOID_CLASS]
        return np.stack([value_counts(mask)[: len(self.classes)] for mask in masks])

    def joined(self, answers: list[np.ndarray], chunks: Table, rows: np.ndarray) -> np.ndarray:
        mask = np.empty(chunks["own_shape"][rows[0]], np.uint8)
        for answer, (left, top, right, bottom) in zip(answers, chunks["core"][rows], strict=True):
            mask[top:bottom, left:right] = answer.reshape(bottom - top, -1)
        return mask.ravel()

    def answer_columns(self, predictions: Table) -> Columns:
        return self.no_answers()

    def no_answers(self) -> Columns:
        return {"output": [], "overlay": []}

    @property
    def colours(self) -> np.ndarray:
        """A colour to show each class in. Neighbouring hues differ in lightness."""
        count = len(self.classes)
        shades = (colorsys.hls_to_rgb(n / count, (0.5, 0.3, 0.7)[n % 3], 1) for n in range(count))
        return np.rint(255 * np.array(list(shades))).astype(np.uint8)

    def overlay(self, photo: Image.Image, mask: np.ndarray) -> Image.Image:
        """Tint a photo by its classes. Void is black, and a background is left as it is."""
        tints = np.zeros((256, 4), np.uint8)
        tints[: len(self.classes), :3], tints[:, 3] = self.colours, 255 * _OPACITY
        tints[0, 3] *= not self.has_background
        tints[VOID_CLASS, 3] = 255
        shown = photo.convert("RGBA").resize(mask.shape[::-1], Image.Resampling.BICUBIC)
        return Image.alpha_composite(shown, Image.fromarray(tints[mask])).convert("RGB")

    @property
    def has_background(self) -> bool:
        return self.classes[0] in ("background", "_background_", "0")

    def write_answers(self, predictions: Table, examples: Columns, output: Path) -> Columns:
        columns = self.no_answers()
        for row, answer in enumerate(predictions["answer"]):
            mask, name = answer.reshape(examples["own_shape"][row]), examples["name"][row]
            photo = to_image(examples["pixels"][row].reshape(examples["shape"][row]))
            path, shown = output / f"{name}_mask.png", output / f"{name}_overlay.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(self.legend.as_file(mask)).save(path)
            self.overlay(photo, mask).save(shown, quality=90)
            columns["output"].append(str(path))
            columns["overlay"].append(str(shown))
        tints = ("#" + colour.tobytes().hex() for colour in self.colours)
        rows = zip(map(spelt_value, self.legend.values), self.names, tints, strict=True)
        write_csv(output / "mask_values.csv", ["value", "class", "overlay"], rows)
        return columns


def _mask(examples: Table, row: Any) -> np.ndarray:
    return unpacked_mask(examples["mask"][row], examples["own_shape"][row])


def _spots(mask: np.ndarray) -> np.ndarray:
    """Pick pixels of each class in turn, so that a rare class has as many as a common one."""
    present = np.flatnonzero(value_counts(mask)[:VOID_CLASS])
    places = [np.flatnonzero(mask == number) for number in present] or [np.zeros(1, int)]
    turns = (places[n % len(places)] for n in range(_SPOTS))
    picked = [own[int(len(own) * ((n + 0.5) * 0.618034 % 1))] for n, own in enumerate(turns)]
    return np.stack(np.unravel_index(picked, mask.shape), 1).astype(np.int16)


LABELS = ImageMaskLabels
