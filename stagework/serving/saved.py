"""Save and load a model's folder: weights, normaliser and card. Nothing in it is pickled."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import nn

from stagework.config import registry
from stagework.config.custom_settings import supplied
from stagework.config.data import POSITION_INPUT
from stagework.config.imports import find_helpers
from stagework.config.params import mistakes_in
from stagework.config.settings import Settings, TaskSettings, check_model_name
from stagework.config.stored import stored_sections, with_stored_custom
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import write_atomically, write_json
from stagework.core.hashing import file_digest
from stagework.core.log import say
from stagework.devices.finite import check_weights
from stagework.pretrained.model import encoders_of
from stagework.serving.additions import load_additions
from stagework.serving.card import CARD, WEIGHTS, check_files, read_card
from stagework.serving.weights import Weights, read_weights, write_weights
from stagework.splitting.trained_on import TRAINED_ON
from stagework.store.input_keys import unprefixed
from stagework.store.labels import spelt_labels
from stagework.store.migrations import MODEL_FORMAT, migrate_task_source
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.blend import Blend
from stagework.supervised.learner import InputsLearner, SupervisedLearner
from stagework.supervised.position_learner import PositionLearner
from stagework.task import Learner
from stagework.version import __version__


def trained_on_file(folder: Path) -> Path | None:
    """Find the file with the hashes of the examples that this model trained on.

    They are beside the model, or for a copy of it in the project's models or in DVC's cache.
    """
    if (folder / TRAINED_ON).is_file():  # where format 1 has them
        return folder / TRAINED_ON
    if not ((folder / CARD).is_file() and (md5 := read_card(folder).get("trained_on_md5"))):
        return None
    beside = (*folder.absolute().parents[:2], paths.MODELS, paths.NORMALISER)
    roots = (paths.scratch().parent, *folder.absolute().parents)
    places = (
        *(place / TRAINED_ON for place in beside),
        *(root / ".dvc/cache/files/md5" / md5[:2] / md5[2:] for root in roots),
    )
    return next(
        (path for path in places if path.is_file() and file_digest(path, "md5") == md5), None
    )


def save_model(
    folder: Path,
    weights: Weights,
    settings: Settings[Any],
    normaliser: Normaliser,
    facts: dict[str, Any],
) -> None:
    write_weights(folder / WEIGHTS, weights)
    normaliser.save(folder)
    code = [*registry.task_files(settings.task), *settings.sections.custom_files(settings.model)]
    for path in find_helpers(code).files:
        write_atomically(folder / path, path.read_bytes())
    card = {
        "format_version": MODEL_FORMAT,
        "stagework": __version__,
        "labels": spelt_labels(normaliser.facts),
        **facts,
        # Damage to a text shows when it is parsed, and git may change its line ends.
        "files_sha256": {
            path.relative_to(folder).as_posix(): file_digest(path)
            for path in sorted(folder.rglob("*.safetensors"))
        },
        "settings": settings.of_training(),
    }
    write_json(folder / CARD, card)


def read_network(folder: Path) -> tuple[Weights, str]:
    """Return the weights and the name of a saved network, or of the first one in a blend."""
    card, weights = read_card(folder), read_weights(folder / WEIGHTS)
    if "shares" not in card:
        return weights, card["settings"]["model"]
    for name in sorted(card["shares"]):
        if network := unprefixed(f"networks.{name}", weights):
            return network, name.partition("-")[0]
    raise StageworkError(
        f"{folder} holds no network to start from: it is {listing(card['shares'])}. "
        f"Copy its project's {paths.TRAINED_BEST} instead."
    )


def make_learner(
    task: str,
    sections: TaskSettings,
    normaliser: Normaliser,
    headline: str | None = None,
    with_additions: bool = True,
) -> Learner[Any]:
    """Make the task's learner. A missing or unwanted addition is left out with its objective."""
    train = sections.train
    files = registry.addition_files(train.additions) if with_additions else []
    if absent := set(train.additions) - {path.stem for path in files}:
        kept = {name: term for name, term in train.objectives.items() if name not in absent}
        kept = kept if any(term.weight for term in kept.values()) else {}
        train = train.model_copy(update={"objectives": kept})
        sections = sections.model_copy(update={"train": train})
    has_positions = POSITION_INPUT in normaliser.facts
    make = PositionLearner if has_positions else registry.task_part(task, "Learner")
    learner: Learner[Any] = make(sections, normaliser)
    learner.custom_additions = load_additions(learner, files)
    if headline:
        learner.lead_with(headline)
    return learner


