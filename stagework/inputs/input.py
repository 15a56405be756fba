"""The interface of an input: everything that follows from what a model reads.

Each kind of input has a folder with these modules:

    input.py     INPUT            this interface. It has no torch, so an export can carry it
    body.py      BATCHER, BODY    its tensors, and its network in a model of several inputs
    encoder.py   ENCODER          its pretrained encoder, if it can use one
    embedder.py  EMBEDDER         what the stage `embed` does with that encoder
    models.py    MODELS           its networks, if it takes a preset's place to label positions
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from stagework.config import registry
from stagework.config.data import POSITION_INPUT, DataSections
from stagework.config.section import Section
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table
from stagework.store.input_keys import by_input, input_table, prefixed, unprefixed
from stagework.store.normaliser import Normaliser, State

Columns = dict[str, Any]
Arrays = dict[str, np.ndarray]
_TYPICAL = 8  # values that stand for a column in explanations


class InputState(State):
    """What `normalise` learnt about one input."""

    encoder: dict[str, Any] = {}  # the description of its pretrained encoder, if it has one
    workload: dict[str, Any] = {}  # the size of one pass of that encoder
    usual: dict[str, Any] = {}  # the summary of its `traits` in the training split


StateType = TypeVar("StateType", bound=InputState)
Options = TypeVar("Options", bound=Section)


class Input(ABC, Generic[StateType, Options]):
    state_type: type[StateType]
    options_type: type[Options]  # its keys are looked up in all of the task's sections
    state: StateType  # from `fit`, or from a saved normaliser
    arrays: Arrays  # the part of the state that is too large for JSON
    encoder_folder: Path
    shown: Sequence[str] = ()  # columns besides its texts that lists of mistakes show

    def __init__(self, sections: DataSections, per_position: bool = False) -> None:
        """Pick its options. With `per_position`, each token, pixel or voxel has an answer."""
        values = {name: value for _, section in sections for name, value in section}
        wanted = values.keys() & self.options_type.model_fields
        self.options = self.options_type.model_construct(**{name: values[name] for name in wanted})
        self.per_position = per_position

    @property
    def text_columns(self) -> list[str]:
        """The examples' columns that hold its texts. Lists of mistakes show them."""
        return []

    @property
    def has_terms(self) -> bool:
        """Whether a fitted candidate reads the TF-IDF of those columns."""
        return False

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        """Turn cells of a table's column into examples' columns. Raise `Unreadable` for a bad one.

        `spelling` has what the whole column has settled, such as its decimal mark.
        """
        raise StageworkError("ingest.columns: a table cannot have this kind of column yet.")

    def other_spelling(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> str | None:
        """Say so if the cells follow another convention, under which some would be misread."""
        return None

    @abstractmethod
    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[StateType, Arrays]:
        """Fit on the `train` rows. An input with a pretrained encoder may return no arrays."""

    @abstractmethod
    def transform(self, block: Table) -> Columns:
        """Turn examples into model-ready columns, for `chunk`, `predict` and exports alike."""

    @abstractmethod
    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        """Gather a batch. Without `rng`, the result is also an exported graph's input."""

    def collate_beside_embedding(self, chunks: HostChunks, rows: np.ndarray) -> Arrays:
        """Gather the part of a batch that a cached embedding does not replace."""
        return {}

    def lengths(self, table: Table) -> np.ndarray | None:
        """Return a sort key for each row, if batches should hold rows of similar length."""
        return None

    def check_new(self, examples: Table) -> None:
        """Raise if new examples do not suit the fitted state."""

    def traits(self, examples: Table) -> Arrays:
        """Describe the examples in the terms by which `drift.py` tells that data has moved."""
        return {}

    def stand_ins(self) -> tuple[Columns, np.ndarray]:
        """Return what an explanation puts in the place of a table's cell, with a share for each."""
        return self.read([""], {}), np.ones(1)

    def notes(self) -> list[str]:
        """Return what the user should know about the rows transformed since the last call."""
        return []

    @abstractmethod
    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        """Make examples of many sizes to check an export on. A table's column makes seven."""

    def choose_encoder(self, default: str, examples: Table) -> str:
        """Pick the pretrained encoder when the user has named none."""
        return default

    def encoder_options(self) -> dict[str, Any]:
        """Return the settings that change a pretrained encoder's embeddings."""
        return {}


def typical_values(ordered: np.ndarray) -> tuple[list[Any], list[float]]:
    """Take values at even steps of rank. Return the distinct ones and their shares."""
    places = ((np.arange(_TYPICAL) + 0.5) * len(ordered) / _TYPICAL).astype(int)
    values, counts = np.unique(ordered[places[: _TYPICAL * len(ordered)]], return_counts=True)
    return values.tolist(), (counts / _TYPICAL).tolist()


class InputSet(dict[str, Input[Any, Any]]):
    """A task's inputs by key. Each sees only its columns, without their prefix."""

    plain_columns: Sequence[str] = ()  # that a custom task's exported graph takes in their place

    @classmethod
    def create(
        cls, sections: DataSections, description: dict[str, Any], per_position: bool = False
    ) -> Self:
        """Make unfitted inputs. `description` is the examples' `meta`, or a normaliser's facts."""
        kinds = input_kinds(sections, description).items()
        types = {key: registry.plugin("inputs", kind, "input").INPUT for key, kind in kinds}
        inputs = cls({key: make(sections, per_position) for key, make in types.items()})
        for key, input in inputs.items():
            input.encoder_folder = paths.ENCODER / key
        return inputs

    @classmethod
    def load(cls, sections: DataSections, normaliser: Normaliser, per_position: bool) -> Self:
        inputs = cls.create(sections, normaliser.facts, per_position)
        for key, input in inputs.items():
            input.state = input.state_type.model_validate(by_input(normaliser.facts)[key])
            input.arrays = unprefixed(key, normaliser.arrays)
            input.encoder_folder = normaliser.encoder_folder / key
        return inputs

    def transform(self, block: Table) -> Columns:
        """Transform every input, and pass on the embeddings that `embed` has cached."""
        columns: Columns = {}
        for key, input in self.items():
            view = input_table(block, key)
            cached = {"embedding": view["embedding"]} if "embedding" in view else {}
            columns |= prefixed(key, cached | input.transform(view))
        return columns

    def collate(self, chunks: HostChunks, rows: np.ndarray) -> Arrays:
        arrays = {name: chunks.read(name, rows) for name in self.plain_columns}
        for key, input in self.items():
            arrays |= prefixed(key, input.collate(chunks.of_input(key), rows, None))
        return arrays

    def lengths(self, table: Table) -> np.ndarray | None:
        """Return the sort keys of the first input that has any."""
        keys = (input.lengths(input_table(table, key)) for key, input in self.items())
        return next((lengths for lengths in keys if lengths is not None), None)

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        columns: Columns = {}
        for key, input in self.items():
            columns |= prefixed(key, input.synthetic_examples(rng))
        return columns

    def shown(self) -> list[str]:
        names = {key: [*input.text_columns, *input.shown] for key, input in self.items()}
        return [name for key in self for name in prefixed(key, dict.fromkeys(names[key]))]

    def with_texts(self, chunks: Table, examples: Table) -> Table:
        """Add the texts that terms are computed from, which the stage `chunk` does not store."""
        columns = dict(chunks.columns)
        for key, input in self.items():
            texts = input_table(examples, key).select(
                *input.text_columns if input.has_terms else ()
            )
            columns |= prefixed(key, texts.take(chunks["example"]).columns)
        return Table(columns, chunks.meta)


def input_kinds(sections: DataSections, description: dict[str, Any]) -> dict[str, str]:
    """Return each input's kind by its key. A custom task has no inputs of this sort."""
    if sections.input_kind:
        return {"": description.get(POSITION_INPUT, sections.input_kind)}
    entries = by_input(description) if sections.column_kinds else {}
    return {key: entry["kind"] for key, entry in entries.items()}
