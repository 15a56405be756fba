"""The settings of a text input."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from stagework.config.section import Section, Units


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
    max_windows: PositiveInt = 64
    pairs: Literal["apart", "joint"] | None = None
    prompt: str | None = None


class TextOptions(Normalise, Chunk):
    pass
