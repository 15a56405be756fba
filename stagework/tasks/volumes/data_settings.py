"""The schema of the sections of `tasks.volumes` that prepare the data."""

from typing import Literal

from pydantic import PositiveFloat, field_validator

from stagework.config import data
from stagework.config.data import LabelTableSettings
from stagework.config.section import Pattern, Section

USUAL_MOST_PATCH = 64  # voxels along an axis


class Ingest(LabelTableSettings):
    patient: Pattern = r"(?i)(?<![a-z])(sub|subject|patient|pat)[-_ ]?[a-z]*\d+"


class Normalise(Section):
    needed_for_inference = ("window",)

    modality: Literal["ct", "mri", "bytes"] | None = None
    window: tuple[float, float] = (-1000, 400)
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None

    @field_validator("window")
    @classmethod
    def _rises(cls, window: tuple[float, float]) -> tuple[float, float]:
        if window[0] >= window[1]:
            raise ValueError("its first value should be the lower")
        return window


class DataSections(data.DataSections):
    default_data = "hippocampus"
    linear_features = "volume"

    ingest: Ingest
    normalise: Normalise