def build_model(learner: Learner[Any], name: str) -> nn.Module:
    if not (path := registry.custom("models").get(name)):
        return learner.build(name)
    settings = vars(learner.settings.custom).get(name)
    model = supplied(registry.defined_in(path, "build"), settings=settings)(learner)
    if not isinstance(model, nn.Module):
        raise StageworkError(
            f"{path}: build must return a torch module, not {type(model).__name__}."
        )
    return model


def saved_code(folder: Path, trust_code: bool) -> AbstractContextManager[None]:
    """Use the code in the model's folder, if the user trusts it or the project has the same."""
    if not trust_code and (path := _foreign_code(folder, "tasks", "models")):
        raise StageworkError(
            f"this model runs its own code, {path}. If you trust it, "
            "pass --trust-code or trust_code=True."
        )
    return registry.custom_code_in(folder, folder if trust_code else Path(), saved_source(folder))


def saved_source(folder: Path) -> Callable[[Path], bytes]:
    """Return a function that reads a file of the model's code, migrated if it is old."""
    is_migrated = read_card(folder)["stored_format"] == 1

    def read(path: Path) -> bytes:
        is_task = path.parent == folder / paths.CUSTOM / "tasks"
        source = path.read_bytes()
        return migrate_task_source(source) if is_task and is_migrated else source

    return read


def _foreign_code(folder: Path, *kinds: str) -> Path | None:
    """Find the first file of these kinds, or helper of one, that differs from the project's."""
    files = sorted(path for kind in kinds for path in (folder / paths.CUSTOM / kind).glob("*.py"))
    read = saved_source(folder)
    for path in find_helpers(files, folder).files:
        in_project = path.relative_to(folder)
        if not (in_project.is_file() and in_project.read_bytes() == read(path)):
            return path
    return None


@dataclass(frozen=True)
class SavedModel:
    card: dict[str, Any]
    learner: Learner[Any]
    model: nn.Module

    @property
    def task(self) -> str:
        return self.card["settings"]["task"]

    @property
    def supervised(self) -> SupervisedLearner[Any] | None:
        """The learner, if the task has a target."""
        return self.learner if isinstance(self.learner, SupervisedLearner) else None

    @classmethod
    def load(
        cls,
        folder: Path,
        device: torch.device,
        trust_code: bool = False,
        embedded: bool = False,
        with_additions: bool = False,
    ) -> Self:
        """Load a model. With `embedded`, it will see only chunks that have the frozen embeddings.

        Only measuring has a use for the project's additions.
        """
        card = read_card(folder)
        check_files(folder, card)
        if with_additions and not trust_code and (path := _foreign_code(folder, "additions")):
            say(f"{path} is not run, so any measure of its own is left out. --trust-code runs it.")
            with_additions = False
        with saved_code(folder, trust_code):
            stored = card["settings"]
            sections = stored_sections(stored, folder / CARD)
            trusted = registry.model_files(stored["model"])
            trusted += registry.addition_files(sections.train.additions) if with_additions else []
            sections = with_stored_custom(sections, stored, trusted, folder / CARD)
            normaliser = Normaliser.load(folder)
            learner = make_learner(
                stored["task"], sections, normaliser, stored["headline"], with_additions
            )
            weights = read_weights(folder / WEIGHTS)
            with mistakes_in(folder / CARD):
                if "shares" not in card:
                    check_model_name(stored["task"], sections, stored["model"])
            model = (
                Blend(cast(InputsLearner[Any], learner), weights)
                if "shares" in card
                else build_model(learner, stored["model"])
            )
        learner.calibration = card.get("calibration", {})
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise StageworkError(f"{folder / WEIGHTS} does not fit its card: {cause}") from None
        encoders_of(model).load_encoder(has_embeddings=embedded)
        check_weights(model.state_dict(), str(folder), "Train it again, with a lower lr.")
        return cls(card, learner, model.to(device).eval())
