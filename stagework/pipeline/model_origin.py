"""Finding the project that made a model: its validation examples, test results and commit."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.inference.saved import CARD, read_card
from stagework.pipeline.commands import run_in
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table


def find_project(model: Path) -> Path | None:
    """The working directory or a folder above the model, if this is one of its present models."""
    card = (model / CARD).read_bytes()
    for root in (*model.resolve().parents, Path.cwd()):
        if any(own.read_bytes() == card for own in (root / paths.MODELS).rglob(CARD)):
            return root
    return None


def validation_examples(project: Path) -> tuple[Table, np.ndarray] | None:
    """The examples and the rows that validate, unless the data has been prepared anew since."""
    chunks, noted = project / paths.CHUNKS / "valid.h5", read_card(project / paths.LAST_MODEL)
    with suppress(OSError, StageworkError, KeyError):
        stages = (
            YAML(typ="safe").load(project / paths.LOCK)["stages"]
            if (project / paths.LOCK).exists()
            else {}
        )
        made, used = (
            _hash_of(stages.get("ingest", {}), "outs"),
            _hash_of(stages.get("chunk", {}), "deps"),
        )
        if file_digest(chunks) == noted["chunks_sha256"]["valid"] and made == used:
            return read_table(project / paths.EXAMPLES), np.unique(read_table(chunks)["example"])
    return None


def _hash_of(stage: dict[str, list[dict[str, str]]], kind: str) -> list[str]:
    return [own["md5"] for own in stage.get(kind, []) if own["path"] == paths.INGESTED.as_posix()]


def commit_holding(project: Path) -> str | None:
    """The commit that first recorded the project's present models, or what they were built on."""
    with suppress(OSError, StageworkError, KeyError, TypeError):
        outs = YAML(typ="safe").load(project / paths.LOCK)["stages"]["train"]["outs"]
        (digest,) = (own["md5"] for own in outs if own["path"] == paths.MODELS.as_posix())
        found = run_in(
            project, "git", "log", "--format=%H", f"-S{digest}", "--", paths.LOCK
        ).split()
        head = run_in(project, "git", "rev-parse", "HEAD").strip()
        return found[-1] if found else f"none yet: it was trained with uncommitted work on {head}"
    return None
