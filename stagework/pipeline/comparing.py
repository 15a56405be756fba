"""Comparing the test results of two revisions."""

import json
import tempfile
from pathlib import Path

from stagework.config.settings import flattened
from stagework.config.stored import stored_sections
from stagework.core import paths
from stagework.evaluation.comparison import TestedRun, compare, show_comparison
from stagework.evaluation.record import Record
from stagework.inference.saved import make_learner
from stagework.pipeline.revisions import fetch
from stagework.store.normaliser import Normaliser

_WORSE_EXIT_CODE = 3
_FILES = [
    *(paths.DETAILS / name for name in ("results.h5", "examples.h5")),
    *(paths.BEST_MODEL / name for name in ("normaliser.json", "normaliser.safetensors")),
]


def _open(revision: str) -> TestedRun:
    with tempfile.TemporaryDirectory() as folder:
        root = fetch(revision, _FILES, Path(folder))
        record, normaliser = (
            Record.load(root / paths.DETAILS),
            Normaliser.load(root / paths.BEST_MODEL),
        )
    stored = record.examples.meta["settings"]
    task, sections = stored["task"], stored_sections(stored, f"the settings of {revision}")
    # A key that an earlier release lacked had its default, so it is no difference.
    defaults = {
        name: getattr(sections, name).model_dump(mode="json") for name in stored["tasks"][task]
    }
    settings = flattened(stored)
    for key, value in flattened({"tasks": {task: defaults}}).items():
        settings.setdefault(key, value)
    return TestedRun(
        revision, record, make_learner(task, sections, normaliser).measures(), settings
    )


def compare_revisions(
    a: str, b: str, measure: list[str], examples: int, format: str, fail_if_worse: bool
) -> None:
    found = compare(_open(a), _open(b), measure, examples)
    if format == "json":
        print(json.dumps(found, indent=2))
    else:
        show_comparison(found, format)
    decisive = measure or list(found["measures"])[:1]
    if fail_if_worse and any(found["measures"][name]["verdict"] == "worse" for name in decisive):
        raise SystemExit(_WORSE_EXIT_CODE)
