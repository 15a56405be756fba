"""The settings and the column layout of orchestration's data."""

from typing import Annotated, Literal

from pydantic import Field

from stagework.config import data
from stagework.config.data import IngestSettings
from stagework.config.section import Section

SPAN_EDGES = [1, 2, 3, 5, 9, 17, 33]  # frames
SPANS = 2 * (len(SPAN_EDGES) + 1)  # the kinds of span: sounding or silent, and how long
WINDOWS = (1, 4, 16, 64)  # quarters
HEIGHTS = 2 * len(WINDOWS)  # the first columns of the texture, which are pitches in octaves
LOUDNESS = slice(HEIGHTS, HEIGHTS + len(WINDOWS) + 2)  # 0 in a score without dynamics
TEXTURES = HEIGHTS + 5 * (len(WINDOWS) + 2) + 4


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
