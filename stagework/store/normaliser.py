"""Save and load what `normalise` fitted. Every model's folder has a copy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import check_version, read_json, write_atomically, write_json

FORMAT_VERSION = 1
SAVED_ENCODER = "encoder"  # within a model's folder


def read_facts(folder: Path) -> dict[str, Any]:
    """Read a normaliser's facts without its arrays, which may be large."""
    facts: dict[str, Any] = read_json(folder / "normaliser.json")
    check_version(folder / "normaliser.json", facts.pop("format_version", None), FORMAT_VERSION)
    return facts


class State(BaseModel):
    """The typed form of one input's or one target's part of a normaliser's facts."""

    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True)

    def to_facts(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


@dataclass
class Normaliser:
    """Fitted preprocessing. `facts` is JSON, and its `labels`, if any, go on the model's card."""

    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    encoder_folder: Path = field(default=paths.ENCODER, compare=False)  # if `facts` name an encoder

    @property
    def labels(self) -> list[str]:
        return self.facts.get("labels", [])

    def save(self, folder: Path) -> None:
        write_json(folder / "normaliser.json", {"format_version": FORMAT_VERSION, **self.facts})
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        write_atomically(folder / "normaliser.safetensors", safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts, path = read_facts(folder), folder / "normaliser.safetensors"
        encoder = paths.ENCODER if folder == paths.NORMALISER else folder / SAVED_ENCODER
        try:
            return cls(facts, safetensors.numpy.load(path.read_bytes()), encoder)
        except safetensors.SafetensorError as error:
            raise StageworkError(f"{path} is damaged ({error}). Restore or rebuild it.") from None
