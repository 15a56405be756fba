"""Several saved models that answer as one, such as those of a cross-validation's folds.

Each keeps its own normaliser, since each fold has its own vocabulary and statistics.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import check_version, read_json
from stagework.devices.chunks import Chunks
from stagework.evaluation.scoring import score_rows
from stagework.inputs.volume.boxes import volume
from stagework.serving.saved import ENSEMBLE, SavedModel
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner
from stagework.targets.answers import target_kind
from stagework.targets.masks.segmenting import segment
from stagework.task import Calibration

FORMAT_VERSION = 1
_AVERAGED = ("probabilities", "value", "loss")
_DECIDED = ("predicted", "ranking")  # a member's own, which the mean must replace
_SHARED_FACTS = ("labels", "mask_values", "channel_files")
_WIDEST_SPACINGS = 1.25  # the ratio within which a model still does well on another's grid


def member_folders(folder: Path) -> list[Path]:
    """A single model is its own only member."""
    if not (folder / ENSEMBLE).is_file():
        return [folder]
    described = read_json(folder / ENSEMBLE)
    described = described if isinstance(described, dict) else {}
    check_version(folder / ENSEMBLE, described.get("format_version"), FORMAT_VERSION)
    if not isinstance(names := described.get("members"), list) or not names:
        raise StageworkError(f"{folder / ENSEMBLE} is damaged: it lists no members.")
    return [folder / Path(str(name)).name for name in names]


def check_members(members: dict[str, SavedModel]) -> None:
    """They are given by name."""
    (name, first), *others = members.items()
    facts = first.learner.normaliser.facts
    if others and (
        not isinstance(first.learner, SupervisedLearner) or target_kind(facts) == "identity"
    ):
        raise StageworkError(
            f"an ensemble is for classes, several labels, numbers or masks, and {name} predicts "
            "something else."
        )
    for other, saved in others:
        own = saved.learner.normaliser.facts
        same = {
            "task": saved.card["settings"]["task"] == first.card["settings"]["task"],
            "kind of label": target_kind(own) == target_kind(facts),
            **{key.replace("_", " "): own.get(key) == facts.get(key) for key in _SHARED_FACTS},
        }
        # All get the examples as the first one reads them.
        for key in first.learner.settings.ingest.needed_for_inference if same["task"] else ():
            values = (getattr(member.learner.settings.ingest, key) for member in (first, saved))
            same[f"ingest.{key}"] = next(values) == next(values)
        if all(same.values()) and target_kind(facts) == "mask":
            ratios = np.abs(np.log(np.divide(own["spacing"], facts["spacing"])))
            same["spacing"] = ratios.max() <= np.log(_WIDEST_SPACINGS)
            same["channels"] = own["channels"] == facts["channels"]
        for what in (what for what, is_same in same.items() if not is_same):
            raise StageworkError(f"{name} and {other} differ in their {what}, so they cannot join.")


def share_grid(members: Sequence[SavedModel]) -> None:
    """Masks are averaged voxel by voxel, so every member gets the first one's spacing."""
    first, *others = (saved.learner.normaliser.facts for saved in members)
    for facts in others if target_kind(first) == "mask" else ():
        facts["spacing"] = first["spacing"]


def joint_calibration(members: Sequence[SavedModel]) -> Calibration:
    """Each member's temperature is applied before the mean, so none is left over."""
    own = [saved.card.get("calibration", {}) for saved in members]
    if len(own) == 1:
        return own[0]
    joint: Calibration = {"members": len(own)}
    if thresholds := [found["thresholds"] for found in own if "thresholds" in found]:
        joint["thresholds"] = {n: np.mean([t[n] for t in thresholds]).item() for n in thresholds[0]}
    if widths := [found["half_width"] for found in own if found.get("half_width") is not None]:
        joint["half_width"] = np.mean(widths).item()
    for key in ("mirror", "largest_component"):
        votes = Counter(choice for found in own for choice in found.get(key, ()))
        joint[key] = sorted(choice for choice, count in votes.items() if 2 * count > len(own))
    return joint


def averaged(members: Sequence[SavedModel], parts: Sequence[Table]) -> Table:
    """`parts` are the members' calibrated predictions, or their results, for the same rows."""
    columns = {name: own for name, own in parts[0].columns.items() if name not in _DECIDED}
    for name in columns.keys() & _AVERAGED:
        columns[name] = np.mean([part[name] for part in parts], 0)
    if all("offsets" in saved.card.get("calibration", {}) for saved in members):
        # Their answers favour the rare classes, as their probabilities no longer do.
        columns["predicted"] = np.mean([part["ranking"] for part in parts], 0).argmax(1)
    learner: Any = members[0].learner
    return learner.decided(Table(columns), joint_calibration(members))


def joint_mask(members: Sequence[SavedModel], chunks: Sequence[Chunks], row: int) -> np.ndarray:
    """`chunks` are each member's own. Their channels are stacked, so that one window cuts all."""
    learners: list[Any] = [saved.learner for saved in members]

    def predict(box: np.ndarray) -> np.ndarray:
        each = zip(learners, members, chunks, np.split(box, len(members)), strict=True)
        found = (own.predict_box(saved.model, rows, part) for own, saved, rows, part in each)
        return np.asarray(sum(found)) / len(members)

    plans = [learner.export_plan(chunks[0]) for learner in learners]
    step = np.lcm.reduce([plan["step"] for plan in plans])
    window = {"patch": -(-np.array(plans[0]["patch"]) // step) * step, "step": step}
    plan = learners[0].normaliser.facts | window | joint_calibration(members)
    voxels = np.concatenate([volume(own.table, "voxels", row) for own in chunks])
    return segment(predict, voxels, chunks[0].table["own_shape"][row], plan)


def joint_results(members: Sequence[SavedModel], chunks: Sequence[Chunks]) -> Table:
    """What `score_rows` gives for one model."""
    learner: Any = members[0].learner
    model, table = members[0].model, chunks[0].table
    if len(members) == 1:
        return score_rows(learner, model, chunks[0])
    each = zip(members, chunks, strict=True)
    results = averaged(members, [score_rows(m.learner, m.model, own, None, {}) for m, own in each])
    if target_kind(learner.normaliser.facts) != "mask":
        return results
    rows, columns = results["row"], dict(results.columns)
    learner.keep_masks(model, rows, (joint_mask(members, chunks, row) for row in rows))
    for name in ("scans", "surfaces"):
        masks = (learner.scored_mask(model, row) for row in rows)
        columns |= learner.target.score_masks(name, masks, table, rows)
    return Table(columns)
