"""A recording, as windows of frames and as the statistics of its spectrum."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.core.errors import Unreadable
from stagework.inputs.audio.files import FULL_SCALE, MOST_SECONDS, RATE, Recording, read_recording
from stagework.inputs.audio.spectra import (
    BANDS,
    FRAMES_A_SECOND,
    frames_of,
    in_windows,
    log_mel,
    statistics,
    usual_window,
)
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.sources.tables.numbers import is_missing
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table

_MOST_FITTED = 2000  # recordings that the statistics are standardised by
_TRAINED_SECONDS = 60  # of a longer recording, in each step


class AudioState(InputState):
    window: int  # frames
    # Here and not among the arrays, since an export needs them outside its graph.
    mean: list[float]
    deviation: list[float]


class AudioInput(Input[AudioState, Section]):
    state_type = AudioState
    options_type = Section

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        """Decode the files at these paths. A row without a recording gets a click."""
        blank = Recording(np.eye(1, RATE // 10, dtype=np.int16)[0], 1 / FULL_SCALE)
        recordings = [blank if is_missing(cell) else read_recording(Path(cell)) for cell in cells]
        if any(recording.is_cut for recording in recordings):
            raise Unreadable(f"the recording is longer than {MOST_SECONDS} seconds; divide it")
        return sound_columns(recordings)

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[AudioState, Arrays]:
        rows = train[:: -(-len(train) // _MOST_FITTED)]
        blocks = examples.select("samples", "peak").blocks(rows)
        values = np.array([row for _, block in blocks for row in _statistics(block)], np.float64)
        state = AudioState(
            window=usual_window(examples["samples"].lengths[train]),
            mean=values.mean(0).round(6).tolist(),
            deviation=values.std(0).clip(0.01).round(6).tolist(),
        )
        return state, {}

    def transform(self, block: Table) -> Columns:
        spectrum = (np.array(_statistics(block)) - self.state.mean) / self.state.deviation
        return {
            "frames": [frames_of(samples, self.state.encoder) for samples in block["samples"]],
            "spectrum": (spectrum / spectrum.shape[1] ** 0.5).astype(np.float32),
        }

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        recordings = [chunks.table["frames"][row] for row in rows]
        if rng:
            places = zip(recordings, rng.uniform("excerpt").tolist(), strict=True)
            recordings = [_excerpt(frames, place) for frames, place in places]
        arrays = in_windows(recordings, self.state.encoder.get("window", self.state.window))
        chunks.keep_budget()
        return arrays | self.collate_beside_embedding(chunks, rows)

    def collate_beside_embedding(self, chunks: HostChunks, rows: np.ndarray) -> Arrays:
        return {"spectrum": chunks.read("spectrum", rows)}

    def lengths(self, table: Table) -> np.ndarray | None:
        """Count windows, since an order by exact length would put one class in a batch."""
        counts = -(-table["frames"].lengths // self.state.window)
        return counts if counts.max() > 2 else None

    def traits(self, examples: Table) -> Arrays:
        return {"seconds": examples["samples"].lengths / RATE}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        window = self.state.window / FRAMES_A_SECOND
        lengths = np.array([0.8, 2.4, 0.02, 1, 0.5, 1.1, 0.3]) * window * RATE
        noises = (rng.integers(-FULL_SCALE, FULL_SCALE, int(n), np.int16) for n in lengths)
        return sound_columns([Recording(samples, 0.5) for samples in noises])


def sound_columns(recordings: Sequence[Recording]) -> Columns:
    return {
        "samples": [recording.samples for recording in recordings],
        "peak": np.array([recording.peak for recording in recordings], np.float32),
    }


def _statistics(block: Table) -> list[np.ndarray]:
    pairs = zip(block["samples"], block["peak"], strict=True)
    return [statistics(log_mel(samples, BANDS), peak) for samples, peak in pairs]


def _excerpt(frames: np.ndarray, place: float) -> np.ndarray:
    most = _TRAINED_SECONDS * FRAMES_A_SECOND
    return frames[int(place * max(len(frames) - most, 0)) :][:most]


INPUT = AudioInput
