"""The schema of the sections of `tasks.melody` that prepare the data."""

from typing import Annotated

from pydantic import Field, PositiveInt

from stagework.config import data
from stagework.config.data import IngestSettings


class Ingest(IngestSettings):
    min_bars: PositiveInt = 7
    min_pitch_classes: Annotated[int, Field(ge=1, le=12)] = 5
    max_steps: Annotated[int, Field(ge=16)] = 512


class DataSections(data.DataSections):
    default_data = "folk"

    ingest: Ingest
