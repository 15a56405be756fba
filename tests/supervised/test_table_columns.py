"""How a table's columns are inferred and read."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from stagework.core.errors import StageworkError
from stagework.store.input_keys import by_input
from tests.source_files import picture

COUNT = 300
NOTES = [f"moved to house number {number}" for number in range(COUNT)]


def rows(seed=0, **columns):
    """A table with a noisy class and one number. A function makes its column from the table."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(70, 10, COUNT).round(3)
    label = np.where(weight + rng.normal(0, 10, COUNT) > 70, "yes", "no")
    return pd.DataFrame({"weight": weight, "label": label}).assign(**columns)


def cycled(*cells):
    return np.resize(np.array(cells, object), COUNT)


def read(ingest, table, **settings):
    return ingest("table", {"rows.csv": table.to_csv(index=False)}, **settings)


def column(ingested, name):
    """The column's kind and values, or None if it was left out."""
    for key, entry in by_input(ingested.examples.meta).items():
        if entry["column"] == name:
            part = "text" if entry["kind"] == "text" else "value"
            return entry["kind"], list(ingested.examples[f"{key}.{part}"])
    return None


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "", "?", "NA", "n/a", "-2e3"], [1.5, *[np.nan] * 4, -2000]),
        (["1,5", "1.234,5", "12"], [1.5, 1234.5, 12]),
        (["1,234", "980", "12,345.5"], [1234, 980, 12345.5]),
        (["1.234", "980", "12.000", "450"], [1234, 980, 12000, 450]),
        (["$1,200.50", "($30)", "$7"], [1200.5, -30, 7]),
        (["1 200,50 €", "30 €"], [1200.5, 30]),
        (["12%", "7.5%", " "], [12, 7.5, np.nan]),
        ([f"{n}.5 kmpl" for n in range(9)], [0.5, 1.5]),
        ([f"Ł1,20{n}.50" for n in range(9)], [1200.5, 1201.5]),
        (["09:30", "12:15 AM", "1:45:00 pm"], [9.5, 0.25, 13.75]),
        (["not stated"] * 5 + list(range(20, 50)), [*[np.nan] * 5, 20]),
    ],
)
def test_numbers_are_read_as_people_save_them(ingest, cells, values):
    table = rows(amount=cycled(*cells)).assign(weight=np.arange(COUNT) * 7 % 53)
    kind, read_values = column(read(ingest, table), "amount")
    assert kind == "number"
    np.testing.assert_array_equal(read_values[: len(values)], values)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ"],
)
def test_dates_are_read_in_the_usual_spellings(ingest, spelling):
    days = pd.to_datetime(np.random.default_rng(0).integers(12000, 19000, COUNT), unit="D")
    kind, seconds = column(read(ingest, rows(born=days.strftime(spelling))), "born")
    assert kind == "date"
    assert seconds == [day.timestamp() for day in days]


def test_dates_with_two_readings_stop_the_run(ingest):
    with pytest.raises(StageworkError, match=r"'born'.*the day or the month could be first"):
        read(ingest, rows(born=cycled("01/02/1990", "03/04/1991", "11/05/1992")))


def test_codes_and_na_can_be_categories(ingest):
    table = rows(
        zip=cycled(90210, 10001, 60601),
        branch=cycled("007", "012", "110"),
        region=cycled("EU", "NA", "", "APAC"),
        rooms=cycled(1, 2, 3),
    )
    ingested = read(ingest, table)
    kinds = [column(ingested, name)[0] for name in ("zip", "branch", "region", "rooms")]
    assert kinds == ["category", "category", "category", "number"]
    assert len(set(column(ingested, "region")[1])) == 4


def test_ids_row_numbers_and_constants_are_left_out_and_named(ingest):
    rng = np.random.default_rng(0)
    table = rows(
        instant=range(1, COUNT + 1),
        claim_id=rng.permutation(10**6)[:COUNT],
        token=[f"x{number:x}" for number in rng.permutation(10**6)[:COUNT]],
        country="UK",
        salary=rng.permutation(10**5)[:COUNT],
    )
    ingested = read(ingest, table)
    assert [entry["column"] for entry in by_input(ingested.examples.meta).values()] == [
        "weight",
        "salary",
    ]
    assert (
        "'instant' (a row number), 'claim_id' (an identifier), 'token' (an identifier), "
        "'country' (constant)"
    ) in ingested.inferred
    assert column(read(ingest, table, columns={"instant": "number"}), "instant")[0] == "number"


