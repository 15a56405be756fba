"""One size for all images, and their channel statistics."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stagework import task
from stagework.inputs.image.files import to_image
from stagework.inputs.image.resizing import encoder_pixels
from stagework.pretrained.embeddings import fit_embeddings, prepared_encoder
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.normaliser import Normaliser
from stagework.supervised.images.data_settings import DataSections
from stagework.targets.identities.labels import fit_identities, identity_columns
from stagework.targets.labels import fit_labels, label_columns

_USUAL_MOST_SIZE = 64


class Preprocessor(task.Preprocessor[DataSections]):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        verifies = examples.meta["goal"] == "verification"
        facts = (fit_identities if verifies else fit_labels)(examples, train, held_out)
        facts |= {
            key: examples.meta[key] for key in ("goal", "pixel_range") if key in examples.meta
        }
        if encoder := prepared_encoder():
            facts["shape"] = [*encoder["preprocessing"]["shape"], 3]
            return fit_embeddings(facts, encoder, train)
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
            {**facts, "shape": shape},
            {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)},
        )

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        seen: Counter[str] = Counter()
        encoder = normaliser.facts.get("encoder")
        return lambda block: {
            "pixels": (
                encoder_pixels(block, encoder["preprocessing"])
                if encoder
                else _fitted(block, normaliser.facts["shape"])
            ),
            **label_columns(block, normaliser.facts),
            # The pair objectives need them for classes too.
            **(identity_columns(block, seen) if label_kind(normaliser.facts) == "class" else {}),
        }


def _fitted(block: Table, shape: list[int]) -> np.ndarray:
    """Scale the images to fit the shape, and pad with black where the proportions differ."""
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
