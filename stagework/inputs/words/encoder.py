"""Run a pretrained text encoder, and take each word's state from its first token."""

from torch import Tensor

from stagework.inputs.text.encoder import token_states
from stagework.pretrained.network import Encoder
from stagework.task import Batch


class WordsEncoder(Encoder):
    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        states = token_states(self.network, batch, 0)
        return states.gather(1, batch["starts"][..., None].expand(-1, -1, states.shape[2])), None


ENCODER = WordsEncoder
