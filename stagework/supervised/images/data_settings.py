"""The schema of the sections of `tasks.images` that prepare the data."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from stagework.config import data
from stagework.config.data import FileLabelSettings, LabelKindName
from stagework.config.section import OneOrMore, Pattern, Range
from stagework.inputs.image.settings import ImageOptions


class Ingest(FileLabelSettings):
    needed_for_inference = ("max_side", "max_pixels")

    goal: Literal["classes", "verification"] = "classes"
    label_kind: LabelKindName | Literal["mask"] | None = None  # type: ignore[assignment]
    mask: Pattern | None = None
    mask_values: Literal["classes", "instances"] | None = None
    void: OneOrMore[str] | None = None
    enrol: OneOrMore[str] = []
    max_side: PositiveInt | None = None
    max_pixels: PositiveInt = 100_000_000
    pixel_range: Range | None = None

    @model_validator(mode="after")
    def _people_are_classes(self) -> Self:
        if self.goal == "verification" and self.label_kind not in (None, "class"):
            raise ValueError("goal: verification needs label_kind: class")
        return self

    @property
    def given_kind(self) -> str | None:
        return "class" if self.goal == "verification" or self.asks_for_masks else self.label_kind

    @property
    def asks_for_masks(self) -> bool:
        return bool(self.label_kind == "mask" or self.mask or self.mask_values or self.void)

    def longest_side(self, has_masks: bool) -> int:
        """Without masks, a 16:9 photo keeps the 256 that encoders scale its height to."""
        return self.max_side or (2048 if has_masks else 456)


class DataSections(data.DataSections):
    default_data = "fashion-mnist"
    input_kind = encoder_kind = "image"
    position_kind = "tiles"

    ingest: Ingest
    normalise: ImageOptions
