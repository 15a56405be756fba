"""An encoder's dense layers through oneDNN, against torch's own."""

import pytest
import torch
from torch.nn import functional

from stagework.core import paths
from stagework.core.files import read_json
from stagework.layers import dense
from stagework.pretrained.description import DESCRIPTION
from stagework.store.hdf5 import read_table
from tests.encoders import use_encoder
from tests.layers.test_fast_paths import assert_close, with_gradients
from tests.projects import PREPARATION

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(dense, "suits_processor", lambda: True)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [((130,), 64, 96), ((9, 15), 300, 256)])
def test_outputs_and_gradients_equal_torchs(rows, inputs, outputs, bias):
    torch.manual_seed(0)
    layer = dense.Linear(inputs, outputs, bias)
    values = torch.randn(inputs, *rows).movedim(0, -1).requires_grad_()  # not contiguous
    given = [values, *layer.parameters()]
    fast, plain = layer(values), functional.linear(*given)
    assert "Dense" in fast.grad_fn.name()
    assert_close(*(with_gradients(own.div_(3), given) for own in (fast, plain)), share=1e-5)


def test_a_gradient_has_a_gradient_too():
    torch.manual_seed(0)
    layer, values = dense.Linear(256, 256), torch.randn(128, 256, requires_grad=True)
    given, found = [values, *layer.parameters()], []
    for output in (layer(values), functional.linear(*given)):
        first = torch.autograd.grad(output.square().sum(), given, create_graph=True)
        found.append(torch.autograd.grad(sum(own.square().sum() for own in first), given))
    assert_close(*found)


@pytest.mark.parametrize("kind", ["bert", "dinov2"])
def test_embeddings_and_the_count_of_operations_do_not_depend_on_it(project, kind, monkeypatch):
    def embedded():
        project.run("ingest", "pin", "embed")
        vectors = torch.tensor(read_table(paths.EMBEDDINGS)["embedding"])
        return vectors, read_json(paths.ENCODER / DESCRIPTION)

    use_encoder(project, kind)
    plain, product, calls = embedded(), dense._product, []
    monkeypatch.setattr(dense, "_LEAST_ROWS", 1)
    monkeypatch.setattr(dense, "_LEAST_WIDTH", 1)
    monkeypatch.setattr(dense, "_product", lambda *own: calls.append(1) or product(*own))
    fast = embedded()
    assert calls
    assert_close(fast[:1], plain[:1])
    assert fast[1] == plain[1]


@pytest.mark.parametrize(("kind", "prepared"), [("bert", 200), ("resnet", 100)])
def test_tuning_a_transformer_keeps_no_kernels_for_old_shapes(project, kind, prepared):
    use_encoder(project, kind)
    project.set({"model": "finetune", "train.max_steps": 1}).run(*PREPARATION)
    (project.root / "shapes.py").write_text(
        "from pathlib import Path\n"
        "import torch\n"
        "from stagework.layers.dense import _product\n"
        "from tests.projects import Project\n"
        "Project(Path.cwd()).run('train')\n"
        "print('Trained', flush=True)\n"
        "torch.set_grad_enabled(False)\n"
        "for rows in [*range(128, 228)] * 2:\n"
        "    _product(torch.ones(rows, 8), torch.ones(8, 8))\n"
    )
    unset = "env -u ONEDNN_PRIMITIVE_CACHE_CAPACITY -u LRU_CACHE_CAPACITY"
    log = project.shell(f"{unset} python3 shapes.py", ONEDNN_VERBOSE="profile_create")
    assert log.rpartition("Trained")[2].count("cache_miss,cpu,inner_product") == prepared
