"""Transpose the piano and the ensemble of each training example together."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stagework.music.orchestration.data_settings import HEIGHTS
from stagework.music.orchestration.rollout import EARLIER
from stagework.music.scores.score import PITCHES
from stagework.task import Batch


def _moved(values: Tensor, sources: Tensor) -> Tensor:
    """Gather each example's last axis. A source one past its end gives 0."""
    index = sources.view(len(sources), *[1] * (values.ndim - 2), -1).expand_as(values)
    return functional.pad(values, (0, 1)).gather(-1, index)


class Transposer:
    def __init__(self, units: np.ndarray, most: int, device: torch.device) -> None:
        """Find where each column comes from, for each shift of up to `most` semitones."""
        shifts, (instrument, pitch) = np.arange(-most, most + 1)[:, None], units.T
        unit_at = np.full((instrument.max() + 1, PITCHES + most), len(units))
        unit_at[instrument, pitch] = np.arange(len(units))
        pitches = np.arange(PITCHES) - shifts
        classes = PITCHES + (np.arange(12) - shifts) % 12
        self._most = most
        self._units, self._pitches, self._spans = (
            torch.tensor(sources, device=device)
            for sources in (
                unit_at[instrument, pitch - shifts],
                np.where((pitches < 0) | (pitches >= PITCHES), PITCHES, pitches),
                np.concatenate([pitches.clip(0, PITCHES - 1), classes], 1),
            )
        )

    def __call__(self, batch: Batch, shifts: Tensor) -> Batch:
        """Shift each example, unless a note would then leave its instrument's range."""
        notes = batch["target"] + batch["past"].sum(1)
        fits = _moved(notes, self._units[shifts + self._most]).sum(1) == notes.sum(1)
        shifts = shifts * fits
        sources = {"target": self._units, "past": self._units}
        sources |= {"piano": self._pitches, "spans": self._spans}
        moved = dict(batch)
        for name, values in batch.items():
            if (kind := name.removeprefix(EARLIER)) in sources:
                moved[name] = _moved(values, sources[kind][shifts + self._most])
            elif kind == "texture":
                moved[name] = values.clone()
                moved[name][..., :HEIGHTS] += shifts.view(-1, *[1] * (values.ndim - 1)) / 12
        return moved
