"""The schema of the sections of `tasks.volumes` that prepare the data."""

from typing import Literal

from stagework.config import data
from stagework.config.data import ScanSettings
from stagework.inputs.volume.settings import Normalise


class Ingest(ScanSettings):
    mask_alignment: Literal["header", "array"] = "header"


class DataSections(data.DataSections):
    default_data = "hippocampus"
    input_kind = "volume"

    ingest: Ingest
    normalise: Normalise
