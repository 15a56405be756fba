"""Choose on the validation split whether to mirror scans, and to keep only largest components."""

from collections.abc import Callable, Sequence

import numpy as np

from stagework.core.errors import listing
from stagework.core.log import figure
from stagework.targets.masks.measures import dice, mean_of_structures
from stagework.targets.masks.segmenting import with_largest_components
from stagework.task import Calibration

_LEAST_GAIN = 1e-4  # of Dice. Less than this is a few stray voxels


def dice_of_choices(
    segment: Callable[[Calibration], np.ndarray], truth: np.ndarray, classes: int, axes: list[int]
) -> np.ndarray:
    """Return Dice shaped (2, 2, structures): plain or mirrored, by all parts or the largest.

    `segment` gives the scan's mask under such a choice. `axes` are those that may be mirrored.
    """
    scores = []
    for mirror in ([], axes):
        mask = segment({"mirror": mirror})
        both = (mask, with_largest_components(mask, range(1, classes)))
        scores.append([dice(variant.ravel(), truth, classes) for variant in both])
    return np.array(scores)


def choose_postprocessing(scores: np.ndarray, axes: list[int]) -> Calibration:
    """Choose the best options. `scores` has each scan's `dice_of_choices`."""
    plain, mirrored = np.moveaxis(scores, 0, 2)
    dices = [mean_of_structures(choice[0]) for choice in (plain, mirrored)]
    mirrors = dices[1] > dices[0] + _LEAST_GAIN
    whole, largest = map(np.array, mirrored if mirrors else plain)
    gains = np.array([mean_of_structures(gain[:, None]) for gain in (largest - whole).T])
    helps = gains > _LEAST_GAIN
    dices.append(mean_of_structures(np.where(helps, largest, whole)))
    return {
        "mirror": axes if mirrors else [],
        "largest_component": (np.flatnonzero(helps) + 1).tolist(),
        "validation_dice": {
            name: round(value, 6)
            for name, value in zip(("plain", "mirrored", "chosen"), dices, strict=True)
            if np.isfinite(value)
        },
    }


def describe_postprocessing(chosen: Calibration, labels: Sequence[str]) -> list[str]:
    if len(dices := chosen.get("validation_dice", {})) < 3:
        return []
    plain, mirrored, final = (figure(dices[name]) for name in ("plain", "mirrored", "chosen"))
    kept = listing(f"'{labels[number]}'" for number in chosen["largest_component"])
    return [
        f"Validation Dice is {plain}, and {mirrored} if each scan is also predicted mirrored, so "
        f"that is {'' if chosen['mirror'] else 'not '}done. "
        + (
            f"Only the largest part of {kept} is kept, which gives {final}."
            if kept
            else "No structure gains from keeping only its largest part."
        )
    ]
