"""The schema of the sections of `tasks.images` that prepare the data."""

from typing import Self

from pydantic import PositiveInt, model_validator

from stagework.config import data
from stagework.config.data import ImageLabelSettings
from stagework.config.section import OneOrMore, Range
from stagework.inputs.image.settings import ImageOptions


class Ingest(ImageLabelSettings):
    needed_for_inference = ("max_side", "max_pixels")

    enrol: OneOrMore[str] = []
    max_side: PositiveInt = 456  # a 16:9 photo keeps the 256 that encoders scale its height to
    max_pixels: PositiveInt = 100_000_000
    pixel_range: Range | None = None

    @model_validator(mode="after")
    def _people_are_classes(self) -> Self:
        if self.goal == "verification" and self.label_kind not in (None, "class"):
            raise ValueError("goal: verification needs label_kind: class")
        return self

    @property
    def given_kind(self) -> str | None:
        return "class" if self.goal == "verification" else self.label_kind


class DataSections(data.DataSections):
    default_data = "fashion-mnist"
    input_kind = encoder_kind = "image"

    ingest: Ingest
    normalise: ImageOptions
