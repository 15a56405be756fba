"""Decode sound files to one channel at 16 kHz."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stagework.core.errors import Unreadable

RATE = 16_000
ENDINGS = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au")
UNSUPPORTED = (".m4a", ".aac", ".wma", ".webm", ".amr", ".3gp")
MOST_SECONDS = 600
FULL_SCALE = 32767
_BLOCK_FRAMES = 1 << 18
_SILENCE = 1e-4  # of full scale: three steps of a 16-bit file, as dither has


class Recording(NamedTuple):
    samples: np.ndarray  # scaled to fill 16 bits, so that a quiet recording loses nothing
    peak: float  # the level that was scaled to `FULL_SCALE`
    is_cut: bool = False


def read_recording(path: Path, most_seconds: float = MOST_SECONDS) -> Recording:
    import soundfile

    if (ending := path.suffix.lower()) in UNSUPPORTED:
        raise Unreadable(f"the format {ending} is not supported; convert it to WAV or FLAC")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            most, parts = round(most_seconds * file.samplerate), list[np.ndarray]()
            while (count := sum(len(part) for part in parts)) <= most and len(
                block := file.read(_BLOCK_FRAMES, "float32", always_2d=True)
            ):
                parts.append(one_channel(block))
            rate = file.samplerate
    except soundfile.SoundFileError:
        cause = "it is damaged, or is not WAV, FLAC, Ogg or MP3"
        raise Unreadable(cause if path.stat().st_size else "it is empty") from None
    samples = np.concatenate([np.zeros(0, np.float32), *parts])[:most]
    return as_recording(samples, rate)._replace(is_cut=count > most)


def one_channel(channels: np.ndarray) -> np.ndarray:
    """Average the channels. Where they cancel out, as with swapped wires, take the loudest."""
    mean, powers = channels.mean(1), np.square(channels).sum(0)
    cancels = np.square(mean).sum() < powers.max() / (4 * len(powers) ** 2)
    return channels[:, powers.argmax()] if cancels else mean


def as_recording(samples: np.ndarray, rate: float) -> Recording:
    import soxr

    if not np.isfinite(samples).all():
        raise Unreadable("it is damaged: some samples are not numbers")
    if not len(samples) or np.ptp(samples) < 2 * _SILENCE:
        raise Unreadable("it is silent" if len(samples) else "it holds no sound")
    samples = np.ascontiguousarray(samples - samples.mean(), np.float32)
    samples = samples if rate == RATE else soxr.resample(samples, rate, RATE)
    if not (peak := float(np.abs(samples).max(initial=0))):
        raise Unreadable("it holds no sound")
    return Recording(np.rint(samples * (FULL_SCALE / peak)).astype(np.int16), peak)


def write_recording(path: Path, samples: np.ndarray, rate: int = RATE) -> None:
    import soundfile

    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
