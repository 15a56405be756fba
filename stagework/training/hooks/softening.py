"""Lower the probe's confidence before fine-tuning, without changing its answers.

A probe that fits the training split leaves gradients only at the odd and the mislabelled examples,
and an encoder that is tuned on those alone gets no better.
"""

from stagework.pretrained.model import EncoderModel
from stagework.training.trainer import Hook, Trainer


class Softening(Hook):
    def __init__(self, model: EncoderModel) -> None:
        self._model = model

    def before_step(self, trainer: Trainer) -> None:
        # By now the probe itself has been validated, and is kept as the best model so far.
        if trainer.state.step == 0 and self._model.head.classify.weight.requires_grad:
            self._model.soften()
