"""The settings of a scan input."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from stagework.config.section import Auto, Range, Section, SideLength

Modality = Literal["ct", "mri", "bytes"]


class Normalise(Section):
    needed_for_inference = ("window",)

    modality: Modality | list[Modality] | None = None
    window: Range | Auto = "auto"
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | Auto = "auto"


class Geometry(Section):
    levels: Annotated[int, Field(ge=1, le=6)] | Auto = "auto"
    patch: tuple[SideLength, SideLength, SideLength] | Auto = "auto"


class VolumeOptions(Normalise, Geometry):
    foreground_share: float = 0.5
