"""In a project of your own: note which stagework is installed, so that an upgrade reruns all."""

import hashlib
from pathlib import Path
from typing import Any

import stagework
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.inputs import StageInputs
from stagework.core.params import read_yaml
from stagework.core.settings import Settings, TaskSettings


def run(settings: Settings[Any], inputs: StageInputs) -> None:
    # DVC would refuse the next stages for a missing key, without saying what to write.
    written = (read_yaml(paths.PARAMS).get("tasks") or {}).get(settings.task) or {}
    if missing := [name for name in TaskSettings.model_fields if name not in written]:
        sections = ", ".join(f"{name}: {{}}" for name in missing)
        raise StageworkError(f"{paths.PARAMS}: under tasks, add\n  {settings.task}: {{{sections}}}")

    digest = hashlib.sha256()
    for root in (Path(stagework.__file__).parent, paths.shipped("stages")):
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.html")]):
            if "shipped" not in path.relative_to(root).parts:
                digest.update(path.read_bytes())
    paths.LIBRARY.write_text(f"stagework {stagework.__version__}\nsha256 {digest.hexdigest()}\n")
