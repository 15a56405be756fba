"""The preprocessor of a task that is a list of inputs and one target."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagework import task
from stagework.config.data import DataSections
from stagework.core.errors import StageworkError
from stagework.inputs.drift import summary
from stagework.inputs.input import Arrays, Columns, InputSet
from stagework.pretrained.description import fit_embeddings, prepared_encoder
from stagework.store.columns import Table
from stagework.store.input_keys import input_table, nested, prefixed
from stagework.store.normaliser import Normaliser
from stagework.targets.labels import fit_labels, labels_type, load_labels


class Preprocessor(task.Preprocessor[DataSections]):
    _inputs = InputSet()  # of the last transform

    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        facts = fit_labels(examples, train, held_out)
        entries, arrays = {}, Arrays()
        inputs = InputSet.create(self.settings, examples.meta, labels_type(facts).per_position)
        for key, input in inputs.items():
            view = input_table(examples, key)
            input.state, fitted = input.fit_state(view, train)
            entries[key] = (view.meta if key else {}) | input.state.to_facts()
            entries[key] |= summary(input, view, train)
            if "embedding" in view and not input.per_position:
                encoder, fitted = fit_embeddings(
                    view, train, prepared_encoder(input.encoder_folder)
                )
                entries[key] |= encoder
            arrays |= prefixed(key, fitted)
        return Normaliser(facts | nested(entries), arrays)

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        labels = load_labels(normaliser.facts)
        inputs = self._inputs = InputSet.load(self.settings, normaliser, labels.per_position)

        def transform(block: Table) -> Columns:
            columns = inputs.transform(block)
            return columns | (
                labels.truth_columns(block, columns) if labels.has_truth(block) else {}
            )

        return transform

    def check_new(self, examples: Table, normaliser: Normaliser) -> None:
        labels = load_labels(normaliser.facts)
        if not labels.has_truth(examples):
            given = labels_type(examples.meta).noun
            raise StageworkError(
                f"the model predicts {labels.noun}, and these examples have {given}."
            )
        for key, input in InputSet.load(self.settings, normaliser, labels.per_position).items():
            input.check_new(input_table(examples, key))

    def notes(self) -> list[str]:
        return [note for input in self._inputs.values() for note in input.notes()]
