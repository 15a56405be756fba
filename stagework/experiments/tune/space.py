"""The settings that a search varies, and their ranges."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stagework.config.overrides import overridden, parse_overrides
from stagework.config.settings import parse_settings, settings_for_training
from stagework.core.errors import StageworkError

_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
# With these, trials would not be measured alike, or would differ by luck alone.
_NOT_SEARCHED = r"task|data|seed|fold|split\..*|.*\.(ingest|evaluate)\..*|.*train\.(monitor|mode)"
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
        # By their places, since Optuna stores only plain values.
        return self.examples[trial.suggest_categorical(key, range(len(self.examples)))]

    def __str__(self) -> str:
        return " or ".join(map(str, self.examples))


Space = dict[str, Range | Choice]


def parse_space(given: Iterable[str]) -> tuple[dict[str, Any], Space]:
    """The values that are fixed for all trials, and those that are searched."""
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
        elif "," in value and len(listed := parse_overrides([f"{key}=[{value}]"])[key]) > 1:
            space[key] = Choice(listed)
        else:
            fixed |= parse_overrides([text])
    for key in space:
        if re.fullmatch(_NOT_SEARCHED, key):
            raise StageworkError(
                f"-S {key}: that cannot be searched, since it changes what the trials are measured "
                "on, or only their luck. Give it one value."
            )
    return fixed, space


def check_space(params: str, space: Space) -> None:
    """A wrong key or end should cost no trial."""
    written = overridden(params, {})
    own_train = ((written.get("tasks") or {}).get(written.get("task")) or {}).get("train") or {}
    for key, values in space.items():
        if key.startswith("train.") and own_train.get(name := key.split(".")[1]) is not None:
            raise StageworkError(
                f"-S {key}: tasks.{written['task']}.train.{name} overrides it. Search that key."
            )
        for value in values.examples:
            parse_settings(overridden(params, {key: value}), "-S")


def default_space(params: str) -> Space:
    """Around the model's own recipe, whatever `lr` is written. Call it in a prepared project."""
    settings = settings_for_training(overridden(params, {}))
    usual = settings_for_training(overridden(params, {"lr": None})).lr
    own, size = f"tasks.{settings.task}", settings.batch_size
    tunes_encoder = settings.encoder and settings.model != "probe"
    reach = 5 if tunes_encoder else 10  # a high rate undoes what an encoder knows
    space: Space = {"lr": _around(usual, reach), f"{own}.train.weight_decay": Range(1e-3, 0.3)}
    if settings.model != "probe":
        space["batch_size"] = Choice(sorted({max(size // 2, 1), size, 2 * size}))
    if tunes_encoder:
        space[f"{own}.train.head_lr"] = _around(settings.sections.train.head_lr, 10)
    elif not settings.encoder and hasattr(settings.sections.model, "dropout"):
        space[f"{own}.model.dropout"] = Range(0.0, 0.5)
    if tunes_encoder and settings.model == "lora":
        space[f"{own}.model.lora_rank"] = Choice([4, 16, 64])
    return space


def _around(value: float, factor: float) -> Range:
    return Range(float(f"{value / factor:.3g}"), float(f"{value * factor:.3g}"))
