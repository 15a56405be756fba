"""The key `encoder`, and whether the chosen model uses it."""

from pathlib import Path
from typing import Any, NamedTuple

from stagework.config import registry
from stagework.config.data import DataSections
from stagework.config.params import mistakes_in, validate_own_keys, without_blanks
from stagework.config.section import Section
from stagework.config.tuning import Effort
from stagework.core import paths

BLEND = "blend"  # the model that is a weighted sum of the candidates
ENCODER_MODELS = ("probe", "finetune", "lora")


class Encoders(NamedTuple):
    """What an input's encoder must read, and the defaults for it."""

    modality: str
    usual: str
    larger: str  # for the best effort


_DINO = Encoders("images", "facebook/dinov2-small", "facebook/dinov2-base")
ENCODERS = {
    "text": Encoders("texts", "intfloat/e5-small-v2", "intfloat/e5-base-v2"),
    "words": Encoders("texts", "distilbert/distilroberta-base", "FacebookAI/roberta-base"),
    "image": _DINO,
    "tiles": _DINO,
    "audio": Encoders("sound", "openai/whisper-small", "openai/whisper-small"),
}
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class EncoderParams(Section):
    """The top-level keys of `params.yaml` that decide on an encoder."""

    encoder: str | None = None
    model: str | None = None
    effort: Effort = "standard"

    @property
    def chosen_model(self) -> str | None:
        """The model that is named. `auto` and `blend` say that none is."""
        is_open = self.model in ("auto", BLEND) and self.model not in registry.custom("models")
        return None if is_open else self.model

    def default_encoder(self, kind: str) -> str:
        return ENCODERS[kind].larger if self.effort == "best" else ENCODERS[kind].usual

    @property
    def named_encoder(self) -> str | None:
        name = (self.encoder or "").strip()
        return None if name.lower() in ("", "none") else name

    def used_encoder(self, sections: DataSections, data: str) -> str | None:
        """Name the encoder that the model is built on. `pin` may swap a default by language.

        An empty `encoder` means the default for the user's own files. The named sets and `toy`
        start from scratch, so that they need no hub, and so does a model with word vectors.
        """
        model = self.chosen_model or ""
        # The linear model of images reads their embeddings, and that of texts their words.
        is_linear = model == "linear" and model not in registry.custom("models")
        may_use = is_built_on_encoder(model) or (is_linear and sections.input_kind == "image")
        if sections.input_kind and model and not may_use:
            return None
        if self.encoder or not sections.encoder_kind:
            return self.named_encoder
        is_path = "/" in data or Path(data).is_file()
        is_wanted = is_built_on_encoder(model) or (is_path and not sections.word_vectors)
        return self.default_encoder(sections.encoder_kind) if is_wanted else None


def is_built_on_encoder(model: str) -> bool:
    """Whether the model uses an encoder. A custom file hides a built-in model of its name."""
    return model in ENCODER_MODELS and model not in registry.custom("models")


def parse_encoder_params(written: dict[str, Any]) -> EncoderParams:
    with mistakes_in(paths.PARAMS):
        return validate_own_keys(EncoderParams, without_blanks(written))
