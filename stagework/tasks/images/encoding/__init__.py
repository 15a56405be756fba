"""One size for all images, and their channel statistics."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stagework import task
from stagework.core.errors import StageworkError
from stagework.core.hashing import stable_hash
from stagework.formats.images import to_image
from stagework.store.columns import Table, each
from stagework.store.labels import fit_labels
from stagework.store.normaliser import Normaliser
from stagework.tasks.images.settings import Settings

_USUAL_MOST_SIZE = 64


class Encoder(task.Encoder[Settings]):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        verifies = examples.meta["goal"] == "verification"
        if verifies:
            _check_unseen(examples, train, held_out)
        facts = fit_labels(examples, train, held_out[:0] if verifies else held_out)
        shapes = examples["shape"][train]
        usual = np.median(shapes[:, :2], 0)
        longer = self.settings.normalise.size or min(usual.max(), _USUAL_MOST_SIZE)
        shape = [
            *np.rint(usual * longer / usual.max()).clip(1).astype(int).tolist(),
            int(shapes[:, 2].max()),
        ]

        counts = np.zeros((shape[2], 256))
        for _, block in examples.select("pixels", "shape").blocks(train):
            pixels = _fitted(block, shape)
            counts += [
                np.bincount(pixels[..., channel].ravel(), minlength=256)
                for channel in range(shape[2])
            ]
        shares, levels = counts / counts[0].sum(), np.arange(256)
        mean = shares @ levels
        deviation = np.sqrt((shares @ levels**2 - mean**2).clip(1))
        return Normaliser(
            {**facts, "goal": examples.meta["goal"], "shape": shape},
            {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)},
        )

    def encoding(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        label_of = {label: index for index, label in enumerate(normaliser.facts["labels"])}
        seen: Counter[str] = Counter()

        def encode(block: Table) -> dict[str, Any]:
            labels, in_turn = list(block["label"]), []
            for label in labels:  # unless named, a person's first, third, fifth... images enrol
                in_turn.append(seen[label] % 2 == 0)
                seen[label] += 1
            return {
                "pixels": _fitted(block, normaliser.facts["shape"]),
                "label": np.array([label_of.get(label, -1) for label in labels], np.int32),
                "identity": np.array([stable_hash(label) for label in labels]),
                "enrols": block.columns.get("enrols", np.array(in_turn)),
            }

        return encode


def _check_unseen(examples: Table, train: np.ndarray, held_out: np.ndarray) -> None:
    if both := sorted(set(each(examples, train, "label")) & set(each(examples, held_out, "label"))):
        raise StageworkError(
            f"verification tests on people unseen in training, but '{both[0]}' is on both sides. "
            "Move that person's images, or set split.leaks to drop."
        )


def _fitted(block: Table, shape: list[int]) -> np.ndarray:
    """Scaled to fit the shape, with black where the proportions differ."""
    if (block["shape"] == shape).all():
        return block["pixels"].values.reshape(-1, *shape)
    fitted = []
    for pixels, own in zip(block["pixels"], block["shape"], strict=True):
        image = to_image(pixels.reshape(own)).convert("L" if shape[2] == 1 else "RGB")
        scale = min(shape[0] / own[0], shape[1] / own[1])
        image = image.resize(
            np.rint(own[1::-1] * scale).clip(1).astype(int).tolist(), Image.Resampling.BICUBIC
        )
        fitted.append(np.atleast_3d(np.asarray(ImageOps.pad(image, (shape[1], shape[0])))))
    return np.stack(fitted)
