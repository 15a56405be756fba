"""Run a pretrained image encoder, and keep a vector for each of its patches."""

from torch import Tensor
from torch.nn import functional

from stagework.inputs.image.encoder import ImageEncoder
from stagework.task import Batch


class PatchEncoder(ImageEncoder):
    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        """Return the patches row by row, flattened like any embedding."""
        pixels = (batch["photo"].permute(0, 3, 1, 2) / 255 - self.mean) / self.deviation
        states = self.network(pixel_values=pixels, **self._options).last_hidden_state.float()
        if states.ndim == 4:
            states = states.flatten(2).mT
        height, width = self.description["grid"]
        return functional.layer_norm(states[:, -height * width :], states.shape[2:]).flatten(
            1
        ), None


ENCODER = PatchEncoder
