"""Read an encoder's input kind, preprocessing and pooling from its JSON files."""

from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.encoder import ENCODERS
from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.store.columns import Table

CONFIG = "config.json"
DESCRIPTION = "stagework.json"  # what `embed` worked out, kept beside the encoder's own files
_VARIANCE_FLOOR = 0.01  # of the mean variance: some dimensions of real encoders are constant
_MODALITY_BY_KEY = {  # of a configuration. The first that it has decides
    **dict.fromkeys(["num_mel_bins", "conv_stride"], "sound"),
    **dict.fromkeys(["num_channels", "patch_size"], "images"),
    "vocab_size": "texts",
}
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def optional_json(path: Path) -> Any:
    return read_json(path) if path.is_file() else {}


def check_input(name: str, folder: Path, kind: str) -> None:
    """Raise unless the folder holds a plain transformers encoder for this kind of input."""
    config = optional_json(folder / CONFIG)
    if "model_type" not in config:
        raise StageworkError(
            f"encoder: {name} is not a transformers model: its {CONFIG} names no model_type. "
            "Choose another. Models for timm are not read."
        )
    wanted, is_whisper = ENCODERS[kind].modality, config["model_type"] == "whisper"
    is_several = (
        config.get("is_encoder_decoder") or {"vision_config", "text_config"} & config.keys()
    )
    if is_several and not is_whisper:  # whose encoder is loaded alone
        raise StageworkError(
            f"encoder: {name} ({config['model_type']}) is several networks in one. "
            f"Choose a single encoder of {wanted}."
        )
    found = next((_MODALITY_BY_KEY[key] for key in _MODALITY_BY_KEY if key in config), None)
    if found != wanted:
        raise StageworkError(
            f"encoder: {name} encodes {found or 'neither texts, images nor sound'}, and this task "
            f"has {wanted}. Choose an encoder of {wanted}, or leave encoder empty."
        )


def sentence_modules(name: str, folder: Path) -> dict[str, Any]:
    """Read a sentence-transformers model's pooling and dense layers. Other models have none."""
    modules: dict[str, Any] = {}
    for module in optional_json(folder / "modules.json"):
        kind, path = module["type"].rpartition(".")[2], module["path"]
        is_inside = (folder / path).parent == folder and path != ".."
        if kind == "Pooling" and is_inside:
            config = read_json(folder / path / CONFIG)
            modes = config.get("pooling_mode") or [
                mode for key, mode in _POOLINGS.items() if config.get(f"pooling_mode_{key}")
            ]
            modules["pooling"] = [modes] if isinstance(modes, str) else modes
        elif kind == "Dense" and is_inside:
            modules.setdefault("dense", []).append(path)
        elif kind == "Normalize":
            modules["unit_length"] = True
        elif kind != "Transformer" or path:
            raise StageworkError(
                f"encoder: {name} has the module {kind} in '{path}', which stagework cannot run. "
                "Choose another encoder."
            )
    return modules


def image_preprocessing(name: str, folder: Path) -> dict[str, Any]:
    """Reduce `preprocessor_config.json` to a resize, a centre crop and channel statistics.

    `resize` is the length of the shorter side, or a height and a width.
    """
    config = optional_json(folder / "preprocessor_config.json")
    size, crop = config.get("size"), config.get("crop_size")
    if not size:
        raise StageworkError(
            f"encoder: {name} has no preprocessor_config.json with a size, so its preprocessing "
            "is unknown. Add that file, or choose another encoder."
        )
    kind = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    is_convnext = kind.startswith("ConvNext") or config.get("crop_pct")
    crops = crop and config.get("do_center_crop", True)
    if isinstance(size, int):
        is_short_side = is_convnext or (crops and not kind.startswith(("DeiT", "Beit")))
        size = {"shortest_edge": size} if is_short_side else {"height": size, "width": size}
    resize = size.get("shortest_edge") or [size["height"], size["width"]]
    shape = [resize, resize] if isinstance(resize, int) else resize
    if is_convnext and isinstance(resize, int):
        resize = int(resize / (config.get("crop_pct") or 0.875)) if resize < 384 else shape
    elif crops:
        shape = [crop, crop] if isinstance(crop, int) else [crop["height"], crop["width"]]

    # The models are given pixels from 0 to 1, so any other scale goes into the statistics.
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    statistics = {"mean": config.get("image_mean", 0.5), "deviation": config.get("image_std", 0.5)}
    if not config.get("do_normalize", True):
        statistics = {"mean": 0.0, "deviation": 1.0}
    return {
        "resize": resize,
        "shape": shape,
        "resample": config.get("resample", 3 if crops or is_convnext else 2),
        **{
            key: [value / scale for value in (values if isinstance(values, list) else [values])]
            for key, values in statistics.items()
        },
    }


def prepared_encoder(folder: Path) -> dict[str, Any]:
    """Return the description that `embed` wrote there. It is empty without an encoder."""
    return optional_json(folder / DESCRIPTION)


def fit_embeddings(
    examples: Table, train: np.ndarray, encoder: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the facts and arrays that standardise the embeddings by the `train` rows alone."""
    table = examples.select("embedding", "units")
    total = sum(block["embedding"].sum(0, np.float64) for _, block in table.blocks(train))
    mean = total / len(train)
    squares = (np.square(block["embedding"] - mean).sum(0) for _, block in table.blocks(train))
    variance = sum(squares) / len(train)
    deviation = np.sqrt(variance + _VARIANCE_FLOOR * np.mean(variance) + 1e-20)
    # If all examples are alike, rounding errors must not be blown up.
    deviation = np.maximum(deviation, 1e-3 * np.abs(mean).mean())
    arrays = {
        "embedding_mean": np.asarray(mean, np.float32),
        "embedding_deviation": np.asarray(deviation, np.float32),
    }
    return encoder_facts(encoder, len(train), int(table["units"][train].sum())), arrays


def encoder_facts(encoder: dict[str, Any], examples: int, units: int) -> dict[str, Any]:
    """Return the fields of an input's state that describe its encoder, if it has one."""
    if not encoder:
        return {}
    size = {"examples": examples, "units": units, "flops": units * encoder["flops_per_unit"]}
    shape = {"pairs": bool(encoder["pairs"]), "width": encoder["width"]}
    return {"encoder": encoder, "workload": size | shape}
