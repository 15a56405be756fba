"""Batches of patches, for masks and for classes."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.core.train_settings import AugmentSettings, ObjectiveSettings
from stagework.engine import augmentation
from stagework.engine.batches import Chunks, Draws
from stagework.engine.classifier import Classifier, Majority
from stagework.scoring.classes import auc
from stagework.scoring.measures import Measure
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.task import Batch, Objective
from stagework.tasks.volumes.encoding import USUAL_MOST_PATCH, nearest
from stagework.tasks.volumes.learning.models import Poolnet, Resnet, UNet
from stagework.tasks.volumes.learning.objectives import OVERLAPS, voxel_xent
from stagework.tasks.volumes.learning.windows import cut_boxes, slide, volume
from stagework.tasks.volumes.settings import Settings

_MARGIN = 1.25  # a patch is cut this much larger, so that turning it brings in real voxels
_WIDEST_WINDOW = 1.5  # patches; a scan that fits in one window is predicted in one pass


class ScanClassifier(Classifier[Settings]):
    """One label for a scan, which is seen whole."""

    score_batch_size = 8
    networks: dict[str, type[nn.Module]] = {"poolnet": Poolnet, "resnet": Resnet}
    usual_augment = AugmentSettings(reflect=[0, 1, 2], swap_axes=True)

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.augment = settings.train.augment.over(self.usual_augment)
        self.patch = self._whole_levels(np.array(settings.model.patch or self._usual_patch()))

    def _usual_patch(self) -> list[int]:
        return self.normaliser.facts["usual_shape"]

    def _whole_levels(self, size: np.ndarray) -> np.ndarray:
        """Rounded up, so that every level halves it evenly."""
        step = 2 ** (self.settings.model.levels - 1)
        return (np.ceil(size / step) * step).astype(int)

    def build(self, model: str) -> nn.Module:
        if model == "majority":
            return Majority(self.normaliser.facts["label_counts"])
        name = next(iter(self.networks)) if model == "auto" else model
        if name not in self.networks:
            suited = " or ".join(self.networks)
            raise StageworkError(f"model: {model} does not suit this data's labels. Use {suited}.")
        network = self.networks[name](self.normaliser, self.settings.model)
        return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def centres(self, table: Table, rows: np.ndarray, draws: Draws | None) -> np.ndarray:
        return table["shape"][rows] // 2

    def patches(
        self, chunks: Chunks, rows: np.ndarray, draws: Draws | None, columns: list[str]
    ) -> list[Tensor]:
        """One box of each column for each row, all under the same random map."""
        centres = self.centres(chunks.table, rows, draws)
        size = (
            self.patch + 2 * np.ceil(self.patch * (_MARGIN - 1) / 2).astype(int)
            if draws
            else self.patch
        )
        boxes = [cut_boxes(chunks, column, rows, centres - size // 2, size) for column in columns]
        if draws is None:
            return [box.float() for box in boxes]
        patch = self.patch.tolist()
        maps = augmentation.random_maps(self.augment, draws, patch)
        warp = augmentation.Warp(chunks, maps, size.tolist(), patch, "zeros")
        voxels = augmentation.vary_brightness(warp.blended(boxes[0]), self.augment, chunks, draws)
        return [voxels, *map(warp.nearest, boxes[1:])]

    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        return {
            "voxels": self.patches(chunks, rows, draws, ["voxels"])[0],
            **self.labelled(chunks, rows),
        }

    def objectives(self) -> dict[str, Objective]:
        return super().objectives() | OVERLAPS

    def measures(self) -> dict[str, Measure]:
        return {"auc": Measure(auc)} | super().measures()


class Segmenter(ScanClassifier):
    """A label for each voxel. Scans are scored whole, on their own grid."""

    networks = {"unet": UNet}
    usual_augment = AugmentSettings(scale=0.1, rotation=10, shear=0.05, shift=0.05, brightness=0.15)

    def _usual_patch(self) -> list[int]:
        return [min(max(side // 8 * 8, 8), USUAL_MOST_PATCH) for side in super()._usual_patch()]

    def chances(self, table: Table) -> None:
        """For masks, `foreground_share` does the balancing."""

    def centres(self, table: Table, rows: np.ndarray, draws: Draws | None) -> np.ndarray:
        shapes = table["shape"][rows]
        if draws is None:
            return shapes // 2
        centres = (draws.uniform("centre", 3) * shapes).astype(int)
        for index, (chance, which) in enumerate(draws.uniform("foreground", 2).tolist()):
            places = table["foreground"][rows[index]]
            if len(places) and chance < self.settings.train.foreground_share:
                centres[index] = np.unravel_index(places[int(which * len(places))], shapes[index])
        # As far inside the scan as there is room for.
        return centres.clip(
            np.minimum(self.patch // 2, shapes // 2),
            np.maximum(shapes - self.patch // 2, shapes // 2),
        )

    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        voxels, mask = self.patches(chunks, rows, draws, ["voxels", "mask"])
        weights = (
            {} if self.class_weights is None else {"class_weights": chunks.send(self.class_weights)}
        )
        return {"voxels": voxels, "label": mask[:, 0].long(), **weights}

    def objectives(self) -> dict[str, Objective]:
        return {
            "xent": Objective(partial(voxel_xent, smoothing=self.settings.train.label_smoothing)),
            **OVERLAPS,
        }

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        return self.settings.train.objectives or dict.fromkeys(
            ["xent", "dice"], ObjectiveSettings()
        )

    def score(self, model: nn.Module, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {}

    @torch.no_grad()
    def segment(self, model: nn.Module, chunks: Chunks, row: int) -> np.ndarray:
        """The class of each voxel, on the scan's own grid."""

        def predict(box: np.ndarray) -> Tensor:
            chunks.keep_budget()
            voxels = chunks.send(box[None]).float()
            # Only the baseline looks at `label`, for its shape.
            return model({"voxels": voxels, "label": voxels[:, 0]})[0].softmax(0)

        shape = chunks.table["shape"][row]
        window = np.where(
            shape <= _WIDEST_WINDOW * self.patch,
            self._whole_levels(np.maximum(shape, self.patch)),
            self.patch,
        )
        return nearest(
            slide(predict, volume(chunks.table, "voxels", row), window.tolist()),
            chunks.table["own_shape"][row],
        )

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {
            "dice": np.array(
                [
                    dice(
                        self.segment(model, chunks, row).ravel(),
                        chunks.table["truth"][row],
                        len(self.labels),
                    )
                    for row in rows
                ]
            )
        }

    def measures(self) -> dict[str, Measure]:
        def of_classes(chosen: slice) -> Measure:
            def compute(results: Table) -> float:
                means = [
                    np.nanmean(column)
                    for column in results["dice"].T[chosen]
                    if not np.isnan(column).all()
                ]
                return float(np.mean(means)) if means else np.nan

            return Measure(compute, needs="scans")

        each = {
            f"dice.{label}": of_classes(slice(index, index + 1))
            for index, label in enumerate(self.labels[1:])
        }
        return {"dice": of_classes(slice(None)), **each}

    def merit(self, results: Table) -> np.ndarray:
        return np.nan_to_num(results["dice"], nan=1).mean(1)


def dice(predicted: np.ndarray, true: np.ndarray, classes: int) -> list[float]:
    """For each class but the background. It is NaN for one that is neither there nor predicted."""
    scores = []
    for label in range(1, classes):
        ours, theirs = predicted == label, true == label
        both = np.count_nonzero(ours) + np.count_nonzero(theirs)
        scores.append(2 * np.count_nonzero(ours & theirs) / both if both else np.nan)
    return scores


def Learner(settings: Settings, normaliser: Normaliser) -> ScanClassifier:
    """The data decides which."""
    return (Segmenter if "mask_values" in normaliser.facts else ScanClassifier)(
        settings, normaliser
    )
