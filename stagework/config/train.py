"""The schema of `train`: the trainer's settings, which every task shares."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from stagework.config.section import OneOrMore, Pattern, Section, Share, Shorthand

Mode = Literal["min", "max"]
BUILT_IN_SCHEDULES = ("constant", "table", "exponential", "cosine", "linear")
Norm = Literal["batch", "group", "none"]
Averaging = Literal["none", "ema", "mean"]
MIRROR_KEYS = ("reflect", "swap_axes")  # of `AugmentSettings`


class Named(Shorthand):
    """A torch class or an addition's function. Any further keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    name: str

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if value is not None}


class OptimiserSettings(Named):
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    patience: PositiveInt = 2
    window: PositiveInt = 3
    min_delta: NonNegativeFloat = 0.0


class Schedule(Named):
    every: Literal["step", "epoch"] | None = None

    @model_validator(mode="after")
    def _arguments_apply(self) -> Self:
        if self.name in BUILT_IN_SCHEDULES and (self.arguments or self.every):
            raise ValueError(f"{self.name} takes no arguments; its keys are directly under train")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, serialise: SerializerFunctionWrapHandler) -> Any:
        return serialise(self) if self.arguments or self.every else self.name


class ObjectiveSettings(Shorthand):
    weight: NonNegativeFloat = 1.0
    reduce: Literal["mean", "sum"] = "mean"
    mode: Mode | None = None


class ParameterGroupSettings(Section):
    """Parameters, chosen by name, with a separate learning rate or weight decay."""

    match: OneOrMore[Pattern] = Field(min_length=1)
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None


class PretrainedSettings(Shorthand):
    path: str
    match: OneOrMore[Pattern] = []
    rename: dict[str, str] = {}


class TrainSettings(Section):
    """The trainer's settings. A task subclasses them to change defaults and add keys."""

    monitor: str | None = None
    mode: Mode | None = None
    early_stopping: Literal["patience", "up", "none"] = "patience"
    patience: PositiveInt = 5
    min_delta: NonNegativeFloat = 0.0
    up_strips: PositiveInt = 3
    up_order: PositiveInt = 2
    min_epochs: NonNegativeInt = 0
    max_steps: PositiveInt | None = None
    min_epoch_examples: NonNegativeInt = 0

    validate_every_epochs: PositiveInt = 1
    validate_every_steps: PositiveInt | None = None
    validate_train_sample: NonNegativeInt = 0
    keep_best: OneOrMore[str] = []
    calibrate: bool = True
    snapshot_every_epochs: PositiveInt | None = None

    optimiser: OneOrMore[OptimiserSettings] = Field([OptimiserSettings(name="adamw")], min_length=1)
    weight_decay: NonNegativeFloat = 0.0
    parameter_groups: OneOrMore[ParameterGroupSettings] = []
    clip_norm: NonNegativeFloat = 0.0
    accumulate: PositiveInt = 1
    objectives: dict[str, ObjectiveSettings] = {}

    schedule: Schedule = Schedule(name="constant")
    warmup: Share = 0.05
    rates: dict[NonNegativeInt, PositiveFloat] = {}
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.9
    decay_epochs: PositiveFloat = 1.0
    staircase: bool = False
    plateau_patience: NonNegativeInt = 0

    average: Averaging = "none"
    average_decay: Share = 0.999
    average_after_epochs: NonNegativeInt = 0

    trainable: OneOrMore[Pattern] = []
    init_from: OneOrMore[PretrainedSettings] = []
    continue_from: str | None = None
    keep_optimiser: bool = True
    weight_norm: bool = False
    additions: OneOrMore[str] = []

    checkpoint_every_seconds: PositiveFloat = 60.0
    checkpoint_every_steps: PositiveInt | None = None
    log_every_steps: PositiveInt = 50
    plot_weights: bool = False
    debug: bool = False

    precision: Literal["fp32", "bf16", "fp16", "auto"] = "auto"
    compile: bool = False
    deterministic: bool = True
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 1.0

    @property
    def starts_trained(self) -> bool:
        return bool(self.init_from or self.continue_from)

    @property
    def addition_names(self) -> list[str]:
        """The names that may be files in `custom/additions/`."""
        schedules = {self.schedule.name}.difference(BUILT_IN_SCHEDULES)
        return [*self.additions, *(entry.name for entry in self.optimiser), *schedules]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.schedule.name == "table") != bool(self.rates):
            raise ValueError("schedule: table and rates, such as {0: 0.01, 5: 0.001}, go together")
        if self.objectives and not any(term.weight for term in self.objectives.values()):
            raise ValueError("at least one of the objectives needs a weight above 0")
        return self

    def objectives_or(self, defaults: Iterable[str]) -> dict[str, ObjectiveSettings]:
        return self.objectives or dict.fromkeys(defaults, ObjectiveSettings())


class ClassifierTrainSettings(TrainSettings):
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] = {}
    balanced_sampling: bool = False
    label_smoothing: Share = 0.0


class EncoderTrainSettings(ClassifierTrainSettings):
    head_lr: PositiveFloat = 3e-4  # in fine-tuning, where `lr` is the encoder's


class EncoderModelSettings(Section):
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 16


class AugmentSettings(Section):
    """The limits of the random affine transforms. An empty one means the task's default."""

    scale: Share | None = None
    rotation: Annotated[float, Field(ge=0, le=180)] | None = None  # degrees
    shear: Share | None = None
    shift: Share | None = None  # of the size
    reflect: list[Annotated[int, Field(ge=0, le=2)]] | None = None  # axes
    swap_axes: bool | None = None
    brightness: Share | None = None

    @property
    def leaves_mirroring_open(self) -> bool:
        return all(getattr(self, key) is None for key in MIRROR_KEYS)

    def over(self, defaults: Self) -> Self:
        return defaults.model_copy(update=self.model_dump(exclude_none=True))
