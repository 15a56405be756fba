"""Describe a pretrained encoder of sound, and embed recordings with it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagework.core.errors import StageworkError
from stagework.devices.thread_pool import map_on_threads
from stagework.inputs.audio.encoder import AudioEncoder
from stagework.inputs.audio.files import RATE
from stagework.inputs.audio.spectra import (
    FRAMES_A_SECOND,
    HOP,
    frames_of,
    in_windows,
    usual_window,
)
from stagework.pretrained.cache import Embeddings
from stagework.pretrained.description import optional_json
from stagework.pretrained.embedders import Embedder, Progress
from stagework.store.columns import Table

_BATCH_FRAMES = (1600, 64_000)  # on a CPU, whose caches a larger batch overflows, and elsewhere


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    config = optional_json(source / "preprocessor_config.json")
    bands = network.config.num_mel_bins if network.config.model_type == "whisper" else 0
    if config.get("sampling_rate") != RATE or not (bands or config.get("do_normalize")):
        raise StageworkError(
            f"encoder: the preprocessor_config.json of {name} does not ask for Whisper's spectra "
            "or for normalised samples at 16 kHz, which are what stagework gives. Choose another."
        )
    window = usual_window(lengths := examples["samples"].lengths)
    is_long = bool(lengths.mean() > 1.5 * window * HOP)
    return {"bands": bands, "window": window, "is_long": is_long, "pairs": None}


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    """Return the smallest batch that the encoder takes, and its number of windows."""
    frames = frames_of(np.arange(RATE, dtype=np.int16), description)
    arrays = in_windows([frames], description["window"])
    return {name: torch.from_numpy(array) for name, array in arrays.items()}, 1


class AudioEmbedder(Embedder):
    columns = ("samples",)

    encoder: AudioEncoder

    def rough_units(self, examples: Table) -> np.ndarray:
        return np.ceil(examples["samples"].lengths / (HOP * self.description["window"]))

    def embed(self, block: Table, progress: Progress) -> Embeddings:
        size = self.description["window"]
        cut = list(
            map_on_threads(
                lambda samples: in_windows([frames_of(samples, self.description)], size),
                block["samples"],
                torch.get_num_threads(),
            )
        )
        frames, real = (np.concatenate([own[name] for own in cut]) for name in ("frames", "real"))
        counts = [len(own["real"]) for own in cut]

        group = np.arange(len(frames)), max(_BATCH_FRAMES[self.is_accelerated] // size, 1)
        windows = self.in_batches(
            lambda rows: {"frames": frames[rows], "real": real[rows]},
            lambda batch: self.encoder.embed_windows(**batch),
            [group],
            progress,
        ).split(counts)
        pooled = [self.encoder.pooled(own, torch.ones(1, len(own)) / len(own)) for own in windows]
        return {"embedding": torch.cat(pooled).numpy(), "units": np.array(counts)}

    def first_notes(self, examples: Table) -> list[str]:
        seconds = self.description["window"] // FRAMES_A_SECOND
        is_cut = self.rough_units(examples).max() > 1
        return [f"Longer recordings are read in windows of {seconds} s."] if is_cut else []


EMBEDDER = AudioEmbedder
