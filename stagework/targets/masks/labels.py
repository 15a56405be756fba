"""Find the classes of the training masks, and turn predictions back into mask files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import write_csv
from stagework.inputs.input import Arrays, Columns, InputSet
from stagework.inputs.volume.boxes import cut, slide, volume
from stagework.inputs.volume.input import VolumeInput
from stagework.inputs.volume.scan_names import mask_name
from stagework.inputs.volume.scans import write_nifti
from stagework.store.columns import Table, each
from stagework.store.identity import OUTLINED, VOID
from stagework.store.labels import canonical_label, value_counts
from stagework.store.masks import VOID_CLASS
from stagework.targets.classes.labels import ClassLabels
from stagework.targets.labels import RunGraph
from stagework.targets.masks.segmenting import (
    Predict,
    mirrored,
    nearest,
    smoothly,
    window_of,
    with_largest_components,
)
from stagework.task import Calibration

_FOREGROUND_PLACES = 256  # kept for each scan, to centre patches on
_LEGEND = "mask_values.csv"


class MaskLabels(ClassLabels):
    noun = "a mask"
    per_position = True
    is_one_class = False
    extras = ()

    mask_values: list[int]  # each class's value in the files
    smooth_masks: bool = False  # whether a mask is interpolated back to the scan's grid
    regions: dict[str, list[int]] = {}  # the classes of each union that is measured by name

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        counts = np.zeros(256, np.int64)
        for mask in each(examples, train, "mask"):
            counts += value_counts(mask)
        values = [0, *(np.flatnonzero(counts[1:]) + 1).tolist()]
        if len(values) < 2:
            raise StageworkError(
                "the training masks are all background, so there is nothing to learn."
            )
        for row, mask in zip(held_out, each(examples, held_out, "mask"), strict=True):
            if unseen := sorted(set(np.flatnonzero(value_counts(mask)).tolist()) - set(values)):
                name = examples.meta.get("names", {}).get(str(unseen[0]))
                raise StageworkError(
                    f"the mask of {examples['id'][row]} has the value {unseen[0]}"
                    f"{f' ({name})' if name else ''}, "
                    f"and the training masks have only {values}."
                )
        names = [
            canonical_label(examples.meta.get("names", {}).get(str(value), str(value)))
            for value in values
        ]
        labels = names if len(set(names)) == len(names) else list(map(str, values))
        sizes = counts[values].tolist()
        regions = {
            canonical_label(name): [number for number, value in enumerate(values) if value in parts]
            for name, parts in examples.meta.get("regions", {}).items()
        }
        return cls(
            labels=labels,
            label_counts=sizes,
            mask_values=values,
            smooth_masks=True,
            regions=regions,
        )

    def has_truth(self, examples: Table) -> bool:
        return "mask" in examples

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Return `truth` on the scan's grid, for scoring, and `mask` resampled, for training."""
        classes = np.zeros(256, np.uint8)
        classes[self.mask_values] = np.arange(len(self.mask_values))
        columns: Columns = {"mask": [], "truth": [], "foreground": []}
        for row, shape in enumerate(inputs["shape"]):
            truth = classes[block["mask"][row].reshape(inputs["own_shape"][row])]
            resampled = nearest(truth, shape.tolist())
            places = np.flatnonzero(resampled)
            if VOID in block:
                void = nearest(block[VOID][row].reshape(truth.shape), shape.tolist())
                resampled = np.where(void, VOID_CLASS, resampled).astype(np.uint8)
            columns["mask"].append(resampled.ravel())
            columns["truth"].append(truth.ravel())
            columns["foreground"].append(places[:: max(1, len(places) // _FOREGROUND_PLACES)])
        if VOID in block:
            columns[VOID] = list(block[VOID])
        if OUTLINED in block:
            outlined = (np.isin(self.mask_values, [0, *values]) for values in block[OUTLINED])
            columns[OUTLINED] = np.array(list(outlined))
        return columns

    def file_values(self, classes: np.ndarray) -> np.ndarray:
        """Turn class numbers back into the values that the training masks had."""
        return np.array(self.mask_values, np.uint8)[classes]

    def no_answers(self) -> Columns:
        return {"output": []}

    def write_answers(self, predictions: Table, examples: Columns, output: Path) -> Columns:
        files = [output / mask_name(name) for name in examples["id"]]
        for row, path in enumerate(files):
            mask = predictions["mask"][row].reshape(examples["shape"][row][1:])
            write_nifti(path, self.file_values(mask), examples["affine"][row])
        legend = zip(self.mask_values, self.names, strict=True)
        write_csv(output / _LEGEND, ["value", "structure"], legend)
        return {"output": list(map(str, files))}

    def segment(
        self,
        predict: Predict,
        scans: Sequence[VolumeInput],
        voxels: np.ndarray,
        shape: Sequence[int],
        chosen: Calibration,
    ) -> np.ndarray:
        """Predict each voxel's class on the scan's own grid, with what validation has `chosen`."""
        classes = slide(
            mirrored(predict, chosen.get("mirror", ())), voxels, window_of(voxels.shape[1:], scans)
        )
        classes = (smoothly if self.smooth_masks else nearest)(classes, shape)
        return with_largest_components(classes, chosen.get("largest_component", ()))

    def graph_inputs(self, inputs: InputSet, table: Table, rows: np.ndarray) -> Arrays:
        """Cut a window at each scan's centre, of the size that suits the largest of them."""
        shapes = table["shape"][rows]
        size = np.array(window_of(shapes.max(0), [scan_input(inputs)]))
        starts = zip(rows, shapes // 2 - size // 2, strict=True)
        boxes = [cut(volume(table, "voxels", row), start, size) for row, start in starts]
        return {"voxels": np.stack(boxes).astype(np.float32)}

    def graph_predictions(
        self, run: RunGraph, inputs: InputSet, table: Table, rows: np.ndarray, chosen: Calibration
    ) -> Table:
        def predict(box: np.ndarray) -> np.ndarray:
            return run({"voxels": box[None].astype(np.float32)})["probabilities"][0]

        scans = ((volume(table, "voxels", row), table["own_shape"][row]) for row in rows)
        masks = (self.segment(predict, [scan_input(inputs)], *scan, chosen) for scan in scans)
        return Table({"mask": [mask.ravel() for mask in masks]})


def values_by_structure(facts: Mapping[str, Any]) -> dict[str, int]:
    """Return each structure's value in a saved model's masks, if it predicts masks."""
    return dict(zip(facts.get("labels", []), facts.get("mask_values", []), strict=False))


def scan_input(inputs: InputSet) -> VolumeInput:
    scan = inputs[""]
    assert isinstance(scan, VolumeInput), "only scans have masks"
    return scan


LABELS = MaskLabels
