"""People and other repeated ids stay in one split, and ordinary categories do not."""

import numpy as np
import pandas as pd
import pytest

from stagework.core.errors import StageworkError
from tests.source_files import nifti, picture


def tickets(count=400, people=80, **columns):
    """Rows whose label depends only on `who`. Each column is a function of the frame."""
    rng = np.random.default_rng(0)
    who = rng.integers(0, people, count)
    frame = pd.DataFrame({"who": who, "text": [f"text {n}" for n in range(count)]})
    frame["label"] = rng.choice(["a", "b"], people)[who]
    return frame.assign(**columns)


def csv(frame):
    return frame.drop(columns="who").to_csv(index=False)


def crossing(assignment, who):
    kept = assignment.assign(who=list(who)).query("split != 'dropped'")
    return (kept.groupby("who")["split"].nunique() > 1).sum()


def unrelated_labels(frame):
    return np.random.default_rng(1).choice(["a", "b"], len(frame))


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("patient_id", ["P{}", "p{}"]),
        ("Customer ID", ["{}", "{}.0"]),
        ("userId", ["{:03}", "{}"]),
        ("speaker", ["s {}"]),
        ("subject", ["S{}"]),
        ("group", ["{}"]),
    ],
)
def test_a_person_is_known_by_the_columns_name_in_any_spelling(ingest, name, spellings):
    frame = tickets(label=unrelated_labels)
    frame[name] = [spellings[n % len(spellings)].format(who) for n, who in enumerate(frame["who"])]
    found = ingest("text", {"a.csv": csv(frame)})
    assert not crossing(assignment := found.assignment(), frame["who"])
    assert assignment["group"].nunique() == frame["who"].nunique()
    assert list(assignment["label"]) == list(frame["label"])
    assert f"keeping each '{name}' together" in found.inferred
    assert "(tasks.text.ingest.group)" in found.inferred
    assert crossing(ingest("text", {"a.csv": csv(frame)}, group="none").assignment(), frame["who"])


def test_rows_without_a_person_are_never_tested(ingest):
    frame = tickets(user_id=lambda frame: frame["who"].astype(str))
    frame.loc[::4, "user_id"] = ["", "n/a"] * 50
    assignment = ingest("text", {"a.csv": csv(frame)}).assignment()
    assert set(assignment["split"][::4]) == {"train"}
    assert set(assignment["split"]) == {"train", "valid", "test"}


def test_a_text_that_everyone_writes_joins_nobody_and_is_not_tested(ingest):
    frame = tickets(customer=lambda frame: frame["who"])
    frame.loc[::3, "text"] = "Thanks"
    assignment = ingest("text", {"a.csv": csv(frame)}).assignment()
    assert not crossing(assignment, frame["who"])
    assert set(assignment["split"][::3]) == {"train", "dropped"}
    assert (assignment["split"] == "test").sum() > 20


def test_a_second_table_gives_the_person(ingest):
    frame = tickets(label=unrelated_labels, ticket=range(400))
    people = pd.DataFrame({"Ticket": frame["ticket"], "client_id": frame["who"]})[::-1]
    found = ingest("text", {"a.csv": csv(frame), "who.csv": people.to_csv(index=False)})
    assert not crossing(found.assignment(), frame["who"])
    assert not found.skipped


@pytest.mark.parametrize(
    ("layout", "tables"),
    [
        ("{label}/patient{who:03}_slice{n}.png", []),
        ("{label}/Subject {who}/{n}.png", []),
        ("patient{who}/{label}/{n}.png", []),
        ("{label}/subset{n}_speaker-{who}.png", []),
        ("{label}/lesion{who}_{n}.png", []),
        ("all/patient{who:05}/study{n}/view.png", [["label"]]),
        ("all/{n}.png", [["label", "lesion_id"]]),
        ("all/{n}.png", [["label"], ["patient_id", "age"]]),
        ("{label}/{n}.png", [["lesion_id"]]),
    ],
)
def test_images_of_one_person_stay_together(ingest, layout, tables):
    frame = tickets(120, 30, lesion_id=lambda frame: "L" + frame["who"].astype(str))
    frame = frame.assign(patient_id=frame["who"], age=frame["who"] + 20)
    frame["image"] = [layout.format(n=n, **row) for n, row in frame.iterrows()]
    files = {name: picture(n) for n, name in enumerate(frame["image"])}
    for number, names in enumerate(tables):
        files[f"table_{'ab'[number]}.csv"] = frame[["image", *names]].to_csv(index=False)
    assignment = ingest("images", files).assignment().loc[frame["image"]]
    assert list(assignment["label"]) == list(frame["label"])
    assert assignment["group"].nunique() == frame["who"].nunique()
    assert not crossing(assignment, frame["who"])


