"""The schema of all of `params.yaml`, and the effective settings of a training run."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from stagework.config import registry
from stagework.config.data import DataParams, DataSections
from stagework.config.params import BadSetting, mistakes_in, read_yaml, validate, without_blanks
from stagework.config.section import Section
from stagework.config.split import SplitParams, SplitSettings
from stagework.config.train import TrainSettings
from stagework.core import paths
from stagework.core.errors import choices


@dataclass(frozen=True)
class Recipe:
    """What an empty `lr`, `batch_size` and `epochs` mean for one model."""

    lr: float = 1e-3
    batch_size: int = 64
    epochs: int = 20


class TaskSettings(DataSections):
    """All sections under `tasks.<task>`, and the recipe of each of the task's models."""

    recipes: ClassVar[dict[str, Recipe]]

    model: Section
    train: TrainSettings
    evaluate: Section

    @classmethod
    def default_model(cls, data: str) -> str:
        return next(iter(cls.recipes))


class Params(SplitParams, DataParams):
    """The top level of `params.yaml`, as written."""

    model: str | None = None
    lr: PositiveFloat | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    seed: NonNegativeInt = 0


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

    @property
    def train(self) -> TrainSettings:
        return self.sections.train

    def of_training(self) -> dict[str, Any]:
        """The settings that shape a trained model, in the layout of `params.yaml`."""
        plain = ("task", "data", "model", "lr", "batch_size", "epochs", "seed", "fold")
        sections = {
            name: getattr(self.sections, name).model_dump(mode="json")
            for name in TaskSettings.model_fields
            if name != "evaluate"
        }
        return {
            **{name: getattr(self, name) for name in plain},
            "split": self.split.model_dump(mode="json"),
            "tasks": {self.task: sections},
        }


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The same values under dotted keys, as `dvc exp run -S` takes them."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and value
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def load_settings() -> Settings[Any]:
    return parse_settings(read_yaml(paths.PARAMS))


def parse_settings(written: dict[str, Any], origin: object = paths.PARAMS) -> Settings[Any]:
    """Validate the settings, and fill in those that are empty."""
    with mistakes_in(origin):
        params, sections, data, model = _validated(written)
    recipe = _recipe(sections, model)
    return Settings(
        task=params.task,
        data=data,
        model=model,
        lr=params.lr or recipe.lr,
        batch_size=params.batch_size or recipe.batch_size,
        epochs=params.epochs or recipe.epochs,
        seed=params.seed,
        fold=params.fold,
        split=params.split,
        sections=sections,
    )


def check_params(written: dict[str, Any], every_task: bool = False) -> tuple[str, str]:
    """Raise for a mistake, without running a model's code. Return the task and the model."""
    with mistakes_in(paths.PARAMS):
        params, _, _, model = _validated(written)
        for task in params.tasks if every_task else ():
            _task_settings(params, task)
    return params.task, model


def check_model_name(task: str, sections: TaskSettings, model: str) -> None:
    models = [*sections.recipes, *registry.custom("models")]
    if model not in models:
        raise BadSetting(f"model: the task {task} has no model '{model}'. {choices(model, models)}")


def _validated(written: dict[str, Any]) -> tuple[Params, TaskSettings, str, str]:
    params = validate(Params, without_blanks(written))
    params.check_task_names()
    params.check_fold()
    _check_keys(params.train, TrainSettings, "train")
    sections = _task_settings(params, params.task)
    data = params.data or sections.default_data
    model = params.model or sections.default_model(data)
    check_model_name(params.task, sections, model)
    return params, sections, data, model


def _task_settings(params: Params, task: str) -> TaskSettings:
    schema: type[TaskSettings] = registry.task_part(task, "Settings")
    _check_keys(params.tasks.get(task, {}), schema, f"tasks.{task}")
    return params.sections(task, schema)


def _check_keys(written: dict[str, Any], schema: type[Section], prefix: str) -> None:
    for key in written:
        if key not in schema.model_fields:
            raise BadSetting(
                f"{prefix}.{key} is not a setting. {choices(key, schema.model_fields)}"
            )


def _recipe(sections: TaskSettings, model: str) -> Recipe:
    """A project's own model takes its file's `recipe`, or else that of the task's first model."""
    if path := registry.custom("models").get(model):
        own = getattr(registry.run_file(path), "recipe", None)
        if isinstance(own, Recipe):
            return own
    return sections.recipes.get(model) or next(iter(sections.recipes.values()))
