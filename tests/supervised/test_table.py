"""A model on several inputs: a number, a category and a text."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagework
from stagework.core.errors import StageworkError
from tests.encoders import use_encoder
from tests.projects import PREPARATION, STAGES
from tests.serving.test_export import assert_alike, export

COLUMNS = {"Age (years)": "number", "town": "category", "note": "text"}


def claims(count=900, seed=0):
    """The label is the majority of three votes, so any two columns give only 0.75."""
    rng = np.random.default_rng(seed)
    old, north, urgent = rng.random((3, count)) < 0.5
    return pd.DataFrame(
        {
            "Age (years)": np.round(rng.uniform(20, 40, count) + 40 * old, 2),
            "town": np.where(north, rng.choice(["Oban", "Wick"], count), "Hove"),
            "note": np.where(urgent, "the soup was cold", "the soup was lovely"),
            "paid": np.where(old * 1 + north + urgent > 1, "yes", "no"),
        }
    )


def use_table(project, table, columns=COLUMNS, **settings):
    project.write("data/raw/claims.csv", table.to_csv(index=False))
    ingest = {"label": "paid", "columns": columns}
    chosen = {"task": "table", "data": "data/raw/claims.csv", "tasks.table.ingest": ingest}
    return project.set({**chosen, "encoder": "none", **settings})


def test_a_number_a_category_and_a_text_are_learnt_together(project):
    use_table(project, claims()).run(*STAGES)
    assert project.metrics()["accuracy"] > 0.97
    assert project.metrics()["baseline"]["linear"]["accuracy"] > 0.97

    model, new = stagework.load("models/current/best"), claims(200, seed=1)
    answers = model.predict(new[["note", "paid", "town", "Age (years)"]])
    assert (answers["label"] == new["paid"]).mean() > 0.97
    with pytest.raises(StageworkError, match="lacks the columns 'town'"):
        model.predict(new.drop(columns="town"))

    new.loc[0, "Age (years)"], new.loc[1, "town"], new.loc[2, "note"] = None, "Rome", None
    new.to_csv("new.csv", index=False)
    from_file = model.predict("new.csv")
    assert np.allclose(from_file["p_yes"], model.predict(new)["p_yes"], atol=1e-6)
    export()
    assert len(assert_alike("new.csv")) == 200

    use_table(project, claims(), {**COLUMNS, "town": "ignore"}).run(*STAGES)
    assert project.metrics()["accuracy"] < 0.85


def test_each_text_column_has_its_encoder_lock_and_embeddings(project, tmp_path):
    table = claims(300).assign(title="a review")
    table["paid"] = table["Age (years)"] + 50 * table["note"].str.contains("cold")
    use_encoder(project, "sentence")
    columns, encoder = {**COLUMNS, "title": "text"}, "models/pretrained/sentence"
    use_table(project, table, columns, encoder=encoder).run(*STAGES)
    assert project.metrics()["rmse"] < 0.3 * table["paid"].std()
    assert list(json.loads(Path("encoder.lock").read_text())["inputs"]) == ["3_note", "4_title"]
    assert sorted(path.name for path in Path("data/embedded").iterdir()) == ["3_note", "4_title"]

    # Prediction runs the encoder that the model carries, where training read cached embeddings.
    Path("data").rename("elsewhere")
    answers = stagework.load("models/current/best").predict(table)
    assert np.sqrt(np.square(answers["value"] - table["paid"]).mean()) < 0.3 * table["paid"].std()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "ingest.columns is empty"),
        ({"town": "number"}, "in the column 'town', it is not a plain number"),
        ({"paid": "category"}, "lists the label"),
        ({"twon": "category"}, "not exactly one column 'twon'"),
        ({"town": "categroy"}, "Did you mean 'category'"),
        ({"town": "volume"}, "cannot have this kind of column"),
    ],
)
def test_a_wrong_column_is_named(project, columns, expected):
    with pytest.raises(StageworkError, match=expected):
        use_table(project, claims(40), columns).run(*PREPARATION)
