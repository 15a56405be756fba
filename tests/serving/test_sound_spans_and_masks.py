"""Recordings, spans and photos' masks get all that the other tasks have."""

import base64
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.training.step import TrainStep
from tests.projects import STAGES
from tests.serving.test_server import serving
from tests.toys import TOY_MODELS, use_toy
from tests.training.breaking import Killed, break_off, kill, resume

MODELS = [case for case in TOY_MODELS if case[0] != "table"]
MORE = [("audio", "whisper", None), ("spans", "bert", "probe"), ("mask", "resnet", "lora")]
TEXTS = ["Alra moved to Moli last year .", "In Bosun , nobody had heard of Elfi . " * 40]


def toy(project, kind, encoder, model):
    return use_toy(project, kind, encoder, model).run(*STAGES[:-1])


def inputs(kind):
    return TEXTS if kind == "spans" else sorted(paths.TOY.glob("[!m]*/*.*"))[::17]


def answers(model, kind):
    table = stagework.load(model).predict(inputs(kind))
    if kind == "mask":
        return np.array([np.asarray(Image.open(path)) for path in table["output"]])
    return table["spans"].tolist() if kind == "spans" else table.filter(like="p_").to_numpy()


@pytest.mark.parametrize(("kind", "encoder", "model"), MODELS)
def test_a_killed_run_ends_with_the_same_bytes(project, kind, encoder, model):
    unbroken = toy(project, kind, encoder, model).outputs()
    break_off(project, TrainStep, "update", 6, kill, Killed)
    assert resume(project, step=4).outputs() == unbroken


@pytest.mark.parametrize(("kind", "encoder", "model"), MORE)
def test_score_gives_what_evaluate_gave(project, capsys, kind, encoder, model):
    measured = toy(project, kind, encoder, model).run("evaluate").metrics()
    new = shutil.copytree(paths.TOY, project.root / "new")
    for name in pd.read_csv(paths.LISTED_ASSIGNMENT).query("split != 'test'")["id"]:
        (new / name.partition(":")[0]).unlink(missing_ok=True)
    capsys.readouterr()
    main(["score", str(paths.BEST_MODEL), str(new), "--format", "json", "--report", "new.html"])
    scored = json.loads(capsys.readouterr().out)
    headline = scored["headline"]
    assert headline == {"audio": "accuracy", "spans": "span_f1", "mask": "mean_iou"}[kind]
    assert scored["measures"][headline] == pytest.approx(measured[headline], abs=1e-3)
    low, high = scored["intervals"][headline]
    assert low <= scored["measures"][headline] <= high


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "encoder", "model"), [*MODELS, MORE[0]])
def test_an_export_and_its_server_answer_as_the_model_does(project, kind, encoder, model):
    toy(project, kind, encoder, model)
    main(["export", str(paths.BEST_MODEL), "-o", "exported"])
    expected, exported = answers(paths.BEST_MODEL, kind), answers("exported", kind)
    first = inputs(kind)[0]
    record = (
        {"text": first}
        if kind == "spans"
        else {"file": base64.b64encode(first.read_bytes()).decode()}
    )
    with serving("exported") as call:
        status, (served,) = call("/predict", [record])
    assert status == 200
    if kind == "spans":
        assert exported == expected and served["spans"] == expected[0]
    elif kind == "mask":
        assert (exported == expected).mean() > 0.999
        assert np.array_equal(
            Image.open(io.BytesIO(base64.b64decode(served["output"]))), exported[0]
        )
    else:
        assert exported == pytest.approx(expected, abs=1e-4)
        assert served["p_falling"] == pytest.approx(expected[0, 0], abs=1e-4)
