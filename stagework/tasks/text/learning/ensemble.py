"""Unlike models, trained side by side, that answer together."""

import torch
from torch import Tensor, nn

from stagework.store.normaliser import Normaliser
from stagework.task import Batch
from stagework.tasks.text.learning.models import Aligner, Decomposable, Esim
from stagework.tasks.text.settings import Model


class Ensemble(Aligner):
    """In training it gives each member's logits, so that each learns by its own loss."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            [Esim(normaliser, settings), Decomposable(normaliser, settings)]
        )

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        readings = [member.read(batch) for member in self.members if isinstance(member, Aligner)]
        logits = torch.stack([logits for logits, _ in readings], 2)
        return logits if self.training else logits.mean(2), readings[0][1]
