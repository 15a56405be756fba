"""The key `encoder`, and whether the chosen model uses it."""

from typing import Any

from stagework.config import registry
from stagework.config.params import mistakes_in, validate_own_keys, without_blanks
from stagework.config.section import Section
from stagework.core import paths

ENCODER_MODELS = ("probe", "finetune", "lora")
DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class EncoderParams(Section):
    """The top-level keys of `params.yaml` that decide on an encoder."""

    encoder: str | None = None
    model: str | None = None

    @property
    def named_encoder(self) -> str | None:
        name = (self.encoder or "").strip()
        return None if name.lower() in ("", "none") else name

    @property
    def used_encoder(self) -> str | None:
        """None also if the model is one that starts from scratch."""
        is_built_on_it = self.model in ENCODER_MODELS and self.model not in registry.custom(
            "models"
        )
        return self.named_encoder if is_built_on_it or not self.model else None


def parse_encoder_params(written: dict[str, Any]) -> EncoderParams:
    with mistakes_in(paths.PARAMS):
        return validate_own_keys(EncoderParams, without_blanks(written))
