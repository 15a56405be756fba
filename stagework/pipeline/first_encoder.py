"""The encoder that `init` writes into a new project."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.encoder import DEFAULT_ENCODERS, MULTILINGUAL_ENCODER
from stagework.config.settings import Settings, parse_settings
from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.io.encoders.description import check_input
from stagework.io.encoders.hub import Unreachable, check_weights, pin_on_hub
from stagework.io.encoders.languages import SAMPLE_TEXTS, card_languages, foreign_languages
from stagework.io.sources.files import open_source
from stagework.io.sources.skips import Skips
from stagework.pipeline.overrides import overridden

_SAMPLED_BLOCKS = 10


def encoder_settings(
    params: str, overrides: dict[str, Any], given: str | None, source: Path | None
) -> dict[str, Any]:
    """Check all settings, and return those that an encoder adds."""

    def checked(encoder: str | None) -> Settings[Any]:
        return parse_settings(overridden(params, {**overrides, "encoder": encoder}), "init")

    task = overridden(params, {})["task"]
    kind = registry.task_part(task, "DataSections").input_kind
    usual = DEFAULT_ENCODERS[kind] if kind and source else None
    settings = checked(given or usual)
    encoder: str | Path | None = None
    if given and given.lower() != "none":
        encoder = _checked_encoder(given, kind)
    elif source and settings.encoder:
        encoder = _default_encoder(settings, source)
        checked(encoder)
    if not encoder:
        return {}
    # Encoders scale the shorter side to about 256, which a 16:9 photo then still has.
    return {
        "encoder": encoder,
        **({f"tasks.{task}.ingest.max_side": 456} if kind == "image" else {}),
    }


def _checked_encoder(given: str, kind: str) -> str | Path:
    """The pinned name of the encoder that the user asked for, or its folder."""
    if (folder := Path(given).expanduser()).is_dir():
        check_input(given, folder, kind)
        check_weights(given, folder)
        return folder.resolve()
    pin = pin_on_hub(given)
    check_input(pin.name, pin.files(weights=False), kind)
    return str(pin)


def _default_encoder(settings: Settings[Any], source: Path) -> str | None:
    """The pinned name of the encoder that suits the data, or None if the hub gives none."""
    kind = settings.sections.input_kind
    name, texts = DEFAULT_ENCODERS[kind], _sample_texts(settings, source) if kind == "text" else []
    if texts and (foreign := foreign_languages(texts, ["en"])):
        say(f"The texts look like {foreign}, not English, so the encoder is multilingual.")
        name = MULTILINGUAL_ENCODER
    try:
        pin = pin_on_hub(name, use_cache=False)
        known = card_languages(pin.files(weights=False)) if name == MULTILINGUAL_ENCODER else []
    except StageworkError as error:
        cause = "cannot be reached" if isinstance(error, Unreachable) else f"refused {name}"
        say(
            f"The Hugging Face hub {cause}, so no encoder is written, and the model will start "
            f"from scratch. That is usually much worse. When you can, set encoder to {name}."
        )
        return None
    if known and (foreign := foreign_languages(texts, known)):
        say(f"Even so, {foreign} is not a language that it knows. Look for an encoder that does.")
    say(f"The encoder is {pin}. --encoder chooses another, or none.")
    return str(pin)


def _sample_texts(settings: Settings[Any], source: Path) -> list[str]:
    """A fault in the data is left for `ingest` to explain, by which time it may be mended."""
    texts: list[str] = []
    reader = registry.task_part(settings.task, "Reader")(settings.sections)
    try:
        with closing(reader.read(open_source(source), Skips())) as blocks:
            for block in islice(blocks, _SAMPLED_BLOCKS):
                texts += [text[:1000] for text in block["text"]]
    except StageworkError as error:
        say(f"The texts cannot be read yet, so their language is not known: {error}")
    return texts[:: len(texts) // SAMPLE_TEXTS + 1]
