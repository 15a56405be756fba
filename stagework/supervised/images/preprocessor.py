"""Add each image's identity, which verification and the pair objectives need."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised import preprocessor
from stagework.targets.identities.labels import identity_columns
from stagework.targets.labels import labels_type


class Preprocessor(preprocessor.Preprocessor):
    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        transform, seen = super().make_transform(normaliser), Counter[str]()
        if not labels_type(normaliser.facts).is_one_class:
            return transform
        return lambda block: {**transform(block), **identity_columns(block, seen)}
