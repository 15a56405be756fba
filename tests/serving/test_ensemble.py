import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.inputs.volume.boxes import cut, volume
from stagework.inputs.volume.scans import read_scan
from stagework.serving.networks import Member
from stagework.supervised.volumes.learner import Learner as VolumesLearner
from stagework.supervised.volumes.reader import scan_columns
from tests.labelled import use_labels
from tests.projects import STAGES

TABLE = "data/raw/mine/table.csv"


def folds(project):
    """Two models, each with its own training split and normaliser, and their ensemble."""
    for fold in (0, 1):
        project.set({"fold": fold}).run(*STAGES[:-4], "train")
        shutil.copytree(paths.BEST_MODEL, f"fold{fold}")
    main(["ensemble", "fold0", "fold1", "-o", "both"])
    return [stagework.load(name) for name in ("fold0", "fold1", "both")]


def scored(capsys, *arguments):
    capsys.readouterr()
    main(["score", "both", *arguments, "--format", "json"])
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    return capsys.readouterr().err


@pytest.mark.parametrize("kind", ["class", "multilabel", "number"])
def test_an_ensemble_answers_with_its_members_mean(project, capsys, kind):
    use_labels(project, "texts", "number" if kind == "number" else "multilabel", epochs=2)
    project.set({"tasks.text.ingest.max_bad_share": 0.5})  # as classes, rows without tags are lost
    models = folds(project.set({"tasks.text.ingest.label_kind": kind}))
    shutil.rmtree(paths.MODELS)  # so that all rows are scored
    shutil.rmtree(paths.NORMALISER)
    first, second, both = (model.predict(TABLE) for model in models)
    means = (first.select_dtypes("floating") + second.select_dtypes("floating")) / 2
    assert not np.allclose(first[means.columns], means)
    pd.testing.assert_frame_equal(both[means.columns], means, atol=1e-6)

    found, truth = scored(capsys, TABLE, "--against", "fold0"), pd.read_csv(TABLE)
    if kind == "class":
        assert both["label"].tolist() == means.idxmax(axis=1).str[2:].tolist()
        right = (both["label"] == truth["tags"])[truth["tags"].notna()]
        assert found["measures"]["accuracy"] == pytest.approx(right.mean(), abs=1e-6)
        assert "no thresholds" in refusal(capsys, "predict", "both", TABLE, "--abstain", "0.9")
    elif kind == "number":
        error = metrics.mean_absolute_error(truth["score"], both["value"])
        assert found["measures"]["mae"] == pytest.approx(error, abs=1e-3)
    else:
        marks = (own.fillna("").str.contains("cold") for own in (truth["tags"], both["labels"]))
        cards = (json.loads(Path(f"fold{n}/card.json").read_text()) for n in (0, 1))
        threshold = np.mean([card["calibration"]["thresholds"]["cold"] for card in cards])
        assert list(marks)[1].tolist() == (means["p_cold"] >= threshold).tolist()
    assert found["trained_on"] is None


def test_masks_are_the_likeliest_class_of_the_mean(prepared, capsys, monkeypatch):
    project = prepared("volumes").set({"tasks.volumes.train.augment.reflect": [], "lr": 0.02})
    monkeypatch.setattr(VolumesLearner, "final_calibration", lambda *_: {})  # the plain mean
    model, name = folds(project)[2], "scan_01.nii.gz"
    shutil.rmtree(paths.MODELS)
    shutil.rmtree(paths.NORMALISER)
    model.predict(paths.TOY / "imagesTr" / name, "made")
    made, scan = (read_scan(Path(own, name)) for own in ("made", paths.TOY / "imagesTr"))

    total, shape = 0, np.array(scan.voxels.shape[1:])
    window = -(-np.maximum(shape, 16) // 4) * 4
    for folder in ("fold0", "fold1"):
        member = Member(Path(folder), torch.device("cpu"), False)
        chunks = member.chunks(scan_columns("", scan))
        box = cut(volume(chunks.table, "voxels", 0), (shape - window) // 2, window)
        with torch.no_grad():
            logits = member.saved.model({"voxels": torch.tensor(box[None]).float()})
        total += logits[0].softmax(0).numpy()
    assert np.array_equal(made.voxels, cut(total.argmax(0)[None], -((shape - window) // 2), shape))

    project.write(f"new/imagesTr/{name}", (paths.TOY / "imagesTr" / name).read_bytes())
    truth = read_scan(
        project.write(f"new/labelsTr/{name}", (paths.TOY / "labelsTr" / name).read_bytes())
    )
    expected = metrics.f1_score(
        truth.voxels.ravel(), made.voxels.ravel(), labels=[1, 2], average="macro"
    )
    found = scored(capsys, "new", "--report", "new.html")["measures"]
    assert found["dice"] == pytest.approx(expected, abs=1e-6)
    assert found["hd95"] > 0


def test_models_that_cannot_join_are_refused_and_nothing_is_written(text, capsys):
    shutil.copytree(text.run("train").root / paths.BEST_MODEL, "pairs")
    use_labels(text, "texts", "number", epochs=1).run(*STAGES[:-4], "train")
    best = str(paths.BEST_MODEL)
    assert "differ in their kind of label" in refusal(capsys, "ensemble", "pairs", best, "-o", "x")
    assert "two models or more" in refusal(capsys, "ensemble", best, f"./{best}", "-o", "x")
    assert "pairs exists" in refusal(capsys, "ensemble", best, "pairs", "-o", "pairs")
    assert not Path("x").exists()
    card = Path(shutil.copytree(best, "other"), "card.json")
    card.write_text(card.read_text().replace('"text": null', '"text": "title"'))
    assert "differ in their ingest.text" in refusal(capsys, "ensemble", best, "other", "-o", "x")
    main(["ensemble", best, str(paths.LAST_MODEL), "-o", "x"])
    assert "x is an ensemble" in refusal(capsys, "export", "x", "-o", "y")
