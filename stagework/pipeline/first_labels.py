"""The kind of label that `init` writes into a new project."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.data import DataSections, LabelSettings, parse_data_settings
from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.io.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.io.labels.guess import Guess
from stagework.io.labels.lists import read_flag
from stagework.io.sources.files import Source, open_source
from stagework.io.sources.skips import Skips
from stagework.io.tables.text_columns import has_label_name
from stagework.pipeline.overrides import overridden

_SAMPLED_ROWS, _ROWS_OF_A_FLAG = 200_000, 500
_TAKEN_AS = {"class": "classes", "multilabel": "several labels", "number": "numbers"}


def label_settings(params: str, overrides: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings that say what the data's labels are, unless the user has said so."""
    task = overridden(params, {})["task"]
    key = f"tasks.{task}.ingest"
    if task in registry.custom("tasks"):
        return {}
    # With a kind written, columns such as `score` and `tags` are recognised too.
    looking = {
        f"{key}.label_kind": "class",
        **({f"{key}.unlabelled": []} if task == "text" else {}),
    }
    written = overridden(params, {**looking, **overrides, "encoder": None})
    try:
        sections = parse_data_settings(written).sections
    except StageworkError:  # a task without labels, or a mistake that `init` goes on to name
        return {}
    assert isinstance(sections.ingest, LabelSettings)
    try:
        columns, place, guess = _survey(
            task, sections, open_source(path, encoding=sections.ingest.encoding)
        )
    except StageworkError as error:
        say(f"The labels cannot be read yet, so their kind is not known: {error}")
        return {}
    found: dict[str, Any] = {f"{key}.label": columns} if columns else {}
    if guess is None or f"{key}.label_kind" in overrides:
        return found
    other = guess.other and (
        f" They could also be {_TAKEN_AS[guess.other]}: for that, set it to {guess.other} "
        "in params.yaml."
    )
    say(
        f"The labels {f'in {place} ' if place else ''}{guess.reason}, so they are taken as "
        f"{_TAKEN_AS[guess.kind]} ({key}.label_kind: {guess.kind}).{other or ''}"
    )
    return {**found, f"{key}.label_kind": guess.kind}


def _survey(task: str, sections: Any, source: Source) -> tuple[list[str], str, Guess | None]:
    """Any 0/1 columns that stand in for a label column, where the labels are, and their kind."""
    flags: list[str] = []
    try:
        column, guess = _look(task, sections, source)
    except NoLabels as error:
        if not sections.ingest.label and not has_label_name(error.found, sections.ingest):
            flags = [name for name in error.found if _is_flag(task, sections, source, name)]
        if len(flags) < 2:
            raise
        column, guess = _look(task, _with_label(sections, flags), source)
    return flags, listing(flags or sections.ingest.label_columns, 10) or column.name, guess


def _with_label(sections: DataSections, names: list[str]) -> DataSections:
    ingest = sections.ingest.model_copy(update={"label": names})
    return sections.model_copy(update={"ingest": ingest})


@contextmanager
def _cells(
    task: str, sections: Any, source: Source
) -> Iterator[tuple[LabelColumn, Iterator[LabelCells]]]:
    column = LabelColumn(sections.ingest, task, Skips())
    with closing(registry.task_part(task, "Reader")(sections).label_cells(source, column)) as rows:
        yield column, islice(rows, _SAMPLED_ROWS)


def _look(task: str, sections: Any, source: Source) -> tuple[LabelColumn, Guess | None]:
    with _cells(task, sections, source) as (column, rows):
        return column, column.guess(rows)


def _is_flag(task: str, sections: DataSections, source: Source, name: str) -> bool:
    seen: set[bool | None] = set()
    with suppress(StageworkError), _cells(task, _with_label(sections, [name]), source) as (_, rows):
        for count, (_, cells) in enumerate(rows):
            seen.add(read_flag(cells[0]))
            if None in seen or (True in seen and count > _ROWS_OF_A_FLAG):
                break
    return True in seen and None not in seen
