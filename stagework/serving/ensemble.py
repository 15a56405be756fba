"""Several saved models that answer as one, such as those of a cross-validation's folds.

Each keeps its own normaliser, since each fold has its own vocabulary and statistics.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.serving.saved import SavedModel
from stagework.store.input_keys import by_input
from stagework.targets.labels import target_kind
from stagework.targets.target import Run, Target
from stagework.task import Calibration


def join_members(members: dict[str, SavedModel]) -> Calibration:
    """Check that the models, given by name, can answer as one. Return their joint calibration."""
    (name, first), *others = members.items()
    if not others:
        return first.learner.calibration
    if not (first.supervised and first.supervised.target.can_average):
        raise StageworkError(
            f"an ensemble is for classes, several labels, numbers or the masks of scans, and "
            f"{name} predicts something else."
        )
    target = first.supervised.target
    for other_name, other in others:
        for what in _differences(target, first, other):
            what = what.replace("_", " ") if "." not in what else what
            raise StageworkError(
                f"{name} and {other_name} differ in their {what}, so they cannot join."
            )
    calibrations = [member.learner.calibration for member in members.values()]
    return {"members": len(members), **target.joint_calibration(calibrations)}


def _differences(target: Target[Any], first: SavedModel, other: SavedModel) -> Iterator[str]:
    facts, other_facts = first.learner.normaliser.facts, other.learner.normaliser.facts
    if first.task != other.task:
        yield "task"
    if target_kind(facts) != target_kind(other_facts):
        yield "kind of label"
    yield from target.align(facts, other_facts)
    # All members get the examples as the first one reads them.
    if facts.get("channel_files") != other_facts.get("channel_files"):
        yield "channel files"
    if by_input(facts).keys() != by_input(other_facts).keys():
        yield "columns"
    ingest, other_ingest = first.learner.settings.ingest, other.learner.settings.ingest
    for key in ingest.needed_for_inference:
        if getattr(ingest, key) != getattr(other_ingest, key):
            yield f"ingest.{key}"


def runs_of(members: Sequence[SavedModel], chunks: Sequence[Chunks]) -> list[Run]:
    """Pair each model that has a target with its own chunks."""
    pairs = zip(members, chunks, strict=True)
    return [Run(saved.supervised, saved.model, rows) for saved, rows in pairs if saved.supervised]
