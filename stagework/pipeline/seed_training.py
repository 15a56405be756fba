"""Training more seeds of a revision as DVC experiments.

Only `train` and `evaluate` run, on the revision's own cached chunks. So the files that it was
made from may since have grown or gone.
"""

import json
from collections.abc import Mapping

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.pipeline.clone import Clone, clone_of
from stagework.pipeline.guards import is_outdated

_STAGES = ("library", "train", "evaluate")


def train_seeds(revision: str, names: Mapping[int, str]) -> None:
    """`names` has each seed's experiment."""
    with clone_of(revision) as clone:
        _check_current(clone, revision)
        stages = [
            own for own in _STAGES if own in read_yaml(clone.project / paths.PIPELINE)["stages"]
        ]
        for seed, name in names.items():
            say(f"Training seed {seed} of {revision}, as the experiment {name}")
            command = ["exp", "run", "--single-item", "--name", name, "-S", f"++seed={seed}"]
            if not clone.run([*command, *stages], say):
                raise StageworkError(
                    f"seed {seed} of {revision} did not finish; the cause is above. The same "
                    "command goes on, with the finished seeds and the last checkpoint."
                )
            clone.hand_over(name)


def _check_current(clone: Clone, revision: str) -> None:
    """New seeds must follow the recipe that made the revision's own results."""
    stages = read_yaml(clone.project / paths.PIPELINE)["stages"]
    if is_outdated(stages):
        raise StageworkError(
            f"{revision} is of an earlier release, so no seeds can be added to it. Compare without "
            "--seeds, or run 'stagework upgrade' and 'dvc repro' there."
        )
    if "library" in stages:  # so that the locks show the installed code
        clone.run(["repro", "--quiet", "--single-item", "library"], say)
    status = json.loads(clone.dvc("status", "--json", "train")).get("train", [])
    changed = {
        name: how
        for entry in status
        if isinstance(entry, dict)
        for name, how in entry.get("changed deps", {}).items()
        if name != str(paths.PRETRAINED)
    }
    if missing := [name for name in changed if not (clone.project / name).exists()]:
        raise StageworkError(
            f"more seeds of {revision} need its {listing(missing)}, which the cache "
            "lacks. Get them with 'dvc fetch --all-commits' or 'dvc exp pull'."
        )
    if changed:
        raise StageworkError(
            f"in {revision}, {listing(changed)} changed after the model was trained, "
            "so more seeds would be of something else. Run 'dvc repro' there first."
        )
