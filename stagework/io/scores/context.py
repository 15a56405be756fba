"""What an arranger reads around each frame of a piano part: its notes' lengths and its texture."""

from typing import Any

import numpy as np
from scipy import ndimage

from stagework.io.scores.rolls import FRAMES_PER_QUARTER
from stagework.io.scores.score import END, PITCH, START, VELOCITY, on_grid
from stagework.store.piano_columns import PITCHES, SPAN_EDGES, SPANS, WINDOWS


def piano_context(notes: np.ndarray, count: int, frames: np.ndarray) -> dict[str, np.ndarray]:
    """The columns for these of the piece's `count` frames.

    `spans` has a byte for each pitch and then for each pitch class. Its halves tell for how long
    that has been sounding or silent, and for how long it will go on.
    """
    # A key is struck once. A reduction's doubled notes would tell how many instruments play.
    grid = on_grid(notes, FRAMES_PER_QUARTER)
    grid = grid[np.lexsort((-grid[:, VELOCITY], -grid[:, END]))]
    grid = grid[np.unique(grid[:, START] * PITCHES + grid[:, PITCH], return_index=True)[1]]
    sounds, struck = np.zeros((2, count, PITCHES), bool)
    for start, end, pitch in grid[:, [START, END, PITCH]].tolist():
        sounds[start:end, pitch] = struck[start, pitch] = True
    columns: list[Any] = [(sounds[:, pitch], struck[:, pitch]) for pitch in range(PITCHES)]
    columns += [(sounds[:, own::12].any(1), np.zeros(count, bool)) for own in range(12)]
    spans = np.stack([_spans(own, strikes, frames) for own, strikes in columns], 1)
    return {"spans": spans, "texture": _texture(grid, sounds)[frames].astype(np.float16)}


def _spans(sounds: np.ndarray, struck: np.ndarray, frames: np.ndarray) -> np.ndarray:
    far = SPAN_EDGES[-1] + len(sounds)
    turns = np.flatnonzero(np.diff(sounds, prepend=False, append=False) | np.append(struck, False))
    turns = np.concatenate([[-far], turns, [2 * far]])
    following = np.searchsorted(turns, frames, "right")
    since, until = (
        np.digitize(own, SPAN_EDGES) + SPANS // 2 * sounds[frames]
        for own in (frames - turns[following - 1], turns[following] - frames - 1)
    )
    return (since * SPANS + until).astype(np.uint8)


def _texture(grid: np.ndarray, sounds: np.ndarray) -> np.ndarray:
    count, sizes = len(sounds), [own * FRAMES_PER_QUARTER for own in WINDOWS]
    is_heard = sounds.any(1)
    top = np.where(is_heard, PITCHES - 1 - sounds[:, ::-1].argmax(1), 60)
    bottom = np.where(is_heard, sounds.argmax(1), 60)

    def mean(values: np.ndarray, weights: Any, size: int) -> np.ndarray:
        total, weight = (
            ndimage.uniform_filter1d(own.astype(float), size, mode="constant")
            for own in (values * weights, weights)
        )
        return np.asarray(total / (weight + 1e-6))

    heights = [mean((own - 60) / 12, is_heard, size) for own in (top, bottom) for size in sizes]
    strikes = np.bincount(grid[:, START], minlength=count)
    loudness, lengths = (
        np.bincount(grid[:, START], own, count) / strikes.clip(1)
        for own in (grid[:, VELOCITY], np.log2(grid[:, END] - grid[:, START]))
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
