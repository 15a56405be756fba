"""Load and save a transformers model, from safetensors only and without running remote code."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from stagework.config import registry
from stagework.core.errors import StageworkError, listing
from stagework.devices.memory import is_out_of_memory
from stagework.layers.dense import Linear

LOCAL = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def loading(name: object) -> Iterator[Any]:
    """Yield transformers, which takes seconds to import, and turn its failures into one message."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except StageworkError:
        raise
    except Exception as error:  # a strange or damaged folder can raise nearly anything
        if is_out_of_memory(error) or getattr(error, "errno", None):
            raise
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which stagework never runs"
        raise StageworkError(
            f"the encoder {name} cannot be used ({cause}). Restore its files, or choose another."
        ) from None


def count_parameters(folder: Path, name: object) -> int:
    """Count from the configuration alone, so that the weights need not be downloaded first."""
    with loading(name) as transformers, torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
        network = transformers.AutoModel.from_config(
            config, attn_implementation="eager", trust_remote_code=False
        )
    return sum(parameter.numel() for parameter in network.parameters())


def load_network(folder: Path, name: object = None) -> Any:
    if not (folder / "config.json").is_file():
        raise StageworkError(f"the encoder is missing from {folder}. Restore or rebuild it.")
    with loading(name or folder) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
        fused = getattr(transformers.MODEL_MAPPING[type(config)], "_supports_sdpa", False)
        loader, more = transformers.AutoModel, {}
        if config.model_type == "whisper":  # whose decoder only writes text
            loader = transformers.models.whisper.modeling_whisper.WhisperEncoder
            more = {"key_mapping": {r"^(model\.)?encoder\.": ""}}
        network, report = loader.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            # Named here, since a configuration could otherwise ask for a kernel from the hub.
            attn_implementation="sdpa" if fused else "eager",
            output_loading_info=True,
            **more,
            **LOCAL,
        )
    unused = ("pooler.", "masked_spec_embed")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise StageworkError(
            f"the encoder {name or folder} lacks the weights {listing(missing, 3)}, which would be "
            "random. Restore its files, or choose another."
        )
    # BERT's pooler serves a pretraining task, and many checkpoints have no weights for it.
    if any(key.startswith("pooler.") for key in network.state_dict()):
        network.pooler = None
    if hasattr(network, "masked_spec_embed"):  # which only pretraining uses, too
        nn.init.zeros_(network.masked_spec_embed)
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
    return network.eval()


def save_network(
    network: Any, folder: Path, weights: dict[str, torch.Tensor] | None = None
) -> None:
    """Write it under the names that every version of transformers reads."""
    is_part = network.config.model_type == "whisper"  # whose names have lost their prefix
    network.save_pretrained(folder, state_dict=weights, save_original_format=not is_part)
    # safetensors makes a file that only its owner may read.
    shutil.copymode(folder / "config.json", folder / "model.safetensors")


class Encoder(nn.Module):
    """A pretrained network with its pooling, which gives each example one vector.

    It stays in evaluation mode: there is no dropout, and batch statistics do not change.
    So fine-tuning starts from exactly the embeddings that the probe was fitted on.
    """

    def __init__(self, network: Any, folder: Path, description: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.description = network, description

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def load_encoder(folder: Path, description: dict[str, Any], network: Any = None) -> Encoder:
    wrap = registry.plugin("inputs", description["input"], "encoder").ENCODER
    return wrap(load_network(folder) if network is None else network, folder, description).eval()
