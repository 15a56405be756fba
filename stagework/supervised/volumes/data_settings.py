"""The schema of the sections of `tasks.volumes` that prepare the data."""

from typing import Literal

from pydantic import PositiveFloat

from stagework.config import data
from stagework.config.data import ScanSettings
from stagework.config.section import Auto, Pattern, Range, Section

USUAL_MOST_PATCH = 64  # voxels along an axis
USUAL_WINDOW = (-1000, 400)


Modality = Literal["ct", "mri", "bytes"]


class Ingest(ScanSettings):
    patient: Pattern = r"(?i)(?<![a-z])(sub|subject|patient|pat)[-_ ]?[a-z]*\d+"
    mask_alignment: Literal["header", "array"] = "header"


class Normalise(Section):
    needed_for_inference = ("window",)

    modality: Modality | list[Modality] | None = None
    window: Range | Auto = "auto"
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | Auto = "auto"


class DataSections(data.DataSections):
    default_data = "hippocampus"
    linear_features = "volume"

    ingest: Ingest
    normalise: Normalise
