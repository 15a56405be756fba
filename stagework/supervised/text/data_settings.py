"""The schema of the sections of `tasks.text` that prepare the data."""

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from stagework.config import data
from stagework.config.data import TextTableSettings
from stagework.config.section import OneOrMore, Section, Units


class Ingest(TextTableSettings):
    unlabelled: OneOrMore[str] = []


class Normalise(Section):
    vectors: str | None = None
    member: str | None = None
    method: Literal["unit", "none", "standardise", "remove_top"] = "unit"
    components: NonNegativeInt = 2
    keep_common: NonNegativeInt = 20_000
    dimensions: Units = 100
    min_count: PositiveInt = 2


class Chunk(Section):
    max_tokens: PositiveInt = 256
    pairs: Literal["apart", "joint"] | None = None


class DataSections(data.DataSections):
    default_data = "snli"
    input_kind = linear_features = "text"

    ingest: Ingest
    normalise: Normalise
    chunk: Chunk

    def encoder_options(self) -> dict[str, Any]:
        return {"max_tokens": self.chunk.max_tokens, "pairs": self.chunk.pairs}

    @property
    def word_vectors(self) -> str | None:
        return self.normalise.vectors
