"""Cut sound into frames of 10 ms, compute their log-mel spectra, and group them into windows."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework.inputs.audio.files import FULL_SCALE, RATE

HOP, BANDS = 160, 80
FRAMES_A_SECOND = RATE // HOP
_SPAN = 400  # samples in a frame's transform
_BLOCK_FRAMES = 4096
_RANGE = 8  # powers of ten below the loudest value that are kept, as in Whisper
_SHORTEST_WINDOW, _LONGEST_WINDOW = 1, 10  # seconds


@cache
def _mel_filters(bands: int) -> np.ndarray:
    """Return triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / growth, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * growth))
    frequencies = np.fft.rfftfreq(_SPAN, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    triangles = [np.interp(frequencies, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners]
    return np.array(triangles, np.float32).T


def log_mel(samples: np.ndarray, bands: int = BANDS) -> np.ndarray:
    """Return Whisper's features of 16-bit samples, shaped (frames, bands)."""
    scaled = np.pad(samples, (0, max(_SPAN - len(samples), 0))) / np.float32(FULL_SCALE)
    frames = sliding_window_view(np.pad(scaled, _SPAN // 2, "reflect"), _SPAN)[::HOP][:-1]
    taper = np.hanning(_SPAN + 1)[:-1].astype(np.float32)
    blocks = np.array_split(frames, -(-len(frames) // _BLOCK_FRAMES))
    # Not a matrix product, whose rounding would depend on the number of threads.
    powers = [
        np.einsum("tf,fb->tb", np.abs(np.fft.rfft(block * taper)) ** 2, _mel_filters(bands))
        for block in blocks
    ]
    levels = np.log10(np.concatenate(powers).clip(1e-10))
    return np.asarray(levels.clip(levels.max() - _RANGE) / 4 + 1, np.float32)


def statistics(spectra: np.ndarray, peak: float) -> np.ndarray:
    """Sum up each band's level and change over time. Last come the true level and the length."""
    change = np.abs(np.diff(spectra, axis=0)).mean(0)
    whole = np.log([peak, len(spectra)])
    parts = spectra.mean(0), spectra.std(0), spectra.max(0), change, whole
    return np.concatenate(parts, dtype=np.float32)


def frames_of(samples: np.ndarray, encoder: Mapping[str, Any]) -> np.ndarray:
    """Return what a network reads: spectra, or for an encoder of waveforms each frame's samples."""
    if bands := encoder.get("bands", BANDS):
        return log_mel(samples, bands).astype(np.float16)
    standardised = (samples - samples.mean()) / samples.std()
    return np.pad(standardised, (0, -len(samples) % HOP)).reshape(-1, HOP).astype(np.float16)


def usual_window(sample_counts: np.ndarray) -> int:
    """Choose a window of whole seconds that holds most recordings. Return its frames."""
    seconds = np.ceil(np.quantile(sample_counts, 0.9) / RATE - 0.05)
    return int(np.clip(seconds, _SHORTEST_WINDOW, _LONGEST_WINDOW)) * FRAMES_A_SECOND


def in_windows(recordings: list[np.ndarray], size: int) -> dict[str, np.ndarray]:
    """Cut each recording's frames into the fewest equal parts that fit, and pad with silence.

    `real` marks each window's own frames, and `windows` has each window's share in each recording.
    """
    counts = [-(-len(frames) // size) for frames in recordings]
    width = recordings[0].shape[1]
    padded, real = np.zeros((sum(counts), size, width), np.float32), np.zeros((sum(counts), size))
    place = 0
    for frames, count in zip(recordings, counts, strict=True):
        silence = 0 if width == HOP else frames.max() - _RANGE / 4
        for part in np.array_split(frames, count):
            padded[place], real[place, : len(part)] = silence, 1
            padded[place, : len(part)] = part
            place += 1
    shares = np.diag(1 / np.array(counts)).repeat(counts, 1)
    return {"frames": padded, "real": real.astype(np.float32), "windows": shares.astype(np.float32)}
