"""Pin an encoder to a revision on the hub or to a folder, and get its files."""

import hashlib
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.core.hashing import file_digest
from stagework.core.tracking import tracked_path
from stagework.pretrained.description import CONFIG

_COMMIT = re.compile("[0-9a-f]{40}")
# Only data: never code, pickles, or the other frameworks' copies of the weights.
_DESCRIPTIONS = ["*.json", "*.txt", "*.model", "README.md"]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "*_Dense/model.safetensors"]
_OTHER_FRAMEWORKS = ["onnx/*", "openvino/*", "coreml/*"]


class Unreachable(StageworkError):
    """The hub gave no answer."""


@dataclass(frozen=True)
class Pin:
    """An encoder's version. `revision` is a commit on the hub, or the hash of a folder's files."""

    name: str
    revision: str
    is_folder: bool = False

    def __str__(self) -> str:
        return self.name if self.is_folder else f"{self.name}@{self.revision}"

    def files(self, weights: bool) -> Path:
        """Return the encoder's folder, downloading what the hub's cache lacks."""
        if self.is_folder:
            return Path(self.name)
        from huggingface_hub import errors, hf_hub_download, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        shows_bars = weights and sys.stderr.isatty()
        with _hub_errors(self.name), nullcontext() if shows_bars else disable_progress_bars():
            folder = snapshot_download(
                self.name,
                revision=self.revision,
                allow_patterns=_DESCRIPTIONS + (_WEIGHTS if weights else []),
                ignore_patterns=_OTHER_FRAMEWORKS,
            )
            # Offline, that gives whatever part is cached. This tells if the hub was to blame.
            for file in _missing_weights(Path(folder)) if weights else ():
                if file.endswith(".safetensors"):
                    with suppress(errors.RemoteEntryNotFoundError):
                        hf_hub_download(self.name, file, revision=self.revision)
        return Path(folder)


def pin_encoder(written: str) -> Pin:
    """Resolve a value of `encoder`."""
    if (folder := local_folder(written)) is not None:
        return Pin(folder.as_posix(), _folder_digest(folder), is_folder=True)
    return pin_on_hub(written)


def pin_on_hub(written: str) -> Pin:
    """Resolve a name to a commit. If the hub cannot be reached, its cache is used."""
    name, _, revision = written.partition("@")
    if _COMMIT.fullmatch(revision):
        return Pin(name, revision)

    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # A download by branch notes its commit in the cache, and is retried if the hub is busy.
    with _hub_errors(written), disable_progress_bars():
        config = hf_hub_download(name, CONFIG, revision=revision or None, etag_timeout=20)
    return Pin(name, Path(config).parent.name)


def local_folder(written: str) -> Path | None:
    """Return the folder under `models/pretrained/` that is meant, or None for a name on the hub."""
    inside = paths.PRETRAINED / written
    is_path = written.startswith((".", "/", "~", f"{paths.PRETRAINED}/")) or written.count("/") > 1
    if not (inside.exists() or Path(written).exists() or (is_path and "@" not in written)):
        return None
    folder = tracked_path(str(inside) if inside.exists() else written, "encoder", paths.PRETRAINED)
    if not (folder / CONFIG).is_file():
        raise StageworkError(
            f"encoder: {folder} has no {CONFIG}. Give the folder that save_pretrained wrote."
        )
    return folder


def _missing_weights(folder: Path) -> list[str]:
    index, wanted = folder / "model.safetensors.index.json", {"model.safetensors"}
    if index.is_file() and not (folder / "model.safetensors").is_file():
        wanted = set(read_json(index).get("weight_map", {}).values())
    return sorted(file for file in wanted if not _is_safetensors(folder / file))


def _is_safetensors(path: Path) -> bool:
    return path.suffix == ".safetensors" and path.is_file()


def check_weights(name: str, folder: Path) -> None:
    """Raise unless the folder holds all of its weights as safetensors."""
    if missing := _missing_weights(folder):
        raise StageworkError(
            f"encoder: {name} has no {missing[0]}. Only safetensors files are read, since pickled "
            "weights can run code. Choose another encoder, or convert this one with "
            f"save_pretrained and put it under {paths.PRETRAINED}/."
        )


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            digest.update(f"{name.as_posix()!a} {file_digest(path)}".encode())
    return digest.hexdigest()


def _no_answer(name: str, cause: str) -> str:
    return (
        f"encoder: the Hugging Face hub cannot be reached ({cause}), and its cache lacks {name}. "
        "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE. Or download the encoder elsewhere, "
        f"put its folder under {paths.PRETRAINED}/, and name that. With encoder: none, the model "
        "starts from scratch."
    )


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would narrate each retry
    try:
        yield
    except StageworkError:
        raise
    except Exception as failure:  # the hub's and its HTTP client's errors share no narrower base
        if isinstance(failure, OSError) and failure.errno and not failure.__cause__:
            raise  # the disk's
        error = failure
        if isinstance(failure, errors.LocalEntryNotFoundError):
            error = failure.__cause__ if isinstance(failure.__cause__, Exception) else failure
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.GatedRepoError):
            cause = (
                f"{name} is gated. Accept its terms on its Hugging Face page, and log in with "
                "'hf auth login' or set HF_TOKEN."
            )
        elif isinstance(error, errors.RevisionNotFoundError):
            cause = f"{name} has no such revision. Correct or remove what follows the @."
        elif isinstance(error, errors.RemoteEntryNotFoundError):
            cause = f"{name} has no {CONFIG}, so it is not a transformers model. Choose another."
        elif isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            cause = (
                f"'{name}' is no folder under {paths.PRETRAINED}/, and the Hugging Face hub has no "
                "such model that you may read. Check the name, which has the form owner/model. "
                "For a private model, log in with 'hf auth login' or set HF_TOKEN."
            )
        else:
            told = f"it answered {status}" if status else type(error).__name__
            raise Unreachable(_no_answer(name, told)) from None
        raise StageworkError(f"encoder: {cause}") from None
