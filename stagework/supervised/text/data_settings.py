"""The schema of the sections of `tasks.text` that prepare the data."""

from typing import Literal

from stagework.config import data
from stagework.config.data import FolderSettings, LabelKindName, TextTableSettings
from stagework.config.section import OneOrMore
from stagework.inputs.text.settings import Chunk, Normalise


class Ingest(FolderSettings, TextTableSettings):
    label_kind: LabelKindName | Literal["spans"] | None = None  # type: ignore[assignment]
    unlabelled: OneOrMore[str] = []


class DataSections(data.DataSections):
    default_data = "snli"
    input_kind = encoder_kind = "text"
    position_kind = "words"

    ingest: Ingest
    normalise: Normalise
    chunk: Chunk

    @property
    def word_vectors(self) -> str | None:
        return self.normalise.vectors
