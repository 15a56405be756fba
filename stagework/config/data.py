"""The settings that the `ingest`, `normalise` and `chunk` stages read."""

import codecs
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from stagework.config import registry
from stagework.config.params import (
    BadSetting,
    mistakes_in,
    validate,
    validate_own_keys,
    without_blanks,
)
from stagework.config.section import OneOrMore, Pattern, Section
from stagework.core import paths
from stagework.core.errors import choices
from stagework.core.names import column_key

LabelKindName = Literal["class", "multilabel", "number"]  # the targets that have a `cells.py`
LABEL_KINDS: tuple[str, ...] = get_args(LabelKindName)
# A key of the examples' `meta` and of a normaliser's facts, if words or pixels have the labels.
POSITION_INPUT = "position_input"
# Columns of these names are the label only where no column has a plainer name.
MORE_LABEL_NAMES = (
    *("labels", "tags", "genres", "categories", "topics", "emotions", "findinglabels"),
    *("cats", "annotations"),  # spaCy's and Create ML's
    *("score", "rating", "stars", "similarity", "relatednessscore", "value", "price", "age"),
)


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("there is no such encoding; try utf-8, cp1252, cp1251 or gbk") from None
    return codecs.lookup(name).name


def _one_character(separator: str) -> str:
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError("it should be one character, or the word tab or space")
    return separator


# Letters may come between the word and the number only after a separator: not as in subset0.
PATIENT_IN_PATH = (
    r"(?i)(?<![a-z])(sub-[a-z]*|(sub|subj|subject|pat|patient|participant|person|speaker|customer"
    r"|user)([-_ ]?id)?([-_ ][a-z]{0,3})?)\d+"
)


class IngestSettings(Section):
    patient: Pattern = PATIENT_IN_PATH
    max_bad_share: Annotated[float, Field(ge=0, le=1)] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None


class LabelSettings(IngestSettings):
    """Which column holds the labels, and how they are parsed."""

    label: str | list[str] | None = None  # a column, or several 0/1 columns
    label_kind: LabelKindName | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    uncertain: Literal["yes", "no", "unknown"] | None = None  # what -1 means in a 0/1 column
    similar_labels: Literal["merge", "separate"] | None = None  # such as CO and Co
    decimal: Literal["point", "comma"] | None = None

    @field_validator("label", mode="before")
    @classmethod
    def _names_columns(cls, label: Any) -> Any:
        names = label if isinstance(label, list) else [label]
        if label is not None and not all(type(name) in (str, int, float) for name in names):
            raise ValueError("it should be a column's name, or a list of names")
        if len(set(names)) < len(names):
            raise ValueError("it names a column twice")
        return label or None if isinstance(label, list) else label

    @model_validator(mode="after")
    def _one_number(self) -> Self:
        if self.label_kind == "number" and isinstance(self.label, list):
            raise ValueError("with label_kind: number, label is one column and not a list")
        return self

    @property
    def given_kind(self) -> str | None:
        """The kind of label, unless it is to be inferred."""
        return self.label_kind

    @property
    def label_columns(self) -> list[str]:
        """The columns that are named, if any."""
        return self.label if isinstance(self.label, list) else [self.label] if self.label else []


class TableSettings(LabelSettings):
    """How a labelled table is read. For a column, empty recognises the usual names."""

    separator: Annotated[str, AfterValidator(_one_character)] | None = None
    group: str | None = None
    time: str | None = None
    split: str | None = None

    @property
    def steering_keys(self) -> set[str]:
        """The `column_key`s of the columns that `group` and `time` name."""
        return {column_key(name) for name in (self.group, self.time) if name and name != "none"}


class LabelTableSettings(TableSettings):
    path: str | None = None


class ScanSettings(LabelTableSettings):
    channels: OneOrMore[Annotated[str, Field(min_length=1)]] | None = None
    mask: Pattern | None = None

    @field_validator("channels")
    @classmethod
    def _differ(cls, names: list[str] | None) -> list[str] | None:
        if names and len({name.lower() for name in names}) < len(names):
            raise ValueError("it names a channel twice")
        return names


class FolderSettings(IngestSettings):
    """Of a task whose classes may be the folders that its files are in."""

    label_folder: int | None = None  # 1 is the outermost, and -1 the innermost

    @field_validator("label_folder")
    @classmethod
    def _counts_from_one(cls, level: int | None) -> int | None:
        if level == 0:
            raise ValueError("it counts from 1 for the outermost folders, or -1 for the innermost")
        return level


class FileLabelSettings(FolderSettings, LabelTableSettings):
    """Of a task whose examples are files, which their folders or a table label."""


class TextTableSettings(TableSettings):
    needed_for_inference = ("text", "text_pair")

    text: str | Annotated[list[str], Field(min_length=1)] | None = None  # several are joined
    text_pair: str | None = None

    @property
    def text_columns(self) -> list[str]:
        """The columns that are named, if any."""
        return self.text if isinstance(self.text, list) else [self.text] if self.text else []


class DataSections(Section):
    """The sections under `tasks.<task>` that prepare the data."""

    default_data: ClassVar[str] = "toy"
    input_kind: ClassVar[str | None] = None  # of a preset, which has one input
    position_kind: ClassVar[str | None] = None  # in its place, if `POSITION_INPUT` is set
    column_kinds: ClassVar[tuple[str, ...]] = ()  # of a task whose inputs are a table's columns
    encoder_kind: ClassVar[str | None] = None  # the kind of input that `encoder` applies to

    ingest: IngestSettings
    normalise: Section
    chunk: Section

    @property
    def word_vectors(self) -> str | None:
        """The vectors that are asked for, which take an encoder's place."""
        return None


Data = TypeVar("Data", bound=DataSections)


class DataParams(Section):
    """The top-level keys of `params.yaml` that lead to a task's sections."""

    task: str = "orchestration"
    data: str | None = None
    train: dict[str, Any] = {}
    tasks: dict[str, dict[str, dict[str, Any]]] = {}

    def check_task_names(self) -> None:
        known = registry.task_names()
        for key, name in [("task", self.task), *(("tasks", name) for name in self.tasks)]:
            if name not in known:
                raise BadSetting(f"{key}: there is no task '{name}'. {choices(name, known)}")

    def sections(self, task: str, schema: type[Data]) -> Data:
        """Validate those of the task's sections that the schema has."""
        written = self.tasks.get(task, {})
        given = {name: written.get(name, {}) for name in schema.model_fields}
        task_train = written.get("train", {})
        if "train" in given and task == self.task:
            given["train"] = self.train | task_train
        try:
            return validate(schema, given, ("tasks", task))
        except BadSetting as mistake:
            # Name the key where the user wrote it.
            message = str(mistake)
            key = message.removeprefix(f"tasks.{task}.train").split()[0].rstrip(":").split(".")[1:2]
            if message.startswith(f"tasks.{task}.train") and not set(key) & set(task_train):
                message = message.removeprefix(f"tasks.{task}.")
            raise BadSetting(message) from None


@dataclass(frozen=True)
class DataSettings:
    """The effective settings of the stages that prepare the data."""

    task: str
    data: str
    sections: DataSections


def parse_data_settings(written: dict[str, Any]) -> DataSettings:
    with mistakes_in(paths.PARAMS):
        params = validate_own_keys(DataParams, without_blanks(written))
        params.check_task_names()
        sections = params.sections(params.task, registry.task_part(params.task, "DataSections"))
    return DataSettings(params.task, params.data or sections.default_data, sections)
