"""Measure how a predicted mask agrees with the true one: by overlap, by surface and by volume."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage, spatial

from stagework.evaluation.measures import MOST_CLASSES_LISTED, Measure
from stagework.store.columns import Table
from stagework.store.identity import OUTLINED, VOID

TOLERANCES = (1, 2, 3, 5)  # of surface Dice, in millimetres
_USUAL_TOLERANCE = 2
SURFACE_DICE = [f"surface_dice_{tolerance}mm" for tolerance in TOLERANCES]


def dice(predicted: np.ndarray, true: np.ndarray, classes: int) -> list[float]:
    """Return Dice for each class but the background, or NaN where both masks lack the class."""
    scores = []
    for label in range(1, classes):
        ours, theirs = predicted == label, true == label
        both = np.count_nonzero(ours) + np.count_nonzero(theirs)
        scores.append(2 * np.count_nonzero(ours & theirs) / both if both else np.nan)
    return scores


def region_dice(
    predicted: np.ndarray, true: np.ndarray, regions: Iterable[list[int]]
) -> list[float]:
    return [dice(np.isin(predicted, parts), np.isin(true, parts), 2)[0] for parts in regions]


def without_void(predicted: np.ndarray, chunks: Table, row: int) -> np.ndarray:
    """Clear the voxels that nobody annotated, which the true mask has as background."""
    if VOID not in chunks:
        return predicted
    return np.where(chunks[VOID][row].reshape(predicted.shape), 0, predicted)


def where_outlined(scores: Sequence[float] | np.ndarray, chunks: Table, row: int) -> np.ndarray:
    """Return the structures' scores, with NaN for each that the scan has no mask file of."""
    return np.where(chunks[OUTLINED][row, 1:] if OUTLINED in chunks else True, scores, np.nan)


def surface_scores(
    predicted: np.ndarray, true: np.ndarray, classes: int, spacing: np.ndarray
) -> dict[str, list[float]]:
    """Return one scan's columns, with a value for each class but the background."""
    rows, diagonal = [], float(np.linalg.norm(true.shape * spacing))
    boxes = zip(
        *(ndimage.find_objects(mask, classes - 1) for mask in (predicted, true)), strict=True
    )
    for label, (our_box, their_box) in enumerate(boxes, 1):
        ours, our_size = _surface(predicted, label, our_box, spacing)
        theirs, their_size = _surface(true, label, their_box, spacing)
        if our_box and their_box:
            apart = [spatial.KDTree(a).query(b)[0] for a, b in ((ours, theirs), (theirs, ours))]
            # A step of exactly the tolerance is within it, however the spacing was rounded.
            near = [np.mean(np.concatenate(apart) <= tolerance + 1e-4) for tolerance in TOLERANCES]
            scores = [max(np.percentile(distances, 95) for distances in apart), *near]
        elif our_box or their_box:
            scores = [diagonal, *[0] * len(TOLERANCES)]
        else:
            scores = [np.nan] * (1 + len(TOLERANCES))
        rows.append([*scores, their_size, our_size])
    names = ["hd95", *SURFACE_DICE, "true_ml", "predicted_ml"]
    return dict(zip(names, np.array(rows, float).T.tolist(), strict=True))


def _surface(
    mask: np.ndarray, label: int, box: tuple[slice, ...] | None, spacing: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the positions of the structure's surface voxels, and its volume in millilitres."""
    if box is None:
        return np.zeros((0, 3)), 0.0
    inside = mask[box] == label
    places = np.argwhere(inside & ~ndimage.binary_erosion(inside)) + [span.start for span in box]
    # From 1: where denormals are flushed, SciPy's tree cannot split at 0 and overflows the stack.
    return (places + 1) * spacing, np.count_nonzero(inside) * spacing.prod() / 1000


def mean_of_structures(scores: np.ndarray) -> float:
    """Average over the scans, and then over the structures. NaN is left out."""
    means = [np.nanmean(column) for column in scores.T if not np.isnan(column).all()]
    return float(np.mean(means)) if means else np.nan


def _volume_errors(results: Table) -> np.ndarray:
    errors = np.abs(results["predicted_ml"] - results["true_ml"])
    return np.where(np.isnan(results["dice"]), np.nan, errors)


def _family(
    name: str,
    scores: Callable[[Table], np.ndarray],
    labels: Sequence[str],
    usual: Measure,
    are_minor: bool = True,
) -> dict[str, Measure]:
    """Return a measure over all structures, and one for each."""

    def over(classes: slice) -> Measure:
        return replace(
            usual, compute=lambda results: mean_of_structures(scores(results)[:, classes])
        )

    return {name: over(slice(None))} | {
        f"{name}.{label}": replace(over(slice(n, n + 1)), is_of_class=True, is_minor=are_minor)
        for n, label in enumerate(labels)
    }


def overlap_measures(structures: Sequence[str], regions: Sequence[str]) -> dict[str, Measure]:
    usual = Measure(len, needs="scans", is_share=True)
    are_many = len(structures) > MOST_CLASSES_LISTED
    of_regions = _family("dice", lambda results: results["region_dice"], regions, usual, False)
    del of_regions["dice"]
    return (
        _family("dice", lambda results: results["dice"], structures, usual, are_many) | of_regions
    )


def surface_measures(structures: Sequence[str]) -> dict[str, Measure]:
    def column(name: str) -> Callable[[Table], np.ndarray]:
        return lambda results: results[name]

    distance = Measure(len, maximise=False, needs="surfaces", columns=("hd95",))
    measures = _family("hd95", column("hd95"), structures, distance)
    for name, tolerance in zip(SURFACE_DICE, TOLERANCES, strict=True):
        is_usual = tolerance == _USUAL_TOLERANCE
        share = replace(distance, maximise=True, is_share=True, is_minor=not is_usual)
        measures |= _family(name, column(name), structures if is_usual else (), share)
    return measures | _family("volume_error", _volume_errors, structures, distance)
