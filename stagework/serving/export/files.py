"""The files beside an export's graph: its settings, its code and its requirements."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.imports import find_helpers
from stagework.core.errors import StageworkError, listing
from stagework.core.files import write_json
from stagework.inputs.text.tokens import TOKENIZER
from stagework.serving.export.bundle import PACKAGE, Bundle
from stagework.serving.export.runtime import DESCRIPTION
from stagework.serving.networks import TorchNetwork
from stagework.serving.saved import saved_source
from stagework.store.normaliser import SAVED_ENCODER, Normaliser

FORMAT_VERSION = 1
_HEAVY = ("torch", "torchvision", "transformers", "dvc", "stagework")
_ONLY_FOR = {
    "openpyxl": "xlsx files",
    "SimpleITK": "NRRD and MetaImage files",
    "pyarrow": "Parquet and zstd files",
    "pydicom": "DICOM files",
    "rich": "progress on a terminal",
}
_TRIAL = f"""
import pickle, sys
sys.modules.update(dict.fromkeys({_HEAVY}))
import predict
network, examples = predict.Model().network, pickle.load(sys.stdin.buffer)
(network.mask if "mask_values" in network.facts else network.answers)(examples)
"""


def write_description(network: TorchNetwork, plan: dict[str, Any], folder: Path) -> None:
    normaliser = network.learner.normaliser
    # The graph holds a built-in task's arrays, such as its word vectors.
    arrays = normaliser.arrays if _own_task(network) else {}
    Normaliser(normaliser.facts, arrays).save(folder)
    if network.facts.get("encoder", {}).get("input") == "text":
        (folder / SAVED_ENCODER).mkdir()
        shutil.copyfile(normaliser.encoder_folder / TOKENIZER, folder / SAVED_ENCODER / TOKENIZER)
    described = {
        "format_version": FORMAT_VERSION,
        "task": network.task,
        "labels": network.saved.card["labels"],
        "calibration": network.calibration,
        "batch_size": network.batch_size,
        "plan": plan,
        "settings": network.settings.model_dump(mode="json"),
    }
    write_json(folder / DESCRIPTION, described)


def _own_task(network: TorchNetwork) -> Path | None:
    with registry.custom_code_in(network.folder):
        return registry.custom("tasks").get(network.task)


def write_code(network: TorchNetwork, folder: Path) -> None:
    """Write `predict.py`, what it imports, and `requirements.txt`."""
    own, task = _own_task(network), f"{PACKAGE}.tasks.{network.task}"
    imports = [
        f"from {task}.data_settings import DataSections as Settings",
        f"from {task}.predictor import Predictor",
        f"from {task}.preprocessor import Preprocessor",
    ]
    if own:
        imports = [
            f"from {PACKAGE}.inference.reader_predictor import ReaderPredictor as Predictor",
            f"from {PACKAGE}.own_task import Preprocessor, Reader, Settings",
        ]
    script = Path(__file__).with_name("predict.py.txt").read_text("utf-8")
    script = script.replace("$imports", "\n".join(imports))
    script = script.replace("$arguments", "self.network, Reader" if own else "self.network")
    roots = [network.folder, *find_helpers([own] if own else [], network.folder).roots]
    bundle = Bundle(roots, {"stagework.own_task": own} if own else {}, saved_source(network.folder))
    bundle.add_script(script)
    if heavy := sorted(bundle.libraries.intersection(_HEAVY)):
        raise StageworkError(
            f"the task's Settings, Reader or Preprocessor uses {listing(heavy)}, which an export "
            "must do without. Use NumPy there, or move that work into the model."
        )
    bundle.write(folder)
    (folder / "predict.py").write_text(script, "utf-8")
    unused = (
        set()
        if "tokenizer" in network.facts or (folder / SAVED_ENCODER).exists() or own
        else {"tokenizers"}
    )
    (folder / "requirements.txt").write_text(_requirements(bundle.libraries - unused))


def _requirements(libraries: set[str]) -> str:
    providers, lines = metadata.packages_distributions(), []
    for library in libraries:
        note = f"  # only for {_ONLY_FOR[library]}" if library in _ONLY_FOR else ""
        names = {"ruamel.yaml"} if library == "ruamel" else set(providers.get(library, ()))
        lines += [f"{name}=={metadata.version(name)}{note}\n" for name in names]
    return "".join(sorted(lines, key=lambda line: ("#" in line, line.lower())))


def try_alone(folder: Path, pickled_example: bytes) -> None:
    """Answer one example with `predict.py`, in a process that cannot import torch or stagework."""
    command = [sys.executable, "-B", "-c", _TRIAL]
    done = subprocess.run(
        command, cwd=folder, input=pickled_example, capture_output=True, check=False
    )
    if done.returncode:
        cause = (done.stderr.decode(errors="replace").strip().splitlines() or [""])[-1]
        raise StageworkError(
            f"the export's predict.py does not run without torch and stagework: {cause}"
        )
