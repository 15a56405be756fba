"""Write the files beside an export's graph: its settings, its code and its requirements."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from stagework.config import registry
from stagework.config.dependencies import PACKAGE as SOURCE
from stagework.config.dependencies import find_dependencies
from stagework.config.imports import find_helpers
from stagework.core.errors import StageworkError
from stagework.core.files import write_atomically, write_json
from stagework.inputs.input import input_kinds
from stagework.inputs.text.terms import is_of_terms
from stagework.inputs.text.tokens import TOKENIZER
from stagework.serving.export.runtime import DESCRIPTION, EXPORT_FORMAT
from stagework.serving.export.without_torch import HEAVY
from stagework.serving.networks import Member, TorchNetwork
from stagework.serving.saved import saved_source
from stagework.store.input_keys import by_input
from stagework.store.labels import label_kind
from stagework.store.normaliser import SAVED_ENCODER, Normaliser
from stagework.targets.labels import target_kind

PACKAGE = Path("model_io")  # what stagework's modules are called in an export
_NEVER_CALLED = {"pooch"}
_CUSTOM_IMPORTS = """from stagework.serving.export.without_torch import custom_task_parts

Predictor, Preprocessor, Settings = custom_task_parts(HERE)"""
_TRIAL = f"""
import pickle, sys
sys.modules.update(dict.fromkeys({(*HEAVY, "stagework")}))
import predict
predict.Model().network.predictions(pickle.load(sys.stdin.buffer))
"""
_ONLY_FOR = {
    "openpyxl": "xlsx files",
    "SimpleITK": "NRRD and MetaImage files",
    "pyarrow": "Parquet and zstd files",
    "soundfile": "recordings",
    "soxr": "recordings",
    "pydicom": "DICOM files",
    "rich": "progress on a terminal",
}


def write_description(
    member: Member, network: TorchNetwork, columns: list[str], folder: Path
) -> None:
    """Write the normaliser, tokenizers and settings. `columns` are a custom graph's inputs."""
    normaliser = network.learner.normaliser
    # The graph holds a built-in task's arrays, such as its word vectors.
    terms = {name: normaliser.arrays[name] for name in normaliser.arrays if is_of_terms(name)}
    Normaliser(normaliser.facts, normaliser.arrays if member.custom_task else terms).save(folder)
    for key, input in network.inputs.items():
        if (tokenizer := input.encoder_folder / TOKENIZER).is_file() and input.state.encoder:
            write_atomically(folder / SAVED_ENCODER / key / TOKENIZER, tokenizer.read_bytes())
    described = {
        "format_version": EXPORT_FORMAT,
        "task": member.saved.task,
        "labels": member.saved.card["labels"],
        "calibration": network.calibration,
        "batch_size": network.batch_size,
        "plan": {"columns": columns},
        "settings": network.settings.model_dump(mode="json"),
    }
    write_json(folder / DESCRIPTION, described)


def write_code(member: Member, network: TorchNetwork, folder: Path) -> None:
    """Write `predict.py`, the torch-free modules that it imports, and `requirements.txt`."""
    task, read = member.saved.task, saved_source(member.folder)
    imports = "\n".join(
        f"from {registry.module_name('tasks', task, part.lower())} import {part}"
        for part in ("Predictor", "Preprocessor", "Settings")
        if not member.custom_task
    )
    script = Path(__file__).with_name("predict.py.txt").read_text("utf-8")
    script = script.replace("$imports", imports or _CUSTOM_IMPORTS)
    (folder / "predict.py").write_text(script, "utf-8")
    copies = _custom_files(member.custom_task, member.folder) if member.custom_task else {}
    start = [folder / "predict.py", *copies, *([SOURCE / "toolkit.py"] if copies else [])]
    chosen = {
        "tasks": [] if copies else [task],
        "inputs": list(input_kinds(network.settings, network.facts).values()),
        "targets": [target_kind(network.facts), label_kind(network.facts)],
    }
    needed = find_dependencies(start, chosen, None, HEAVY)
    ours = (path for path in needed.files if path.is_relative_to(SOURCE))
    copies |= {path: PACKAGE / path.relative_to(SOURCE) for path in ours}
    for path, place in {**copies, folder / "predict.py": Path("predict.py")}.items():
        source = re.sub(rb"(?m)^(\s*(?:from|import) )stagework\b", rb"\1model_io", read(path))
        write_atomically(folder / place, source)
    (folder / PACKAGE / "__init__.py").write_text(
        '"""Reading and preprocessing, copied from stagework (MIT licence) as it trained."""\n'
    )
    has_tokenizer = member.custom_task or any(folder.rglob(TOKENIZER))
    has_tokenizer = has_tokenizer or any("tokenizer" in e for e in by_input(network.facts).values())
    unused = _NEVER_CALLED | (set() if has_tokenizer else {"tokenizers"})
    (folder / "requirements.txt").write_text(_requirements(needed.libraries - unused))


def _custom_files(task: Path, model: Path) -> dict[Path, Path]:
    """Map a custom task's file and its helpers to their places in the export."""
    helpers, places = find_helpers([task], model), {task: PACKAGE / "custom_task.py"}
    for path in helpers.files[1:]:
        root = next(root for root in (*helpers.roots, model) if path.is_relative_to(root))
        places[path] = path.relative_to(root)
    return places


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
