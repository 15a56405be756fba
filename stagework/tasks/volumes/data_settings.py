"""The schema of the sections of `tasks.volumes` that prepare the data."""

from typing import Literal

from pydantic import PositiveFloat

from stagework.config import data
from stagework.config.data import LabelTableSettings
from stagework.config.section import Pattern, Range, Section

USUAL_MOST_PATCH = 64  # voxels along an axis


class Ingest(LabelTableSettings):
    patient: Pattern = r"(?i)(?<![a-z])(sub|subject|patient|pat)[-_ ]?[a-z]*\d+"
    mask_alignment: Literal["header", "array"] = "header"


class Normalise(Section):
    needed_for_inference = ("window",)

    modality: Literal["ct", "mri", "bytes"] | None = None
    window: Range = (-1000, 400)
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class DataSections(data.DataSections):
    default_data = "hippocampus"
    linear_features = "volume"

    ingest: Ingest
    normalise: Normalise
