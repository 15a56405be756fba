"""Turn pieces into rows of binary frames, and fit the piano's normaliser."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from stagework import task
from stagework.core.errors import StageworkError, listing
from stagework.music.orchestration.data_settings import (
    SPAN_EDGES,
    SPANS,
    WINDOWS,
    DataSections,
    Normalise,
)
from stagework.music.orchestration.state import OrchestrationState
from stagework.music.scores.score import (
    END,
    FRAMES_PER_QUARTER,
    PITCH,
    PITCHES,
    START,
    VELOCITY,
    changes,
    frame_count,
    on_grid,
    piano_roll,
    with_dynamics,
)
from stagework.store.columns import Table
from stagework.store.identity import DYNAMICS
from stagework.store.normaliser import Normaliser

_LEAST_DEVIATION = 0.1  # or a pitch that hardly ever sounds would swamp the rest
_USUAL_CHORDS = 0.98  # the quantile of an instrument's chord sizes that sets its voices
_INSTRUMENT = VELOCITY  # the column of an ensemble's notes


def piano_context(notes: np.ndarray, count: int, frames: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the `spans` and `texture` columns for some of a piece's `count` frames.

    `spans` has a byte for each pitch and then for each pitch class. Its two halves say how long
    that pitch has been sounding or silent, and how long it will stay so.
    """
    # A key is struck once. A reduction's doubled notes would tell how many instruments play.
    grid = on_grid(notes, FRAMES_PER_QUARTER)
    grid = grid[np.lexsort((-grid[:, VELOCITY], -grid[:, END]))]
    grid = grid[np.unique(grid[:, START] * PITCHES + grid[:, PITCH], return_index=True)[1]]
    sounds, struck = np.zeros((2, count, PITCHES), bool)
    for start, end, pitch in grid[:, [START, END, PITCH]].tolist():
        sounds[start:end, pitch] = struck[start, pitch] = True
    columns: list[Any] = [(sounds[:, pitch], struck[:, pitch]) for pitch in range(PITCHES)]
    columns += [(sounds[:, note::12].any(1), np.zeros(count, bool)) for note in range(12)]
    spans = np.stack([_spans(held, strikes, frames) for held, strikes in columns], 1)
    return {"spans": spans, "texture": _texture(grid, sounds)[frames].astype(np.float16)}


def _spans(sounds: np.ndarray, struck: np.ndarray, frames: np.ndarray) -> np.ndarray:
    far = SPAN_EDGES[-1] + len(sounds)
    turns = np.flatnonzero(np.diff(sounds, prepend=False, append=False) | np.append(struck, False))
    turns = np.concatenate([[-far], turns, [2 * far]])
    following = np.searchsorted(turns, frames, "right")
    since, until = (
        np.digitize(length, SPAN_EDGES) + SPANS // 2 * sounds[frames]
        for length in (frames - turns[following - 1], turns[following] - frames - 1)
    )
    return (since * SPANS + until).astype(np.uint8)