def test_the_innermost_person_of_a_path_counts_and_subset_is_none(ingest):
    mask = nifti(voxels=np.resize(np.uint8([0, 1, 2]), (6, 6, 6)))
    files = {}
    for n in range(12):
        name = f"user{n % 2}/subset{n % 3}/patient{n // 2}_scan{n}"
        files |= {f"{name}.nii.gz": nifti(n), f"{name}_mask.nii.gz": mask}
    assignment = ingest("volumes", files).assignment()
    assert sorted(assignment["group"]) == sorted([f"patient{n}" for n in range(6)] * 2)
    assert set(assignment["label"]) == {"1|2"}


def test_people_that_are_the_classes_are_not_kept_apart(ingest):
    files = {f"subject{n % 3}/{n}.png": picture(n) for n in range(30)}
    assignment = ingest("images", files).assignment()
    assert (assignment.groupby("label")["split"].nunique() == 3).all()


@pytest.mark.parametrize("kind", ["class", "number"])
@pytest.mark.parametrize("spelling", ["K{}", "{}", "name {}"])
def test_an_id_of_any_name_is_recognised_by_its_labels(ingest, spelling, kind):
    frame = tickets(x=lambda frame: frame["who"].map(spelling.format))
    if kind == "number":
        rng = np.random.default_rng(0)
        frame["label"] = rng.normal(size=80)[frame["who"]] + rng.normal(0, 0.3, 400)
    assert not crossing(ingest("text", {"a.csv": csv(frame)}).assignment(), frame["who"])


def by_label(frame, values, rng):
    """Values of which each mostly has one label."""
    is_b = (frame["label"] == "b") ^ (rng.random(len(frame)) < 0.1)
    return 2 * rng.integers(0, values // 2, len(frame)) + is_b


NO_IDS = {
    "channel": lambda frame, rng: by_label(frame, 6, rng).map("c{}".format),
    "shop_id": lambda frame, rng: by_label(frame, 16, rng),
    "city": lambda frame, rng: by_label(frame, 60, rng).map("town {}".format),
    "order_ref": lambda frame, rng: rng.integers(0, 100, len(frame)),
    "visits": lambda frame, rng: rng.integers(0, 50, len(frame)) + 40 * (frame["label"] == "b"),
    "weight": lambda frame, rng: frame["who"] + 0.5,
    "subject": lambda frame, rng: rng.choice(["My bill", "Log in", "Hi", "Help", "Refund"], 400),
    "speaker": lambda frame, rng: rng.choice(["agent", "caller"], len(frame)),
    "customer_type": lambda frame, rng: rng.choice(list("abcdef"), len(frame)),
}


@pytest.mark.parametrize("name", NO_IDS)
def test_an_ordinary_column_changes_nothing(ingest, name):
    frame = tickets()
    plain = ingest("text", {"a.csv": csv(frame)}).assignment()
    frame[name] = NO_IDS[name](frame, np.random.default_rng(2))
    assert ingest("text", {"a.csv": csv(frame)}).assignment().equals(plain)


def test_a_code_for_the_class_is_no_id(ingest):
    frame = tickets(label=lambda frame: frame["who"].map("intent {}".format))
    assignment = ingest("text", {"a.csv": csv(frame.assign(code=frame["who"]))}).assignment()
    assert assignment["group"].nunique() == 400


def test_a_given_split_loses_its_shared_people_but_is_only_warned_of_another_id(ingest):
    def given(name):
        frame = tickets(**{name: lambda frame: frame["who"]})
        found = ingest("text", {"train.csv": csv(frame[20:]), "test.csv": csv(frame[:20])})
        return found, found.assignment(), frame["who"]

    _, assignment, who = given("patient")
    assert not crossing(assignment, who)
    assert (assignment["split"] == "test").sum() == 20
    found, assignment, _ = given("thread")
    assert "dropped" not in set(assignment["split"])
    assert "share their 'thread' with training" in found.warnings


def test_a_named_column_must_exist(ingest):
    with pytest.raises(StageworkError, match=r"ingest\.group: .* no column 'site'.* columns: x"):
        ingest("text", {"a.csv": csv(tickets(x=1))}, group="site").splits()
