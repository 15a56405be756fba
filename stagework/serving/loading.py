"""Open a saved model, an ensemble or an export. Only a model with a network imports torch."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.stored import stored_sections
from stagework.core.errors import StageworkError, require_extra
from stagework.core.files import check_version, read_json
from stagework.serving.answering import AnyPredictor, predicted_blocks
from stagework.serving.card import member_folders, read_card
from stagework.serving.export.runtime import DESCRIPTION, EXPORT_FORMAT, ExportedNetwork
from stagework.serving.extras import Block
from stagework.serving.fitted_network import FittedNetwork, is_fitted_only
from stagework.store.labels import spelt_labels
from stagework.store.migrations import migrate_settings
from stagework.supervised.predictor import Network


@dataclass(frozen=True)
class LoadedModel:
    task: str
    labels: list[str]
    predictor: AnyPredictor
    network: Network | None  # None for a task without a target
    running: Callable[[], AbstractContextManager[None]] = nullcontext

    def predict_blocks(
        self, inputs: Any, output: str | os.PathLike[str], **options: Any
    ) -> Iterator[Block]:
        blocks = predicted_blocks(self.predictor, self.network, inputs, Path(output), options)

        def next_block() -> Block | None:
            with self.running():
                return next(blocks, None)

        return iter(next_block, None)


def load_model(folder: Path, trust_code: bool = False) -> LoadedModel:
    if (folder / DESCRIPTION).is_file():
        return _load_export(folder)
    folders = member_folders(folder)
    if len(folders) == 1 and is_fitted_only(folders[0], card := read_card(folders[0])):
        with registry.custom_code_in(folders[0]):
            return _built_in(card["settings"]["task"], FittedNetwork(folders[0], card))
    from stagework.devices.setup import choose_device
    from stagework.serving.networks import Member, make_predictor, open_network, running_torch

    device = choose_device()
    members = [Member(path, device, trust_code) for path in folders]
    network, saved = open_network(members), members[0].saved
    labels, predictor = (
        spelt_labels(saved.learner.normaliser.facts),
        make_predictor(members, network),
    )
    return LoadedModel(saved.task, labels, predictor, network, partial(running_torch, device))


def _built_in(task: str, network: Network) -> LoadedModel:
    predictor = registry.task_part(task, "Predictor")(network)
    return LoadedModel(task, network.labels.names, predictor, network)


def _load_export(folder: Path) -> LoadedModel:
    """Run its graph with this release's code, so that none of the folder's own is executed."""
    require_extra("an export")
    from stagework.serving.export.session import GRAPH, open_graph

    described = read_json(folder / DESCRIPTION)
    check_version(folder / DESCRIPTION, described.get("format_version"), EXPORT_FORMAT)
    task = described["task"]
    if task not in registry.BUILT_IN["tasks"] or (folder / "model_io/custom_task.py").exists():
        raise StageworkError(f"{folder} has a task of its own. Run its predict.py.")

    def parse(sections: dict[str, Any]) -> Any:
        # The graph stands in for the section `model`, whose keys may have changed since.
        stored = {"task": task, "tasks": {task: sections | {"model": {}}}}
        return stored_sections(migrate_settings({"settings": stored}), folder / DESCRIPTION)

    with registry.custom_code_in(folder):
        preprocessor = registry.task_part(task, "Preprocessor")
        network = ExportedNetwork(folder, open_graph(folder / GRAPH), parse, preprocessor)
        network.inputs.plain_columns = ()
        return _built_in(task, network)
