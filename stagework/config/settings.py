"""The schema of all of `params.yaml`, and the effective settings of a training run."""

import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from stagework.config import registry
from stagework.config.custom_settings import CustomSettings, check_file_names, parse_custom
from stagework.config.data import LABEL_KINDS, POSITION_INPUT, DataParams, DataSections
from stagework.config.encoder import BLEND, EncoderParams, is_built_on_encoder
from stagework.config.params import (
    BadSetting,
    mistakes_in,
    read_yaml,
    retired_keys,
    validate,
    without_blanks,
)
from stagework.config.section import Section
from stagework.config.split import SplitParams, SplitSettings
from stagework.config.train import TrainSettings
from stagework.config.tuning import EPOCH_FACTORS, Effort, Tuning, Workload, adapted, best_seeds
from stagework.core import paths
from stagework.core.errors import StageworkError, choices
from stagework.core.files import read_json


@dataclass(frozen=True)
class Recipe:
    """What an empty `lr`, `batch_size` and `epochs` mean for one model."""

    lr: float = 1e-3
    batch_size: int = 64
    epochs: int = 20


class ReportSettings(Section):
    mistakes: NonNegativeInt = 1000  # how many are listed


class TaskSettings(DataSections):
    """All sections under `tasks.<task>`, and the recipe of each of the task's models."""

    recipes: ClassVar[dict[str, Recipe]]
    tuning: ClassVar[Tuning]  # of a task that can use a pretrained encoder
    fitted_models: ClassVar[tuple[str, ...]] = ()  # those of `recipes` that `baseline` fits
    blend_monitor: ClassVar[str | None] = None  # of the network, where it is one of the candidates

    model: Section
    train: TrainSettings
    evaluate: Section
    _custom: dict[str, Any] = PrivateAttr({})  # no field, since it is not under `tasks.<task>`

    @property
    def custom(self) -> CustomSettings:
        return CustomSettings(**self._custom)

    def with_custom(self, by_file: dict[str, Any]) -> Self:
        copy = self.model_copy()
        copy._custom = by_file
        return copy

    def custom_files(self, model: str) -> list[Path]:
        """List the files of this model and of the additions, where they are the project's own."""
        return [*registry.model_files(model), *registry.addition_files(self.train.addition_names)]

    @classmethod
    def default_model(cls, facts: Mapping[str, Any]) -> str:
        """Name the default model without an encoder. `facts` are the normaliser's, if any."""
        return next(iter(cls.recipes))

    @classmethod
    def default_on_encoder(cls, facts: Mapping[str, Any], effort: Effort) -> str:
        """Name the default model with an encoder. `tuning` may then swap a probe for another."""
        return "probe"

    def recipe(self, model: str, facts: Mapping[str, Any]) -> Recipe:
        """Return one of `recipes`, which a task may adapt to the normaliser's facts."""
        return self.recipes[model]

    def model_defaults(self, model: str, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values, by dotted keys, that this model needs where the user set none."""
        return {}


class Params(SplitParams, DataParams, EncoderParams):
    """The top level of `params.yaml`, as written."""

    lr: PositiveFloat | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    seed: NonNegativeInt = 0
    headline: str | None = None
    custom: dict[str, dict[str, Any]] = {}


_Sections = TypeVar("_Sections", bound=TaskSettings)


@dataclass(frozen=True)
class Settings(Generic[_Sections]):
    """Every value of one run, with nothing left empty."""

    task: str
    data: str
    model: str
    lr: float
    batch_size: int
    epochs: int
    seed: int
    fold: int | None
    split: SplitSettings
    sections: _Sections
    headline: str | None = None
    encoder: str | None = None
    workload: Workload | None = None  # with an encoder, once the normaliser has been read
    reason: str | None = None  # why the task chose this model
    effort: Effort = "standard"
    blends: bool = False  # whether `model` is only the network among the candidates of a blend
    implied: tuple[str, ...] = ()  # the dotted keys that `model_defaults` has filled

    @property
    def train(self) -> TrainSettings:
        return self.sections.train

    @property
    def has_network(self) -> bool:
        """Whether `train` has anything to do. A custom file hides a built-in model of its name."""
        is_fitted = self.model in (*self.sections.fitted_models, BLEND)
        return not is_fitted or self.model in registry.custom("models")

    @property
    def seeds(self) -> int:
        """How many networks are trained."""
        is_repeated = self.blends and self.effort == "best" and self.model != "probe"
        return best_seeds(self.workload) if is_repeated else 1

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these dotted keys of the task's sections changed, unvalidated."""
        sections = self.sections
        for key, value in values.items():
            sections = _with_value(sections, key.split("."), value)
        return replace(self, sections=sections)

    def of_training(self) -> dict[str, Any]:
        """Return the settings that shape a trained model, in the layout of `params.yaml`."""
        plain = ("task", "data", "model", "lr", "batch_size", "epochs", "seed", "fold", "effort")
        sections = {
            name: getattr(self.sections, name).model_dump(mode="json")
            for name in TaskSettings.model_fields
            if name != "evaluate"
        }
        by_file = vars(self.sections.custom)
        custom = {name: section.model_dump(mode="json") for name, section in by_file.items()}
        return {
            **{name: getattr(self, name) for name in plain},
            "epochs": self.epochs or None,  # a probe may take no steps
            "encoder": self.encoder,
            "headline": self.headline,
            "split": self.split.model_dump(mode="json"),
            "tasks": {self.task: sections},
            **({"custom": custom} if custom else {}),
        }


def _with_value(section: Any, path: list[str], value: Any) -> Any:
    name, *inner = path
    changed = _with_value(getattr(section, name), inner, value) if inner else value
    return section.model_copy(update={name: changed})


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the same values under dotted keys, as `dvc exp run -S` takes them."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and value
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def load_settings() -> Settings[Any]:
    return settings_for_training(read_yaml(paths.PARAMS))


def settings_for_training(written: dict[str, Any]) -> Settings[Any]:
    """Like `parse_settings`, but the empty values follow from the prepared data."""
    path = paths.NORMALISER / "normaliser.json"  # `train` checks its version later
    facts = read_json(path) if path.is_file() else {}
    settings = parse_settings(written, facts=facts)
    params, sections = validate(Params, without_blanks(written)), settings.sections
    if not (settings.has_network or _has_fitted(sections, facts)):
        raise StageworkError(
            f"model: {settings.model} is for classes, several labels or a number. Leave it empty."
        )
    if settings.encoder and not sections.input_kind:  # a table's encoders stay frozen
        entries = facts.get("inputs", {}).values()
        names = (entry["encoder"]["name"] for entry in entries if "encoder" in entry)
        settings = replace(settings, encoder=next(names, None))
    elif settings.encoder:
        settings = _on_encoder(settings, params, facts)
    has_features = settings.encoder or sections.column_kinds
    asks_for_network = params.lr or params.epochs or settings.train.starts_trained
    if settings.blends and settings.effort == "quick" and has_features and not asks_for_network:
        return replace(settings, model=BLEND, epochs=0)
    return settings


def _on_encoder(settings: Settings[Any], params: Params, facts: dict[str, Any]) -> Settings[Any]:
    """Choose the network on the encoder, and adapt its recipe to the data."""
    if "encoder" not in facts:
        raise StageworkError(f"{paths.NORMALISER} was made without the encoder. Run 'dvc repro'.")
    settings = replace(settings, encoder=facts["encoder"]["name"])
    if not settings.has_network:
        return settings
    work = Workload(**facts["workload"])
    if POSITION_INPUT in facts:
        return replace(settings, workload=work)
    recipes, tuning = settings.sections.recipes, settings.sections.tuning
    model, reason = params.chosen_model, None
    if not model:
        model, reason = tuning.choose(work, recipes["finetune"].epochs, params.effort)
    if not is_built_on_encoder(model):
        raise StageworkError(
            f"model: {registry.custom('models')[model]} hides the model {model}, which suits this "
            "data. Rename that file, or name a model."
        )
    recipe = recipes[model]
    if model != "probe":
        lr, size = adapted(work, facts.get("label_kind") == "number", recipe.lr, recipe.batch_size)
        recipe = Recipe(lr, size, _scaled(tuning.epochs(work, recipe.epochs), params.effort))
    elif not (params.lr or params.epochs):
        recipe = replace(recipe, epochs=0)  # its exact fit leaves steps nothing to do
    return replace(
        settings,
        model=model,
        lr=params.lr or recipe.lr,
        batch_size=params.batch_size or recipe.batch_size,
        epochs=params.epochs or recipe.epochs,
        workload=work,
        reason=reason,
    )


def parse_settings(
    written: dict[str, Any], origin: object = paths.PARAMS, facts: Mapping[str, Any] = {}
) -> Settings[Any]:
    """Validate the settings, and fill in those that are empty. `facts` are the normaliser's."""
    with mistakes_in(origin):
        params, sections, data, model = _validated(written, facts)
        sections = sections.with_custom(parse_custom(params.custom, sections.custom_files(model)))
    encoder = params.used_encoder(sections, data)
    recipe = _recipe(sections, model, facts)
    blends = params.chosen_model is None and _has_fitted(sections, facts)
    defaults = sections.model_defaults(model, facts)
    if blends and sections.blend_monitor and not sections.train.monitor:
        defaults["train.monitor"] = sections.blend_monitor
    return Settings(
        task=params.task,
        data=data,
        model=model,
        lr=params.lr or recipe.lr,
        batch_size=params.batch_size or recipe.batch_size,
        epochs=recipe.epochs and (params.epochs or _scaled(recipe.epochs, params.effort)),
        seed=params.seed,
        fold=params.fold,
        split=params.split,
        sections=sections,
        headline=params.headline,
        encoder=encoder,
        effort=params.effort,
        blends=blends,
        implied=tuple(defaults),
    ).with_values(defaults)


def _scaled(epochs: int, effort: Effort) -> int:
    return math.ceil(epochs * EPOCH_FACTORS[effort])


def _has_fitted(sections: TaskSettings, facts: Mapping[str, Any]) -> bool:
    """Whether `baseline` fits models of these labels. It has only those of label columns."""
    return bool(sections.fitted_models) and facts.get("target", "class") in LABEL_KINDS


def check_params(written: dict[str, Any], every_task: bool = False) -> tuple[str, str]:
    """Raise for a mistake, without running a model's code. Return the task and the model."""
    with mistakes_in(paths.PARAMS):
        params, _, _, model = _validated(written, {})
        for task in params.tasks if every_task else ():
            _task_settings(params, task)
    return params.task, model


def check_model_name(task: str, sections: TaskSettings, model: str) -> None:
    models = [*sections.recipes, *registry.custom("models")]
    if model not in models:
        raise BadSetting(f"model: the task {task} has no model '{model}'. {choices(model, models)}")


def _validated(
    written: dict[str, Any], facts: Mapping[str, Any]
) -> tuple[Params, TaskSettings, str, str]:
    for path in retired_keys(written):
        raise BadSetting(
            f"{'.'.join(path)}: that setting is retired, as CHANGELOG.md explains. Delete it, or "
            "run 'stagework upgrade'."
        )
    params = validate(Params, without_blanks(written))
    params.check_task_names()
    params.check_fold()
    _check_keys(params.train, TrainSettings, "train")
    sections = _task_settings(params, params.task)
    data = params.data or sections.default_data
    encoder, model = params.used_encoder(sections, data), params.chosen_model
    if model is None and encoder and sections.input_kind:
        model = sections.default_on_encoder(facts, params.effort)
    model = model or sections.default_model(facts)
    _check_encoder(params, sections, encoder)
    check_model_name(params.task, sections, model)
    _check_named_files(sections.train)
    check_file_names(params.custom)
    return params, sections, data, model


def _check_named_files(train: TrainSettings) -> None:
    known = registry.custom("additions")
    for name in set(train.additions) - known.keys():
        raise BadSetting(
            f"train.additions: there is no {paths.CUSTOM}/additions/{name}.py. "
            f"{choices(name, known)} A new file reaches --temp and --queue runs after 'git add'."
        )
    # Checked this early because DVC deletes the models before it starts `train`.
    source = Path(os.path.relpath(train.continue_from or "."))
    if any(map(source.is_relative_to, (paths.MODELS, paths.TRAINED, Path(paths.scratch().name)))):
        restore = f"dvc checkout {paths.MODELS} && " * (paths.MODELS in (source, *source.parents))
        copy = shlex.join(["cp", "-R", str(source), str(paths.PRETRAINED / "earlier")])
        raise BadSetting(
            f"train.continue_from: training replaces {source}, so it needs a copy. Run: "
            f"{restore * (not source.exists())}{copy}, and set the key to earlier."
        )


def _check_encoder(params: Params, sections: TaskSettings, encoder: str | None) -> None:
    if params.named_encoder and not sections.encoder_kind:
        raise BadSetting(
            f"encoder: the task {params.task} cannot use one; only text, images, audio and table "
            "can. Leave encoder empty."
        )
    if sections.encoder_kind and is_built_on_encoder(params.model or "") and not encoder:
        raise BadSetting(
            f"model: {params.model} needs a pretrained encoder, and encoder is none. Leave it "
            f"empty, or give a Hugging Face name or a folder under {paths.PRETRAINED}/."
        )
    if encoder and sections.input_kind and sections.train.weight_norm:
        raise BadSetting(
            "train.weight_norm would undo the fitted probe, so it needs encoder: none."
        )


def _task_settings(params: Params, task: str) -> TaskSettings:
    schema: type[TaskSettings] = registry.task_part(task, "Settings")
    _check_keys(params.tasks.get(task, {}), schema, f"tasks.{task}")
    return params.sections(task, schema)


def _check_keys(written: dict[str, Any], schema: type[Section], prefix: str) -> None:
    for key in written:
        if key not in schema.model_fields:
            advice = choices(key, schema.model_fields)
            raise BadSetting(f"{prefix}.{key} is not a setting. {advice}")


def _recipe(sections: TaskSettings, model: str, facts: Mapping[str, Any]) -> Recipe:
    """Return the recipe. A custom model has its file's `recipe`, or else the default model's."""
    if path := registry.custom("models").get(model):
        recipe = getattr(registry.run_file(path), "recipe", None)
        if isinstance(recipe, Recipe):
            return recipe
        model = sections.default_model(facts)
    return sections.recipe(model, facts)
