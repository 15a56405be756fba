"""The kind of label that `init` writes into a new project."""

from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.data import DataSections, LabelSettings, parse_data_settings
from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.io.labels.column import LabelColumn, NoLabels
from stagework.io.labels.guess import Guess
from stagework.io.labels.lists import read_flag
from stagework.io.sources.files import Source, open_source
from stagework.io.sources.skips import Skips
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
    written = overridden(params, {f"{key}.label_kind": "multilabel", **overrides, "encoder": None})
    try:
        sections = parse_data_settings(written).sections
    except StageworkError:  # a task without labels, or a mistake that `init` goes on to name
        return {}
    assert isinstance(sections.ingest, LabelSettings)
    try:
        columns, guess = _survey(task, sections, open_source(path))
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
        f"The labels {guess.reason}, so they are taken as {_TAKEN_AS[guess.kind]} "
        f"({key}.label_kind: {guess.kind}).{other or ''}"
    )
    return {**found, f"{key}.label_kind": guess.kind}


def _survey(task: str, sections: Any, source: Source) -> tuple[list[str], Guess | None]:
    """Any 0/1 columns that stand in for a label column, and what the labels look like."""
    try:
        column, rows = _cells(task, sections, source)
        with closing(rows):
            return [], column.guess(islice(rows, _SAMPLED_ROWS))
    except NoLabels as error:
        names = [] if sections.ingest.label else error.found
        flags = [name for name in names if _is_flag(task, sections, source, name)]
        if len(flags) < 2 or sections.ingest.label_kind != "multilabel":
            raise
        return flags, Guess("multilabel", f"are the 0/1 columns {listing(flags, 10)}")


def _cells(task: str, sections: Any, source: Source) -> tuple[LabelColumn, Any]:
    column = LabelColumn(sections.ingest, task, Skips())
    return column, registry.task_part(task, "Reader")(sections).label_cells(source, column)


def _is_flag(task: str, sections: DataSections, source: Source, name: str) -> bool:
    ingest = sections.ingest.model_copy(update={"label": [name]})
    with suppress(StageworkError):
        rows = _cells(task, sections.model_copy(update={"ingest": ingest}), source)[1]
        with closing(rows):
            cells = [cells[0] for _, cells in islice(rows, _ROWS_OF_A_FLAG)]
        return any(cells) and None not in map(read_flag, cells)
    return False