def test_a_repeated_customer_steers_the_split_and_is_no_input(ingest):
    table = rows(customer_id=np.arange(COUNT) // 5)
    ingested = read(ingest, table)
    assert column(ingested, "customer_id") is None
    splits = ingested.assignment()["split"].to_numpy()
    assert table.assign(split=splits).groupby("customer_id")["split"].nunique().max() == 1


@pytest.mark.parametrize("name", ["email", "account_number"])
def test_another_repeated_id_that_decides_the_label_is_grouped_and_no_giveaway(ingest, name):
    owners, rng = np.arange(COUNT) // 5, np.random.default_rng(0)
    ids = rng.permutation(10**5)[:60] + 10**6
    table = rows(label=rng.choice(["yes", "no"], 60)[owners], income=rng.random(60)[owners])
    table[name] = [f"a{n}@b.org" if name == "email" else n for n in ids[owners]]
    splits = read(ingest, table).assignment()["split"].to_numpy()
    assert pd.Series(splits).groupby(owners).nunique().max() == 1


def test_a_patient_in_a_photos_name_stays_in_one_split(ingest):
    names = [f"img/patient{number // 4:03}_v{number % 4}.png" for number in range(120)]
    files = {name: picture(number) for number, name in enumerate(names)}
    table = rows()[:120].assign(photo=names)
    splits = ingest("table", files | {"rows.csv": table.to_csv(index=False)}).assignment()["split"]
    assert splits.groupby(np.arange(120) // 4).nunique().max() == 1
    assert splits.nunique() == 3


def test_telephone_numbers_are_no_text_and_odd_numbers_are_named(ingest):
    phones = [f"+49 30 {number} 55" for number in range(1000, 1000 + COUNT)]
    incomes = [f"{number}k" if number % 3 == 0 else number for number in range(COUNT)]
    ingested = read(ingest, rows(phone=phones, income=incomes))
    assert column(ingested, "phone") is None
    assert "'income' is taken for categories, since cells such as '0k'" in ingested.warnings


def numbers(**columns):
    rng = np.random.default_rng(1)
    first, second = rng.integers(1, 400, (2, COUNT))
    return rows(first=first, second=second, label=first + second).assign(**columns)


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (rows(copy=lambda table: table["label"]), "'copy' decides"),
        (rows(flag=lambda table: (table["label"] == "yes") * 1), "'flag' decides"),
        (rows(risk=lambda table: (table["label"] == "yes") + table["weight"] / 200), "'risk'"),
        (rows(why=lambda table: np.where(table["label"] == "yes", NOTES, "")), "'why' decides"),
        (
            rows(
                label=lambda table: np.char.add("c", (np.arange(COUNT) % 60).astype(str)),
                code=cycled(*range(60)),
            ),
            "'code' decides",
        ),
        (
            numbers(
                label=lambda table: table["weight"] * table["first"],
                first=lambda table: table["first"] * 1.01,
                second=3,
            ),
            "'weight' and 'first' multiply",
        ),
        (numbers(), "'first' and 'second' add up"),
        (numbers(label=lambda table: table["first"] * table["second"]), "multiply"),
        (numbers(second=3, log=lambda table: np.log(table["label"]).round(4)), "'log' decides"),
        (numbers(second=3, is_high=lambda table: table["label"] > 400), "'is_high' follows"),
    ],
)
def test_a_column_that_gives_the_label_away_stops_the_run(ingest, table, named):
    with pytest.raises(StageworkError, match=named):
        read(ingest, table)


@pytest.mark.parametrize("kind", ["ignore", "number"])
def test_listing_such_a_column_settles_it_either_way(ingest, kind):
    ingested = read(ingest, numbers(), columns={"first": kind, "second": kind})
    assert (column(ingested, "first") is None) == (kind == "ignore")


@pytest.mark.parametrize("seed", range(5))
def test_a_column_that_is_merely_strong_stops_nothing(ingest, seed):
    rng = np.random.default_rng(seed + 100)
    table = rows(seed)
    agrees = (table["label"] == "yes") ^ (np.arange(COUNT) % 30 == 0)
    assert column(read(ingest, table.assign(hint=agrees)), "hint")
    table["label"] = table["weight"] + rng.normal(0, 1, COUNT)  # a correlation of 0.995
    assert column(read(ingest, table), "weight")


def test_every_format_gives_the_same_values(ingest):
    table = rows(
        town=cycled("Hove", None, "Wick"),
        rooms=cycled(None, 2, 3, 4).astype(float),
        born=pd.date_range("1990-01-13", periods=COUNT, freq="5D"),
    )
    spelt = table.assign(born=table["born"].astype(str))
    records = [row.dropna().to_dict() for _, row in spelt.iterrows()]
    table.to_excel(workbook := io.BytesIO(), index=False)
    files = {
        "rows.csv": table.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
        "rows.jsonl": "\n".join(map(json.dumps, records)),
        "rows.parquet": table.to_parquet(),
        "rows.xlsx": workbook.getvalue(),
    }
    plain = read(ingest, table)
    expected = {name: column(plain, name) for name in ("weight", "town", "rooms", "born")}
    for name, content in files.items():
        ingested = ingest("table", {name: content})
        np.testing.assert_equal({name: column(ingested, name) for name in expected}, expected)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"town": "number"}, "'town' is taken for numbers, but it holds cells such as 'Hove'"),
        ({"label": "category"}, "lists the label"),
        ({"twon": "category"}, "no column 'twon'. Did you mean 'town'"),
        ({"town": "categroy"}, "Did you mean 'category'"),
        ({"town": "ignore", "weight": "ignore"}, "no column is left"),
    ],
)
def test_a_wrong_setting_is_named(ingest, columns, expected):
    with pytest.raises(StageworkError, match=expected):
        read(ingest, rows(town=cycled("Hove", "Wick")), label="label", columns=columns)


def test_a_row_of_totals_is_no_example_and_changes_no_kind(ingest):
    table = rows(label=np.arange(COUNT) * 7 % 101 + 0.5, claim_id=range(1001, 1001 + COUNT))
    total = table.sum().to_frame().T.assign(claim_id="Total")
    ingested = read(ingest, pd.concat([table.astype({"claim_id": str}), total]))
    assert len(ingested.ids) == COUNT
    assert column(ingested, "claim_id") is None
