"""Read the user's files, or a named data set, into a table of examples."""

from contextlib import closing
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.core.errors import StageworkError, choices
from stagework.core.log import say
from stagework.core.tracking import tracked_path
from stagework.project.stage_inputs import StageInputs
from stagework.sources.datasets import dataset_source
from stagework.sources.files import Source, open_source
from stagework.sources.ingest import ingest
from stagework.task import Reader


def run(inputs: StageInputs) -> None:
    settings = parse_data_settings(inputs.params)
    reader: Reader[Any] = registry.task_part(settings.task, "Reader")(settings.sections)
    with closing(_locate(settings.data, reader)) as source:
        count = ingest(reader, source, settings.task, settings.data)
    say(f"Read {count:,} examples for {settings.task} from {settings.data}")


def _locate(data: str, reader: Reader[Any]) -> Source:
    if dataset := registry.custom("datasets").get(data):
        return dataset_source(dataset, reader.write_item, reader.settings.input_kind == "text")
    if data == "toy":
        paths.TOY.mkdir(parents=True, exist_ok=True)
        reader.write_toy(paths.TOY)
        return open_source(paths.TOY)
    if data in reader.named_sets:
        return reader.named_sets[data]()
    if "/" not in data and not Path(data).exists():
        names = [*reader.named_sets, "toy", *registry.custom("datasets")]
        raise StageworkError(
            f"data: this task has no set '{data}'. {choices(data, names)} "
            f"Your own files are given by path, such as {paths.RAW / data}."
        )
    # To a project's own reader, an archive in a folder may be one example.
    nested = type(reader).__module__.startswith("stagework.")
    path = tracked_path(data, "data")
    return open_source(path, encoding=reader.settings.ingest.encoding, nested=nested)
