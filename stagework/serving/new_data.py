"""Read new labelled data as a saved model's training data was read, and run the model on it."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config import registry
from stagework.config.data import LabelSettings
from stagework.config.params import mistakes_in, validate
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.devices.chunks import Chunks
from stagework.devices.setup import choose_device
from stagework.evaluation.scoring import score_rows
from stagework.evaluation.stored_results import StoredResults
from stagework.inputs.drift import drift_warnings
from stagework.inputs.input import InputSet
from stagework.serving.card import member_folders
from stagework.serving.ensemble import join_members, runs_of
from stagework.serving.reporting import make_reporter
from stagework.serving.saved import SavedModel, saved_code, trained_on_file
from stagework.sources.files import open_source
from stagework.sources.ingest import ingest
from stagework.sources.labels.column import NoLabels
from stagework.splitting.groups import groups_of_new_data
from stagework.splitting.trained_on import was_trained_on
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.labels import label_kind, spelt_cell
from stagework.supervised.text.data_settings import Ingest as TextIngest
from stagework.supervised.text.trained_columns import trained_columns
from stagework.task import Evaluation, Preprocessor, Reporter

# These describe how the training files were saved, so they are detected again.
_OF_THE_FILE = ("encoding", "separator")
_INPUT_COLUMNS = ("text", "text_pair", "path")


@dataclass(frozen=True)
class Scored:
    saved: SavedModel
    evaluation: Evaluation
    record: StoredResults
    reporter: Reporter[Any] | None
    unknown_labels: Counter[str]
    trained_on: int | None  # how many examples were left out for that, if the model can tell
    drift: list[str]


def score_new_data(
    folder: Path, data: Path, overrides: dict[str, Any], trust_code: bool, root: Path
) -> Scored:
    """Score a model on the data. The stages' files are written to the empty folder `root`."""
    device, folders = choose_device(), member_folders(folder)
    members = [SavedModel.load(path, device, trust_code, with_additions=True) for path in folders]
    calibration = join_members(dict(zip(map(str, folders), members, strict=True)))
    saved = members[0]
    learner, task = saved.learner, saved.task
    with saved_code(folders[0], trust_code):
        examples = read_new_data(saved, data, overrides, root)
        reporter = make_reporter(saved, learner.settings)
    everything = np.arange(len(examples))
    overlaps = (was_trained_on(trained_on_file(path), examples, everything) for path in folders)
    known = [marks for marks in overlaps if marks is not None]
    fresh = everything[~np.any(known, 0)] if known else everything
    if not len(fresh):
        raise StageworkError(
            f"{folder} was trained on all {len(examples):,} examples of {data}, so they cannot "
            "show how good it is. Give examples that it has not seen."
        )
    member_chunks = []
    for number, (member_folder, member) in enumerate(zip(folders, members, strict=True)):
        with saved_code(member_folder, trust_code):
            preprocessor = registry.task_part(task, "Preprocessor")(member.learner.settings)
        preprocessor.check_new(examples, member.learner.normaliser)
        table = transformed(preprocessor, member, examples, fresh, root / str(number))
        member_chunks.append(Chunks(table, device))
    chunks = member_chunks[0]
    if not len(learner.rows(chunks.table)):
        raise StageworkError(f"{data} holds nothing that this model can be scored on.")
    supervised, unknown = saved.supervised, Counter[str]()
    if supervised and len(members) > 1:
        results = supervised.target.joint_results(runs_of(members, member_chunks), calibration)
    else:
        results = score_rows(learner, saved.model, chunks)
    if supervised:
        results = supervised.target.with_unknown_labels(results, examples)
        tested = np.unique(results["example"])
        for label, count in supervised.target.unknown_labels(examples, tested).most_common():
            unknown[spelt_cell(label, examples.meta)] = count

    no_training = chunks.table.take(np.zeros(0, int))
    evaluation = Evaluation(saved.model, chunks, results, examples, no_training, {}, calibration)
    scores, shown = learner.example_scores(results), reporter.shown if reporter else ()
    record = StoredResults.of(results, examples, scores, shown, {}, groups_of_new_data(examples))
    trained_on = len(examples) - len(fresh) if len(known) == len(folders) else None
    inputs = supervised.input_set if supervised else InputSet()
    drift = drift_warnings(inputs, learner.normaliser.facts, examples, fresh)
    return Scored(saved, evaluation, record, reporter, unknown, trained_on, drift)


def read_new_data(saved: SavedModel, data: Path, overrides: dict[str, Any], root: Path) -> Table:
    task, sections = saved.task, saved.learner.settings
    reader_type, schema = registry.task_part(task, "Reader"), type(sections.ingest)
    is_built_in = reader_type.__module__.startswith("stagework.")
    # A key that was left at its default must not count as written.
    stored = sections.ingest.model_dump(exclude_defaults=True)
    facts = saved.learner.normaliser.facts
    if is_built_in:
        stored = {key: value for key, value in stored.items() if key not in _OF_THE_FILE}
        stored |= {"split": "none"} if "split" in schema.model_fields else {}
    if isinstance(sections.ingest, LabelSettings):  # what training inferred must hold here too
        stored["label_kind"] = label_kind(facts)
        stored |= {"label": facts["label_columns"]} if "label_columns" in facts else {}
    if not data.exists():
        raise StageworkError(f"the input {data} does not exist.")

    for key in overrides.keys() & {"label_kind", "goal"}:
        raise StageworkError(f"-S {key}: that is the model's own, and cannot change.")

    failures = []
    if is_built_in and isinstance(sections.ingest, TextIngest) and facts.get("columns"):
        stored |= trained_columns(sections.ingest, facts)
    # An input's column is never replaced by another, unless it had no name.
    loose = [key for key in _INPUT_COLUMNS if str(stored.get(key)).startswith("#")]
    for dropped in ((), ("label", *loose)):
        values = {key: value for key, value in stored.items() if key not in dropped}
        with mistakes_in("-S"):
            settings = validate(schema, values | overrides)
        reader = reader_type(sections.model_copy(update={"ingest": settings}))
        reader.output_folder, reader.model_facts = root / paths.INGESTED, facts
        try:
            with closing(
                open_source(data, encoding=settings.encoding, nested=is_built_in)
            ) as source:
                ingest(reader, source, task, str(data), root)
            return read_table(root / paths.EXAMPLES)
        except StageworkError as error:
            failures.append(error)
            if not isinstance(error, NoLabels):
                break
    cause = str(failures[0]).removeprefix("data: ")
    keys = re.findall(r"ingest\.(\w+)", cause)
    advice = f" Here, give such a key with -S, as in -S {keys[-1]}=VALUE." if keys else ""
    raise StageworkError(cause + advice)


def transformed(
    preprocessor: Preprocessor[Any],
    saved: SavedModel,
    examples: Table,
    chosen: np.ndarray,
    root: Path,
) -> Table:
    """Write the chosen examples' chunks to a file under `root`, and return them."""
    transform = preprocessor.make_transform(saved.learner.normaliser)
    with TableWriter(root / paths.CHUNKS / "test.h5") as writer:
        for rows, block in examples.blocks(chosen):
            columns = dict(transform(block))
            writer.append(Table(columns | {"example": rows[columns.get("example", slice(None))]}))
    for note in preprocessor.notes():
        say(note)
    return read_table(writer.path)
