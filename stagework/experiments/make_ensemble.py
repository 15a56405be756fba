"""Collect several models in one folder, which `predict` and `score` use as an ensemble."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import copy_tree, write_json
from stagework.core.log import say
from stagework.experiments.revisions import fetch
from stagework.experiments.summary.rows import group_runs
from stagework.experiments.summary.runs import read_runs
from stagework.serving.card import ENSEMBLE, ENSEMBLE_FORMAT, read_card
from stagework.serving.ensemble import join_members
from stagework.serving.saved import SavedModel


def make_ensemble(members: list[str], output: Path, trust_code: bool) -> None:
    if os.path.lexists(output) and not (output.is_dir() and not any(output.iterdir())):
        raise StageworkError(f"{output} exists. Choose a new folder, or delete it first.")
    names = list({os.path.realpath(name): name for name in members or _repeats()}.values())
    if len(names) < 2:
        raise StageworkError("an ensemble needs two models or more.")
    output.resolve().parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        dir=output.resolve().parent, prefix="stagework-", ignore_cleanup_errors=True
    ) as scratch:
        ensemble, loaded, folders = Path(scratch) / "ensemble", {}, []
        for number, name in enumerate(names, 1):
            folder = Path(name)
            if not folder.is_dir() and paths.PIPELINE.exists():
                root = fetch(name, [paths.BEST_MODEL], Path(scratch) / str(number))
                folder = root / paths.BEST_MODEL
            read_card(folder)
            if Path(scratch).resolve().is_relative_to(folder.resolve()):
                raise StageworkError(f"{output} is inside {folder}. Choose a folder beside it.")
            loaded[name] = SavedModel.load(folder, torch.device("cpu"), trust_code)
            folders.append(f"{number}-" + re.sub(r"[^\w-]+", "-", name).strip("-")[-40:])
            ensemble.mkdir(exist_ok=True)
            copy_tree(folder, ensemble / folders[-1])
        join_members(loaded)
        write_json(ensemble / ENSEMBLE, {"format_version": ENSEMBLE_FORMAT, "members": folders})
        ensemble.replace(output.resolve())
    say(f"{output} holds {listing(names, 10)}. Give it to 'stagework predict' or 'score'.")


def _repeats() -> list[str]:
    """The experiments of this commit that differ only in their seed or fold."""
    tables = group_runs(read_runs(["HEAD"], all_commits=False), by_headline=True)
    groups = [[run.name for run in row.runs] for rows in tables for row in rows if row.runs[1:]]
    if not groups:
        raise StageworkError(
            "no two experiments of this commit differ only in seed or fold. Make some with "
            "'stagework grid -S fold=0,1,2,3,4', or name the models."
        )
    if len(groups) > 1:
        listed = listing((f"({listing(names, 5)})" for names in groups), 3)
        raise StageworkError(f"several recipes have been repeated, so name the models: {listed}.")
    return groups[0]
