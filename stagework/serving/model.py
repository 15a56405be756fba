"""Use a trained model on new inputs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from stagework.devices.memory import memory_advice
from stagework.devices.precision import without_tf32
from stagework.devices.setup import choose_device
from stagework.serving.answering import predicted_blocks
from stagework.serving.ensemble import member_folders
from stagework.serving.networks import Member, make_predictor, open_network
from stagework.store.labels import spelt_labels

_MEMORY_ADVICE = "Give it smaller inputs, free the device, or set STAGEWORK_DEVICE=cpu."


class Model:
    """A trained model. `stagework.load` opens one."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._device = choose_device()
        folders = member_folders(Path(path).expanduser())
        members = [Member(folder, self._device, trust_code) for folder in folders]
        self._network = open_network(members)
        self._predictor = make_predictor(members, self._network)
        self.task: str = members[0].saved.task
        self.labels: list[str] = spelt_labels(members[0].saved.learner.normaliser.facts)

    def predict(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> pd.DataFrame:
        """Return a row for each input. A task that makes files writes them in `output`."""
        return pd.concat(self.predict_blocks(inputs, output, **options), ignore_index=True)

    def predict_blocks(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Like `predict`, but yield the rows in blocks, for inputs that do not fit in memory."""
        device = self._device
        blocks = predicted_blocks(self._predictor, self._network, inputs, Path(output), options)

        @memory_advice(_MEMORY_ADVICE)
        @without_tf32()
        def next_block() -> Mapping[str, Any] | None:
            # Scoring seeds torch, which must not disturb the caller's random numbers.
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                return next(blocks, None)

        yield from map(pd.DataFrame, iter(next_block, None))
