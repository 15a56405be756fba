"""Networks that give logits for each word, shaped (windows, outputs, words)."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from stagework.config.encoder import ENCODER_MODELS
from stagework.layers.common import Dropout
from stagework.pretrained.model import WithEncoder
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.supervised.learner import SupervisedLearner

_ROWS = (20_000, 4000, 4000, 500)  # for the hashes of the lower case, start, end and shape
_VECTOR = 48
_DILATIONS = (1, 2, 4, 1)


class Tagger(nn.Module):
    """Hashed word features under dilated convolutions, which need no download."""

    def __init__(self, learner: "SupervisedLearner[Any]") -> None:
        super().__init__()
        settings, width = learner.settings.model, learner.settings.model.hidden
        self.tables = nn.ModuleList(nn.Embedding(rows, _VECTOR) for rows in _ROWS)
        for table in self.tables.parameters():
            nn.init.normal_(table, std=0.1)
        self.mix = nn.Linear(_VECTOR * len(_ROWS), width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in _DILATIONS)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, 1, n, n) for n in _DILATIONS)
        self.dropout, self.forget = Dropout(settings.dropout), nn.Dropout2d(2 * settings.dropout)
        self.head = learner.target.head(width)

    def forward(self, batch: Batch) -> Tensor:
        hashes = zip(self.tables, batch["hashes"].unbind(2)[1:], _ROWS, strict=True)
        vectors = torch.stack([table(own % rows) for table, own, rows in hashes], 2)
        # Whole features are dropped, so that a word that was never seen is told by the others.
        states = self.mix(self.forget(vectors.flatten(1, 2)[..., None]).view_as(vectors).flatten(2))
        for norm, layer in zip(self.norms, self.layers, strict=True):
            visible = self.dropout(norm(states)) * batch["words"][..., None]
            states = states + layer(visible.mT).mT.relu()
        return self.head(self.dropout(states)).mT


class EncoderTagger(WithEncoder):
    def __init__(self, name: str, learner: "SupervisedLearner[Any]") -> None:
        super().__init__(name, learner)
        self.dropout = Dropout(learner.settings.model.dropout)
        self.classify = learner.target.head(learner.encoder["width"])

    def load_encoder(self, has_embeddings: bool = False, folder: Any = None) -> None:
        super().load_encoder(False, folder)

    def start_tuning(self) -> set[str]:
        if not self.is_frozen:
            return super().start_tuning()
        self.load_encoder()
        assert self.encoder
        return {f"encoder.{name}" for name in self.encoder.requires_grad_(False).state_dict()}

    def head_rates(self) -> dict[str, float]:
        return {} if self.is_frozen else {"classify.": self._settings.train.head_lr}

    def forward(self, batch: Batch) -> Tensor:
        assert self.encoder
        return self.classify(self.dropout(self.encoder(batch)[0])).mT


MODELS: dict[str, Callable[["SupervisedLearner[Any]"], nn.Module]] = {
    "tagger": Tagger,
    **{name: partial(EncoderTagger, name) for name in ENCODER_MODELS},
}
