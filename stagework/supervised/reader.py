"""The base of a custom task's reader, which parses labels as the built-in tasks do."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.data import Data, LabelSettings
from stagework.core.errors import StageworkError
from stagework.sources.files import Source
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.skips import Skips
from stagework.sources.tables.rows import as_text
from stagework.store.columns import Table
from stagework.task import Reader


class SupervisedReader(Reader[Data]):
    @abstractmethod
    def examples(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        """Like `Reader.read`, with a column `label` that holds each example's cell as it is saved.

        If `ingest.label` lists columns, it holds a row of their cells. The method may be called
        twice, since how one cell reads can depend on the others.
        """

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        path, settings = Path(inspect.getfile(type(self))), self.settings.ingest
        if not isinstance(settings, LabelSettings):
            raise StageworkError(f"{path}: Settings.ingest must be a toolkit.LabelSettings.")

        def cells(block: Mapping[str, Any]) -> Iterator[LabelCells]:
            for file, saved in zip(block["file"], block["label"], strict=True):
                yield (
                    file,
                    list(map(as_text, saved if isinstance(settings.label, list) else [saved])),
                )

        column = LabelColumn(settings, path.stem, skips, self.model_facts)
        column.survey(row for block in self.examples(source, Skips()) for row in cells(block))
        for block in self.examples(source, skips):
            labels = [
                column.read(file, saved, place=name)
                for (file, saved), name in zip(cells(block), block["id"], strict=True)
            ]
            if kept := [row for row, label in enumerate(labels) if label is not None]:
                texts = [label or "" for label in labels]
                yield (
                    Table({**block, "label": texts, "stratum": texts}).take(np.array(kept)).columns
                )
        self.meta |= column.finish()
