"""The schema of the sections of `tasks.audio` that prepare the data."""

from pydantic import PositiveFloat

from stagework.config import data
from stagework.config.data import FileLabelSettings
from stagework.inputs.audio.files import MOST_SECONDS


class Ingest(FileLabelSettings):
    needed_for_inference = ("max_seconds",)

    max_seconds: PositiveFloat = MOST_SECONDS


class DataSections(data.DataSections):
    input_kind = encoder_kind = "audio"

    ingest: Ingest
