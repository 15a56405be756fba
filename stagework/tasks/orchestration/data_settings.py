"""The schema of the sections of `tasks.orchestration` that prepare the data."""

from typing import Annotated, Literal

from pydantic import Field

from stagework.config import data
from stagework.config.data import IngestSettings
from stagework.config.section import Section


class Ingest(IngestSettings):
    align: Literal["auto", "always", "never"] = "auto"
    min_match: Annotated[float, Field(ge=0, le=1)] = 0.4
    instruments: dict[str, str] = {}
    works: Literal["auto", "folder", "file"] = "auto"


class Normalise(Section):
    method: Literal["none", "standardise", "pca"] = "standardise"
    components: Annotated[int, Field(ge=1, le=128)] = 48


class Chunk(Section):
    level: Literal["event", "frame"] = "event"


class DataSections(data.DataSections):
    default_data = "quartets"

    ingest: Ingest
    normalise: Normalise
    chunk: Chunk
