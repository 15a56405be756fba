import numpy as np
import pandas as pd
import pytest

from stagework.core.errors import StageworkError, Unreadable
from stagework.sources.tables.dates import parse_dates
from tests.projects import STAGES


def events(count=300, name="created_at", spelling="%Y-%m-%d", **columns):
    """Shuffled rows, and each one's day."""
    rng = np.random.default_rng(0)
    days = rng.permutation(count) // 2
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    frame = pd.DataFrame({name: times.strftime(spelling), "text": [f"t {n}" for n in range(count)]})
    return frame.assign(label=rng.choice(["a", "b"], count)).assign(**columns), days


def is_in_order(assignment, days):
    train, valid, test = (days[assignment["split"] == name] for name in ("train", "valid", "test"))
    return train.max() < valid.min() and valid.max() < test.min()


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("created_at", "%Y-%m-%dT%H:%M:%SZ"),
        ("Datum", "%d.%m.%Y"),
        ("dteday", "%-m/%-d/%y"),
        ("when", "%d/%m/%Y %I:%M %p"),
        ("posted", "%a %b %d %H:%M:%S PDT %Y"),
        ("visit date", "%Y%m%d"),
        ("timestamp", "%s"),
    ],
)
def test_the_latest_rows_are_tested_and_those_before_them_validate(ingest, name, spelling):
    frame, days = events(name=name, spelling=spelling)
    found = ingest("text", {"a.csv": frame.to_csv(index=False)})
    assert is_in_order(assignment := found.assignment(), days)
    assert assignment["split"].value_counts().tolist() == pytest.approx([225, 45, 30], abs=2)
    assert f"by '{name}', testing from" in found.inferred
    assert "(tasks.text.ingest.time)" in found.inferred


@pytest.mark.parametrize("name", ["date_of_birth", "DOB", "last_review", "customerSince", "due"])
def test_a_date_that_is_an_attribute_orders_nothing_unless_it_is_named(ingest, name):
    frame, days = events(name=name)
    files = {"a.csv": frame.to_csv(index=False)}
    assert not is_in_order(ingest("text", files).assignment(), days)
    assert is_in_order(ingest("text", files, time=name).assignment(), days)


def test_time_can_be_turned_off_or_be_any_number(ingest):
    frame, days = events()
    files = {"a.csv": frame.assign(wave=-days).to_csv(index=False)}
    assert not is_in_order(ingest("text", files, time="none").assignment(), days)
    assert is_in_order(ingest("text", files, time="wave").assignment(), -days)
    with pytest.raises(StageworkError, match=r"'t 0' in the column 'text' is no date"):
        ingest("text", files, time="text").splits()


def test_the_whole_column_settles_day_or_month_first():
    day = 24 * 3600
    assert np.diff(parse_dates(["01/02/2024", "13/02/2024"])) == 12 * day
    assert np.diff(parse_dates(["01/02/2024", "01/13/2024"])) == 11 * day
    assert np.diff(parse_dates(["01/02/2024", "01/03/2024"])) > 0
    with pytest.raises(Unreadable, match="the day or the month could be first"):
        parse_dates(["01/02/2024", "02/01/2024"])
    with pytest.raises(Unreadable, match="mixes day first and month first"):
        parse_dates(["13/02/2024", "02/13/2024"])


def test_a_later_copy_is_left_out_and_a_row_without_a_time_is_trained_on(ingest):
    frame, days = events()
    first, last, other = np.argsort(days)[[0, -1, -3]]
    frame.loc[last, "text"] = frame.loc[first, "text"].upper()
    frame.loc[other, "created_at"] = ""
    splits = ingest("text", {"a.csv": frame.to_csv(index=False)}).assignment()["split"]
    assert list(splits.iloc[[first, last, other]]) == ["train", "dropped", "train"]


def test_the_periods_reach_back_for_a_rare_class(ingest):
    frame, days = events()
    frame["label"] = np.where(np.isin(days, [5, 40, 95, 120]), "fraud", "ok")
    assignment = ingest("text", {"a.csv": frame.to_csv(index=False)}).assignment()
    assert is_in_order(assignment, days)
    assert set(assignment.query("label == 'fraud'")["split"]) == {"train", "valid", "test"}
    frame["label"] = np.where(days < 30, "fraud", "ok")
    with pytest.raises(StageworkError, match=r"lacks 'fraud'.*ingest\.time to none"):
        ingest("text", {"a.csv": frame.to_csv(index=False)}).project.run("split", "normalise")


def test_validation_is_by_time_only_if_a_given_test_split_is(ingest):
    frame, days = events()
    for is_tested, expected in ((days > 120, True), (np.arange(300) < 60, False)):
        files = {"a.csv": frame.assign(split=np.where(is_tested, "test", "train")).to_csv()}
        splits = ingest("text", files).assignment()["split"]
        assert np.array_equal(splits == "test", is_tested)
        assert (days[splits == "train"].max() < days[splits == "valid"].min()) == expected


def test_each_fold_trains_only_on_its_past(ingest, project):
    frame, days = events()
    found, tested = ingest("text", {"a.csv": frame.to_csv(index=False)}), 0
    for fold in range(5):
        project.set({"fold": fold})
        assignment = found.assignment()
        assert is_in_order(assignment, days)
        tested += assignment["split"] == "test"
    assert set(tested[days >= 80]) == {1}


def test_with_people_they_stay_apart_and_the_latest_part_is_scored(ingest, project, capsys):
    frame, days = events(600, customer_id=np.arange(600) % 100)
    assignment = ingest("text", {"a.csv": frame.to_csv(index=False)}).assignment()
    assert (assignment.groupby("group")["split"].nunique() == 1).all()
    project.set({"model": "majority", "tasks.text.normalise.vectors": "none"}).run(*STAGES[2:])
    tested = assignment.assign(day=days).query("split == 'test'")
    latest = tested[tested["day"] >= tested["day"].quantile(0.75, "higher")]
    answer = assignment.query("split == 'train'")["label"].mode()[0]
    expected = (latest["label"] == answer).mean()
    assert project.metrics()["latest.accuracy"] == pytest.approx(expected, abs=1e-6)
    assert f"On the {len(latest)} latest of them ('created_at' from" in capsys.readouterr().out
