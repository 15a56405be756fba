import bz2
import csv
import gzip
import io
import json
import lzma
from functools import partial

import openpyxl
import pandas as pd
import pyarrow
import pytest

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError
from stagework.sources.files import open_source
from stagework.sources.labels.column import LabelColumn
from stagework.sources.labels.tables import Tables
from stagework.sources.skips import Skips
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.text_columns import choose_columns
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.other_cells import unpack
from stagework.supervised.text.data_settings import Ingest

HEADER = ["text", "label"]
ROWS = [
    ["café, au lait; s’il", "yes"],
    ["n/a", "no"],
    ["NULL", "None"],
    ['he said "no"', "yes"],
    ["007", "1"],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def delimited(separator=",", rows=(HEADER, *ROWS), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes about this file"])
    sheet = book.create_sheet("data")
    for row in [
        ["My title"],
        [],
        [None, " TEXT", "Label "],
        *([None, *row] for row in ROWS[:-1]),
        [],
        [None, "007", 1],
    ]:
        sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


SAVED = {
    **{f"separator {separator!r}": delimited(separator).encode() for separator in ",;\t|"},
    **{
        name: delimited().encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "old Mac line ends": delimited(lineterminator="\r").encode(),
    "all quoted": delimited(quoting=csv.QUOTE_ALL).encode(),
    "spaces after commas": delimited(quoting=csv.QUOTE_ALL).replace('","', '" , "').encode(),
    "title and empty rows": delimited(
        ";", [["sep=;"], ["Export, 2024"], [], [" Text ", "LABEL"], ["", ""], *ROWS, []]
    ).encode(),
    "decomposed accents": delimited().replace("é", "e\u0301").encode(),
    "a cell of two lines": delimited().replace("au lait", "au\r\nlait").encode(),
    "a tabbed cell of two lines": delimited("\t").replace("he said", "he\nsaid").encode(),
    "an index column": FRAME.to_csv().encode(),
    "gzip": gzip.compress(delimited().encode()),
    "bzip2": bz2.compress(delimited().encode()),
    "xz": lzma.compress(delimited().encode()),
    "zstandard": pyarrow.compress(delimited().encode(), "zstd", asbytes=True),
    "parquet": FRAME.to_parquet(),
    "json lines": FRAME.to_json(orient="records", lines=True).encode("utf-16"),
    **{
        f"json {orient}": FRAME.to_json(orient=orient, indent=1).encode()
        for orient in ("records", "columns", "split", "index", "table")
    },
    "json of lists": json.dumps(FRAME.to_dict("list")).encode(),
    "xlsx": workbook(),
}


def read(tmp_path, content, **settings):
    (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(tmp_path / "table", partial(choose_columns, settings=Ingest(**settings))))


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert [row.cells for row in read(tmp_path, SAVED[form]) if row.line] == ROWS


@pytest.mark.parametrize("label_first", [False, True])
def test_a_lone_quotation_mark_in_a_tsv_swallows_no_row(tmp_path, label_first):
    rows = [
        ['"It opens', "a"],
        ["plain", "b"],
        ['it closes"', "c"],
        ['"Hi" she said', "d"],
        ['"', "e"],
        ["last", "f"],
    ]
    lines = ["\t".join(row[::-1] if label_first else row) for row in [HEADER, *rows]]
    assert [row.cells for row in read(tmp_path, "\n".join(lines))] == rows


def test_faults_carry_their_lines(tmp_path):
    rows = read(
        tmp_path, 'text,label\n"two\nlines",a\n\none,too,many\ntext,label\n"unclosed,b\nfine,c\n'
    )
    assert [(row.line, bool(row.fault)) for row in rows] == [
        (2, False),
        (5, True),
        (6, True),
        (7, False),
        (8, False),
    ]
    rows = read(
        tmp_path,
        '{"text": "a"\n{"text": "b", "label": 0}\n\n{"text": "c"}\n{"text": ["d"], "label": 1}',
    )
    assert [(row.line, bool(row.fault)) for row in rows] == [
        (1, True),
        (2, False),
        (4, False),
        (5, True),
    ]


def test_a_json_record_without_its_label_is_no_example_without_labels(ingest):
    records = [{"text": f"text {n}", "labels": ["a", "b"][: n % 3]} for n in range(99)]
    lines = map(json.dumps, [*records, {"text": "not labelled yet"}])
    assert list(ingest("text", {"a.jsonl": "\n".join(lines)}).skipped) == ["a.jsonl:100"]


def test_columns_by_name_or_by_number(tmp_path):
    assert read(
        tmp_path,
        "Urteil;Satz A;Satz B\nja;x;y\n",
        text="satz a",
        text_pair="SATZ_B",
        label="urteil",
    )[0].cells == ["x", "y", "ja"]
    assert read(tmp_path, "premise,hypothesis,label\nx,y,z\n", text_pair="none")[0].cells == [
        "x",
        "z",
    ]
    assert [row.cells for row in read(tmp_path, "1,x\n2,y\n", text="#2", label="#1")] == [
        ["x", "1"],
        ["y", "2"],
    ]


def named_rows(tmp_path, content, columns, **settings):
    (tmp_path / "a.csv").write_text(content)
    settings, skips = TableSettings(**settings), Skips()
    wanted = WantedColumns(columns, settings.label_columns, "the settings")
    tables = Tables(settings, LabelColumn(settings, "mine", skips), skips, wanted)
    return list(tables.rows(open_source(tmp_path / "a.csv").files))


def test_any_columns_can_be_read_by_their_roles(tmp_path):
    content = "Note,Patient,Class,Age,Town\nfine,p1,a,31,Bonn\n"
    (row,) = named_rows(tmp_path, content, {"place": "town", "age": "age", "text": "note"})
    assert row.inputs == {"place": "Bonn", "age": "31", "text": "fine"}
    assert (row.line, row.label, dict(unpack(row.others))) == (2, ["a"], {"Patient": "p1"})
    (row,) = named_rows(tmp_path, "a,31,Bonn\n", {"place": "#3", "age": "#2"}, label="#1")
    assert (row.inputs, row.label) == ({"place": "Bonn", "age": "31"}, ["a"])
    with pytest.raises(StageworkError, match=r"no column 'city'\. Found: 'Note'.* the settings"):
        named_rows(tmp_path, content, {"place": "city"})


@pytest.mark.parametrize("block_bytes", range(4001, 4004))
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_block_may_end_within_a_character(tmp_path, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr("stagework.sources.streams._BLOCK_BYTES", block_bytes)
    rows = [["这个产品的质量非常好" * 50, "好"]] * 9
    content = delimited(rows=[HEADER, *rows]).encode(encoding)
    assert [row.cells for row in read(tmp_path, content)] == rows
