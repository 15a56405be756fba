"""The schema of the sections of `tasks.images` that prepare the data."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from stagework.config import data
from stagework.config.data import LabelTableSettings
from stagework.config.section import OneOrMore, Section


class Ingest(LabelTableSettings):
    needed_for_inference = ("max_side", "max_pixels")

    goal: Literal["classes", "verification"] = "classes"
    enrol: OneOrMore[str] = []
    max_side: PositiveInt = 256
    max_pixels: PositiveInt = 100_000_000


class Normalise(Section):
    size: Annotated[int, Field(ge=4)] | None = None


class DataSections(data.DataSections):
    default_data = "fashion-mnist"
    input_kind = "image"

    ingest: Ingest
    normalise: Normalise

    def encoder_options(self) -> dict[str, Any]:
        return {"size": self.normalise.size, "max_side": self.ingest.max_side}
