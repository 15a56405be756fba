"""Find the project that made a model, and write the export's model card."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from ruamel.yaml import YAML

from stagework.core import paths
from stagework.core.commands import run_in
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.markdown import escaped, markdown_table
from stagework.serving.card import CARD, read_card
from stagework.serving.model_card import (
    COMMIT_UNKNOWN,
    MODEL_CARD,
    identity,
    model_card,
    validation_section,
)
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table

_USE = """## Using it

```sh
pip install -r requirements.txt
python predict.py INPUT
```

`model.onnx` is the network with its calibration. `model_io/` reads and preprocesses inputs, with
the settings in `export.json` and `normaliser.json`. The labels' order is that in `export.json`."""
_MEANINGS = {
    "ids": "token numbers, padded with 0",
    "mask": "true at real tokens",
    "types": "the encoder's token types",
    "second": "true from where the second text starts",
    "windows": "each window's share in each text or recording, whose inputs have a row for each",
    "frames": "log-mel spectra or samples: windows, frames of 10 ms, values",
    "real": "1 at the frames that are no padding",
    "spectrum": "the standardised statistics of the whole recording's spectra",
    "starts": "the place of each word's first token",
    "words": "true at real words",
    "hashes": "of each word: itself, its lower case, its start, its end and its shape",
    "photo": "bytes of the whole photo, at the encoder's size",
    "frame": "the affine map from a tile's centre, in tiles, to shares of its photo",
    "pixels": "bytes, after resizing: images, height, width, channels",
    "voxels": "after resampling and normalising: scans, channels, x, y, z",
    "number": "for each: its standard score, its rank from 0 to 1 or else -1, and 1 if blank",
    "terms": "the numbers of the text's TF-IDF terms, padded with 0",
    "weights": "their TF-IDF",
    "category": "its place in the normaliser's list, from 1, or else 0",
    "probabilities": "of each label, along the second axis",
    "predicted": "whether each label reaches its threshold; for classes, the answer's number",
    "value": "in the label's own units",
    "low": "the 90% interval's lower end",
    "high": "its upper end",
    "embedding": "of unit length; compare two by their product",
}


def find_project(model: Path) -> Path | None:
    """Find the project that holds this model: the working directory or a folder above the model."""
    card = (model / CARD).read_bytes()
    for root in (*model.resolve().parents, Path.cwd()):
        if any(path.read_bytes() == card for path in (root / paths.MODELS).rglob(CARD)):
            return root
    return None


def validation_examples(project: Path) -> tuple[Table, np.ndarray] | None:
    """Return the examples and the validation rows, unless the data has changed since training."""
    chunks, noted = project / paths.CHUNKS / "valid.h5", read_card(project / paths.BEST_MODEL)
    with suppress(OSError, StageworkError, KeyError):
        lock = project / paths.LOCK
        stages = YAML(typ="safe").load(lock)["stages"] if lock.exists() else {}
        made = _hash_of(stages.get("ingest", {}), "outs")
        used = _hash_of(stages.get("chunk", {}), "deps")
        if file_digest(chunks) == noted["chunks_sha256"]["valid"] and made == used:
            return read_table(project / paths.EXAMPLES), np.unique(read_table(chunks)["example"])
    return None


def _hash_of(stage: dict[str, list[dict[str, str]]], kind: str) -> list[str]:
    return [
        entry["md5"] for entry in stage.get(kind, []) if entry["path"] == paths.INGESTED.as_posix()
    ]


def commit_holding(project: Path) -> str | None:
    """Find the commit that first recorded the project's models, or the one they were built on."""
    with suppress(OSError, StageworkError, KeyError, TypeError):
        stages = YAML(typ="safe").load(project / paths.LOCK)["stages"]
        outs = (out for stage in stages.values() for out in stage.get("outs", []))
        (digest,) = (out["md5"] for out in outs if out["path"] == paths.MODELS.as_posix())
        commits = run_in(
            project, "git", "log", "--format=%H", f"-S{digest}", "--", paths.LOCK
        ).split()
        head = run_in(project, "git", "rev-parse", "HEAD").strip()
        return (
            commits[-1] if commits else f"none yet: it was trained with uncommitted work on {head}"
        )
    return None


def export_card(
    model: Path,
    project: Path | None,
    graph: Path,
    notes: list[str],
    changes: Sequence[Sequence[object]],
) -> str:
    """Return the export's README. `changes` is the table of what quantising did, if any."""
    # A card from `evaluate` has the test split, and one from `train` the validation split.
    pages = [*([project / paths.TESTED_CARD] if project else []), model / MODEL_CARD]
    texts = (page.read_text("utf-8", "replace") for page in pages if page.is_file())
    card = next((text for text in texts if identity(model) in text), None)
    card = card or model_card(model, validation_section(model))
    commit = project and commit_holding(project)
    card = card.replace(escaped(COMMIT_UNKNOWN), commit or "not known outside its project")
    parts = [card.rstrip(), _USE, _signature(graph), *map(escaped, notes)]
    if changes:
        about = (
            "This graph is int8. The measures above are the fp32 model's. "
            "The times are the exporting machine's."
        )
        parts += [about, markdown_table(changes[0], changes[1:])]
    return "\n\n".join(parts) + "\n"


def _signature(path: Path) -> str:
    graph, rows = onnx.load(path, load_external_data=False).graph, []
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            shape = " × ".join(str(axis.dim_value or "any") for axis in tensor.shape.dim)
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
            meaning = _MEANINGS.get(value.name.rpartition(".")[2].rstrip("01"), "")
            rows.append([role, value.name, kind, shape, meaning])
    return markdown_table(["", "name", "type", "shape", "meaning"], rows)