def _texture(grid: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    count = len(sounds)
    sizes = [quarters * FRAMES_PER_QUARTER for quarters in WINDOWS]
    is_heard = sounds.any(1)
    top = np.where(is_heard, PITCHES - 1 - sounds[:, ::-1].argmax(1), 60)
    bottom = np.where(is_heard, sounds.argmax(1), 60)

    def mean(values: np.ndarray, weights: Any, size: int) -> np.ndarray:
        total, weight = (
            ndimage.uniform_filter1d(series.astype(float), size, mode="constant")
            for series in (values * weights, weights)
        )
        return np.asarray(total / (weight + 1e-6))

    heights = [mean((line - 60) / 12, is_heard, size) for line in (top, bottom) for size in sizes]
    strikes = np.bincount(grid[:, START], minlength=count)
    loudness, lengths = (
        np.bincount(grid[:, START], values, count) / strikes.clip(1)
        for values in (grid[:, VELOCITY], np.log2(grid[:, END] - grid[:, START]))
    )
    everywhere = np.ones(count)
    means = [
        mean(values, weights, size)
        for values, weights in (
            ((loudness - 80) / 20, strikes),
            (lengths - 2, strikes),
            (sounds.sum(1) / 2 - 2, is_heard),
            (strikes / 2 - 1, strikes > 0),
            (4.0 * (strikes > 0) - 1, everywhere),
        )
        for size in (1, *sizes, 2 * count)
    ]
    time = np.arange(count)
    places = [time % FRAMES_PER_QUARTER == 0, time / count, np.exp(-time / sizes[2])]
    return np.stack([*heights, *means, *places, places[-1][::-1]], 1)


class Preprocessor(task.Preprocessor[DataSections]):
    _outside = 0

    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        known = examples.meta["instruments"]
        played = np.zeros((len(known), PITCHES), bool)
        count, total, products = 0, np.zeros(PITCHES), np.zeros((PITCHES, PITCHES))
        thickness, voices = np.zeros(PITCHES + 1), np.zeros((len(known), PITCHES + 1))
        for row in train:
            piano, ensemble = _rolls(examples, row, len(known))
            examples.release()
            events = changes(piano) | changes(ensemble)
            frames = piano[events].astype(np.float64)
            count += len(frames)
            total += frames.sum(0)
            products += frames.T @ frames
            played |= ensemble.any(0)
            np.add.at(voices, (np.arange(len(known)), ensemble[events].sum(2)), 1)
            pitch_counts = (piano | ensemble.any(1))[events].sum(1)
            thickness += np.bincount(pitch_counts, minlength=PITCHES + 1)

        instruments: list[dict[str, Any]] = []
        units = []
        for index in sorted(np.flatnonzero(played.any(1)), key=lambda index: known[index]["place"]):
            pitches = np.flatnonzero(played[index])
            units += [(len(instruments), pitch) for pitch in range(pitches[0], pitches[-1] + 1)]
            chords = voices[index, 1:].cumsum()
            usual = {"voices": 1 + int(np.searchsorted(chords, _USUAL_CHORDS * chords[-1]))}
            instruments.append({key: known[index][key] for key in ("name", "program")} | usual)
        mean = total / count
        covariance = products / count - np.outer(mean, mean)
        shift, matrix = _piano_map(mean, covariance, self.settings.normalise)
        most_pitches = max(int(np.searchsorted(thickness.cumsum(), 0.998 * count)), 1)
        arrays = {"shift": shift.astype(np.float32), "matrix": matrix.astype(np.float32)}
        facts = {"instruments": instruments, "most_pitches": most_pitches}
        return Normaliser(facts, {"units": np.array(units), **arrays})

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        fitted, level = OrchestrationState.of(normaliser), self.settings.chunk.level
        instrument, pitch = fitted.units.T

        def transform_piece(block: Table, row: int) -> dict[str, np.ndarray]:
            names = instrument_names(block)
            names += [name for name in fitted.names if name not in names]  # silent in new pieces
            source = np.array([names.index(name) for name in fitted.names])
            piano, ensemble = _rolls(block, row, len(names))
            kept = changes(piano) | changes(ensemble) | (level == "frame")
            target = ensemble[kept][:, source[instrument], pitch]
            sounding = ensemble[kept].sum((1, 2))
            self._outside += int(sounding.sum() - target.sum())
            notes, frames = played_piano(block, row), block["frames"][row][kept, 0]
            return {
                **piano_rows(piano, kept, level),
                **piano_context(notes, frame_count(notes, block["ensemble"][row]), frames),
                "ensemble": np.packbits(target, 1),
                "sounding": sounding.astype(np.int16),  # also counts notes that have no unit
                "playing": np.tile(ensemble[:, source].any((0, 2)), (len(target), 1)),
                "example": np.full(len(target), row),
            }

        def transform(block: Table) -> dict[str, np.ndarray]:
            pieces = [transform_piece(block, row) for row in range(len(block))]
            return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

        return transform

    def check_new(self, examples: Table, normaliser: Normaliser) -> None:
        given, trained = instrument_names(examples), OrchestrationState.of(normaliser).names
        if not set(given) & set(trained):
            raise StageworkError(
                f"the model arranges for {listing(trained)}, and these scores are for "
                f"{listing(given)}. To rename their tracks, use -S instruments=..."
            )

    def notes(self) -> list[str]:
        outside, self._outside = self._outside, 0
        note = f"{outside:,} notes outside the training split's ranges count as missed"
        return [note] if outside else []


def instrument_names(examples: Table) -> list[str]:
    return [instrument["name"] for instrument in examples.meta["instruments"]]


def played_piano(examples: Table, row: int) -> np.ndarray:
    marks = examples[DYNAMICS][row] if DYNAMICS in examples else ()
    return with_dynamics(examples["piano"][row], marks)


def piano_rows(piano: np.ndarray, kept: np.ndarray, level: str) -> dict[str, np.ndarray]:
    """Give the columns that depend on the piano alone, for the kept frames."""
    return {
        "piano": np.packbits(piano[kept], 1),
        "position": np.arange(kept.sum(), dtype=np.int32),
        "duration": np.diff(np.flatnonzero(kept), append=len(piano)).astype(np.float32),
        # Marks the rows that exist at prediction time, when only the piano part is known.
        "cue": changes(piano)[kept] | (level == "frame"),
    }


def _rolls(examples: Table, row: int, instruments: int) -> tuple[np.ndarray, np.ndarray]:
    """Make the aligned piano rolls: (frames, pitches) and (frames, instruments, pitches)."""
    piano, notes, frames = (examples[name][row] for name in ("piano", "ensemble", "frames"))
    count = frame_count(piano, notes)
    ensemble = np.zeros((len(frames), instruments, PITCHES), bool)
    for index in np.unique(notes[:, _INSTRUMENT]).astype(int):
        ensemble[:, index] = piano_roll(notes[notes[:, _INSTRUMENT] == index], count)[frames[:, 1]]
    return piano_roll(piano, count)[frames[:, 0]], ensemble


def _piano_map(
    mean: np.ndarray, covariance: np.ndarray, settings: Normalise
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `shift` and `matrix`, where the normalised frame is (frame - shift) @ matrix."""
    if settings.method == "none":
        return np.zeros(PITCHES), np.eye(PITCHES)
    if settings.method == "standardise":
        deviation = np.sqrt(covariance.diagonal().clip(0))
        return mean, np.diag(1 / np.maximum(deviation, _LEAST_DEVIATION))
    axes = np.linalg.eigh(covariance).eigenvectors[:, ::-1][:, : settings.components]
    return mean, axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])
