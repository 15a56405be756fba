"""The settings that a search varies, and their ranges."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stagework.config.overrides import overridden, parse_choices, parse_overrides
from stagework.config.settings import parse_settings, settings_for_training
from stagework.core.errors import StageworkError

_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
# These change what a trial is measured on, or only its random numbers.
_NOT_SEARCHED = (
    r"task|data|seed|fold|headline|split\..*|.*\.(ingest|evaluate)\..*|.*train\.(monitor|mode)"
)
_LOGARITHMIC_FROM = 10  # times the lower end


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def is_logarithmic(self) -> bool:
        return 0 < _LOGARITHMIC_FROM * self.low <= self.high * (1 + 1e-9)

    @property
    def examples(self) -> list[Any]:
        return [self.low, self.high]

    def suggest(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return trial.suggest_int(key, self.low, self.high, log=self.is_logarithmic)
        value = trial.suggest_float(key, self.low, self.high, log=self.is_logarithmic)
        # People read and type these, and further digits would be noise.
        is_narrow = self.high - self.low < 0.1 * max(map(abs, self.examples))
        return min(max(float(f"{value:.{6 if is_narrow else 3}g}"), self.low), self.high)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + " (logarithmic)" * self.is_logarithmic


@dataclass(frozen=True)
class Choice:
    examples: list[Any]

    def suggest(self, trial: Any, key: str) -> Any:
        # Suggest an index, since Optuna stores only plain values.
        return self.examples[trial.suggest_categorical(key, range(len(self.examples)))]

    def __str__(self) -> str:
        return " or ".join(map(str, self.examples))


Space = dict[str, Range | Choice]


def parse_space(given: Iterable[str]) -> tuple[dict[str, Any], Space]:
    """Parse the `-S` arguments into fixed values and ranges to search."""
    fixed, space = dict[str, Any](), Space()
    for text in given:
        key, _, value = text.lstrip("+").partition("=")
        key, value = key.strip(), value.strip()
        if ends := re.fullmatch(rf"({_NUMBER}) *\.\. *({_NUMBER})", value, re.IGNORECASE):
            low, high = (
                int(end) if end.lstrip("-").isdecimal() else float(end) for end in ends.groups()
            )
            if low >= high:
                raise StageworkError(f"-S {text}: the first end should be the lower.")
            space[key] = Range(low, high)
        elif len(listed := parse_choices(text)[1]) > 1:
            space[key] = Choice(listed)
        else:
            fixed |= parse_overrides([text])
    for key in space:
        if re.fullmatch(_NOT_SEARCHED, key):
            raise StageworkError(
                f"-S {key}: that cannot be searched, since it changes what the trials are measured "
                "on, or only their random numbers. Give it one value."
            )
    return fixed, space


def check_space(params: str, space: Space) -> None:
    """Reject a wrong key or range before any trial is spent on it."""
    check_not_overridden(params, space)
    for key, values in space.items():
        for value in values.examples:
            parse_settings(overridden(params, {key: value}), "-S")


def check_not_overridden(params: str, keys: Iterable[str]) -> None:
    written = overridden(params, {})
    task_train = ((written.get("tasks") or {}).get(written.get("task")) or {}).get("train") or {}
    for key in keys:
        if key.startswith("train.") and task_train.get(name := key.split(".")[1]) is not None:
            raise StageworkError(
                f"-S {key}: tasks.{written['task']}.train.{name} overrides it. Search that key."
            )


def default_space(params: str) -> Space:
    """Build a space around the model's default learning rate. The data must be prepared."""
    settings = settings_for_training(overridden(params, {}))
    default_lr = settings_for_training(overridden(params, {"lr": None})).lr
    task_key = f"tasks.{settings.task}"
    is_on_encoder = settings.encoder and settings.sections.input_kind  # a table's stay frozen
    tunes_encoder = is_on_encoder and settings.model != "probe"
    reach = 5 if tunes_encoder else 10  # a high learning rate undoes the pretraining
    space: Space = {
        "lr": _around(default_lr, reach),
        f"{task_key}.train.weight_decay": Range(1e-3, 0.3),
    }
    if settings.model != "probe":
        size = settings.batch_size
        space["batch_size"] = Choice(sorted({max(size // 2, 1), size, 2 * size}))
    if tunes_encoder:
        space[f"{task_key}.train.head_lr"] = _around(settings.sections.train.head_lr, 10)
    elif not is_on_encoder and hasattr(settings.sections.model, "dropout"):
        space[f"{task_key}.model.dropout"] = Range(0.0, 0.5)
    if tunes_encoder and settings.model == "lora":
        space[f"{task_key}.model.lora_rank"] = Choice([4, 16, 64])
    return space


def _around(value: float, factor: float) -> Range:
    return Range(float(f"{value / factor:.3g}"), float(f"{value * factor:.3g}"))
