"""The schema of the sections of `tasks.table` that prepare the data."""

from pydantic import field_validator

from stagework.config import data, registry
from stagework.config.data import TableSettings
from stagework.core.errors import choices
from stagework.inputs.image.settings import ImageOptions
from stagework.inputs.text import settings as text

_OF_PRESETS = ("volume", "words", "tiles")


class Ingest(TableSettings):
    columns: dict[str, str] = {}  # a kind of input, or `ignore`. Other columns are inferred

    @field_validator("columns")
    @classmethod
    def _known_kinds(cls, columns: dict[str, str]) -> dict[str, str]:
        known = [*DataSections.column_kinds, "ignore"]
        for kind in set(columns.values()).difference(known):
            raise ValueError(f"there is no kind of column '{kind}'. {choices(kind, known)[:-1]}")
        return columns


class Normalise(text.Normalise, ImageOptions):
    vectors: str | None = "none"


class DataSections(data.DataSections):
    column_kinds = tuple(kind for kind in registry.BUILT_IN["inputs"] if kind not in _OF_PRESETS)
    encoder_kind = "text"

    ingest: Ingest
    normalise: Normalise
    chunk: text.Chunk

    @property
    def word_vectors(self) -> str | None:
        return None if self.normalise.vectors == "none" else self.normalise.vectors
