"""An export's model card: the fullest one that the model has, with its commit and its graph."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from stagework.core import paths
from stagework.evaluation.markdown import escaped, markdown_table
from stagework.inference.model_card import (
    COMMIT_UNKNOWN,
    MODEL_CARD,
    identity,
    model_card,
    validation_section,
)
from stagework.pipeline.model_origin import commit_holding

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
    "pixels": "bytes, after resizing: images, height, width, channels",
    "voxels": "after resampling and normalising: scans, channels, x, y, z",
    "probabilities": "of each label, along the second axis",
    "predicted": "whether each label reaches its threshold; for classes, the answer's number",
    "value": "in the label's own units",
    "low": "the 90% interval's lower end",
    "high": "its upper end",
    "embedding": "of unit length; compare two by their product",
}


def export_card(
    model: Path,
    project: Path | None,
    graph: Path,
    notes: list[str],
    changes: Sequence[Sequence[object]],
) -> str:
    """`changes` is the table of what quantising did, if it was done."""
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
            rows.append([role, value.name, kind, shape, _MEANINGS.get(value.name.rstrip("01"), "")])
    return markdown_table(["", "name", "type", "shape", "meaning"], rows)
