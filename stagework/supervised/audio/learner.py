"""The learner of the audio preset, and its network without an encoder."""

from typing import cast

from torch import nn

from stagework.inputs.audio.body import SpectrogramNet
from stagework.inputs.audio.input import AudioInput
from stagework.layers.common import Dropout
from stagework.pretrained.model import MODELS_ON_ENCODER
from stagework.supervised.audio.settings import Settings
from stagework.supervised.learner import InputsLearner


def _cnn(learner: "Learner") -> nn.Module:
    settings, audio = learner.settings.model, cast(AudioInput, learner.input_set[""])
    body = SpectrogramNet(audio, settings.width, settings.norm)
    return nn.Sequential(body, Dropout(settings.dropout), learner.target.head(body.width))


class Learner(InputsLearner[Settings]):
    models = {
        "cnn": _cnn,
        "majority": lambda learner: learner.target.prior("spectrum"),
        **MODELS_ON_ENCODER,
    }
