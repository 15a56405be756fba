"""Masks, or labels, for new scans."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.prediction import class_columns, input_source, output_path
from stagework.sources.files import Source
from stagework.sources.skips import say_skipped
from stagework.tasks.volumes.learning import Segmenter
from stagework.tasks.volumes.reading import from_arrays, scan_columns
from stagework.tasks.volumes.reading.cases import Case, find_scans, read_case
from stagework.tasks.volumes.reporting import mask_name, write_mask
from stagework.tasks.volumes.settings import Settings


class Predictor(task.Predictor[Settings]):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source, channels = input_source(inputs), self.learner.normaliser.facts["channels"]
        for scan in _scans(source):
            (name,) = scan["id"]
            if scan["shape"][0, 0] != channels:
                raise StageworkError(
                    f"{name} has {scan['shape'][0, 0]} channels, and the model takes {channels}."
                )
            if isinstance(self.learner, Segmenter):
                path = output_path(output, mask_name(name), source.files)
                write_mask(
                    path,
                    self.learner,
                    self.learner.segment(self.model, self.chunks(scan), 0),
                    scan["affine"][0],
                )
                yield {"id": [name], "output": [str(path)]}
            else:
                yield {"id": [name], **class_columns(self.results(scan), self.learner.labels)}


def _scans(source: Source) -> Iterator[dict[str, Any]]:
    yield from from_arrays(source, labelled=False)
    for name, files in find_scans(source)[0].items():
        try:
            yield {**scan_columns(name, read_case(Case(name, files))[0]), "label": [""]}
        except Unreadable as error:
            say_skipped(name, str(error))
