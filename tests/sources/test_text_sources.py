import io
import json

import openpyxl
import pandas as pd
import pytest

from stagework.core.errors import StageworkError
from tests.source_files import table, zipped

SENTENCES = {
    "cp1251": ["Очень хороший товар, всем советую", "Доставка была слишком долгой"],
    "gbk": ["这个产品的质量非常好", "送货太慢了，我很不满意"],
    "big5": ["這個產品的品質非常好", "送貨太慢了，我很不滿意"],
    "cp932": ["とても良い商品でした", "配達が遅すぎて残念です"],
    "cp949": ["정말 좋은 상품입니다", "배송이 너무 늦었습니다"],
    "cp1253": ["Πολύ καλό προϊόν, το συνιστώ", "Η παράδοση άργησε πολύ"],
    "cp1250": ["Příliš žluťoučký kůň úpěl", "Doručení trvalo příliš dlouho"],
    "cp1252": ["La livraison a été très rapide", "Je suis déçu, ça coûte 20 €"],
    "utf-16-le": ["Größe: 很好", "plain"],
    "utf-32-be": ["Größe: 很好", "plain"],
}


def book(**sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        for row in rows.splitlines() if isinstance(rows, str) else rows:
            sheet.append(row.split(",") if isinstance(row, str) else row)
    return made


def saved(made):
    made.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("encoding", SENTENCES)
def test_text_reads_rightly_in_the_encodings_that_spreadsheets_save(ingest, encoding):
    texts = [f"{SENTENCES[encoding][n % 2]} {n}" for n in range(30)]
    content = pd.DataFrame({"text": texts, "label": ["a", "b"] * 15}).to_csv(index=False)
    found = ingest("text", {"a.csv": content.encode(encoding)})
    assert list(found.examples["text"]) == texts
    assert ("tasks.text.ingest.encoding" in found.warnings) != encoding.startswith("utf")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("block_bytes", [1 << 24, 1 << 16])
def test_a_late_accent_decides_the_encoding(ingest, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr("stagework.sources.streams._BLOCK_BYTES", block_bytes)
    found = ingest("text", {"a.csv": f"{table(30_000)}le café est très bon,a\n".encode(encoding)})
    assert found.examples["text"][30_000] == "le café est très bon"


def test_a_given_encoding_is_used_or_blamed(ingest):
    files = {"a.csv": f"{table()}ж,a\n".encode("cp866")}
    assert ingest("text", files, encoding="cp866").examples["text"][20] == "ж"
    with pytest.raises(StageworkError, match=r"do not fit the encoding"):
        ingest("text", files, encoding="UTF8", max_bad_share=0)
    with pytest.raises(StageworkError, match="no such encoding"):
        ingest("text", files, encoding="russian")


def test_what_was_inferred_is_said_with_its_keys(ingest, capsys):
    found = ingest(
        "text", {"a.csv": "Export\n" + table(header="Review;Class;x", row="t {n};{label};1")}
    )
    line = (
        "a.csv: encoding: utf-8; separator: ';'; text: 'Review'; label: 'Class' "
        "(keys of tasks.text.ingest). The header is line 2."
    )
    assert found.inferred.splitlines() == [line, "Columns not used as inputs: 'x'"]
    assert line in capsys.readouterr().out


def test_parquet_gives_texts_numbers_and_lists(ingest):
    frame = pd.DataFrame(
        {"text": ["x", "y", None], "n": [1.5, 2, 3], "tags": [["a", "b"], [], ["a"]]}
    )
    files = {"train-00000-of-00001.parquet": frame.to_parquet()}
    assert list(ingest("text", files, label="n", label_kind="number").labels) == ["1.5", "2"]
    assert list(ingest("text", files, label_kind="multilabel").labels) == ["a|b", ""]
    with pytest.raises(StageworkError, match="Parquet file that is cut off"):
        ingest("text", {"a.parquet": frame.to_parquet()[:-30]})


@pytest.mark.parametrize(
    ("content", "settings", "first"),
    [
        ('text,label\n"say \\"hi\\", ok",a\n', {}, 'say "hi", ok'),
        ('text,label\n"C:\\",a\n', {}, "C:\\"),
        ('text,label\n"' + "x, y\n" * 3000 + '",a\n', {}, " ".join(["x, y"] * 3000)),
        ('"text" "label"\n"1" "x y" "a"\n"2" "z" "a"\n', {}, "x y"),
        ("text\tlabel\n1\tx\ta\n2\tz\ta\n", {}, "x"),
        ("a;well, I, too\na;so, so, so\n", {"text": "#2", "label": "#1"}, "well, I, too"),
        ("text~label\nx,y~a\n", {"separator": "~"}, "x,y"),
    ],
    ids=["escapes", "backslash", "long cell", "R", "row names", "no header", "own separator"],
)
def test_quirks_of_delimited_tables(ingest, content, settings, first):
    found = ingest("text", {"a.txt": content}, **settings)
    assert (found.examples["text"][0], list(found.labels), found.skipped) == (first, ["a"], {})


def test_a_stray_comma_shifts_no_cell_into_the_label(ingest):
    found = ingest(
        "text", {"a.csv": table(header="text,label,note", row="t {n},{label},") + "x, y,a,"}
    )
    assert (set(found.labels), list(found.skipped)) == ({"a", "b"}, ["a.csv:22"])


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"a.csv": "a;b,c\nd;e,f\n"}, {"text": "#2", "label": "#1"}, "by ',' or by ';'"),
        ({"a.csv": "version https://git-lfs.github.com/spec/v1\n"}, {}, "Git LFS pointer"),
        ({"a.csv": "<!DOCTYPE html><p>Sign in"}, {}, "a web page"),
        ({"test.csv": "id,text\n1,x\n"}, {}, "give the training file"),
        ({"train.csv": table(), "test.csv": table(header="txt,label")}, {}, "test.csv: the text"),
        ({"a.csv": table()}, {"split": "site"}, "no column 'site'"),
        ({"a.csv": "text,label,split\nx,a,train\ny,b,later\n"}, {}, "holds 'later'"),
        ({"a.xlsx": saved(book(train=table(), test=table(header="txt,label")))}, {}, "xlsx/test"),
        ({"a.xlsx": saved(book(a=[["text", "label"], ["x", "=B1"]]))}, {}, "open and save"),
    ],
)
def test_an_error_names_the_true_cause(ingest, files, settings, message):
    with pytest.raises(StageworkError, match=message):
        ingest("text", files, **settings)


def test_a_competitions_folder_gives_its_labelled_rows_alone(ingest):
    files = {
        "train.csv": table(header="id,text,label", row="{n},t {n},{label}"),
        "test.csv": table(header="id,text", row="{n},u {n}"),
        "sample_submission.csv": table(header="id,label", row="{n},a"),
    }
    found = ingest("text", files)
    assert sorted(found.skipped) == ["sample_submission.csv", "test.csv"]
    assert len(found.splits()["test"]) == 3


def test_a_workbook_reads_as_a_person_sees_it(ingest):
    rows = [["text", "label"], ["one_x000D_\ntwo", "a"], ["merged"], ["broken", "#N/A"]]
    made = book(data=rows, notes="About,this", old=table())
    made["data"].merge_cells("B2:B3")
    made["old"].sheet_state = "hidden"
    found = ingest("text", {"train.xlsx": saved(made)})
    assert (list(found.examples["text"]), found.labels) == (["one two", "merged"], {"a": 2})
    assert sorted(found.skipped) == [f"train.xlsx/{own}" for own in ("data:4", "notes", "old")]


@pytest.mark.parametrize(
    "files",
    [
        {"training data.xlsx": saved(book(train=table(), test=table(4, 20)))},
        {"reviews.train": table(), "reviews.test": table(4, 20)},
        {
            "a.csv": table(header="text,label,Split", row="text {n},{label},train")
            + table(4, 20, "", "text {n},{label},Test")
        },
    ],
    ids=["sheets", "endings", "column"],
)
def test_a_given_split_is_kept(ingest, files):
    found = ingest("text", files)
    texts = dict(zip(found.ids, found.examples["text"], strict=True))
    assert [texts[name] for name in found.splits()["test"]] == [f"text {n}" for n in range(20, 24)]


def test_a_column_of_splits_can_be_turned_off_and_may_not_contradict_a_name(ingest):
    rows = table(header="text,label,split", row="t {n},{label},train")
    files = {"train.csv": rows, "test.csv": rows.replace("t ", "u ") + "v,a,val\n"}
    with pytest.raises(StageworkError, match="name gives one split and a column gives another"):
        ingest("text", files).splits()
    assert len(ingest("text", files, split="none").splits()["test"]) == 21


def test_patients_are_groups_unless_the_user_says_otherwise(ingest):
    files = {"a.csv": table(header="text,label,patient_id", row="t {n},{label},P{label}")}
    assert len(ingest("text", files, group="none").splits()) == 3
    with pytest.raises(StageworkError, match=r"single 'patient_id'.* tasks.text.ingest.group"):
        ingest("text", files).splits()


@pytest.mark.parametrize("fold", [None, 0, 1, 2])
def test_a_label_that_occurs_once_is_trained_on(ingest, project, fold):
    found = ingest("text", {"a.csv": table(40) + table(20, 40, "", "t {n},rare|{n}")})
    project.set({"fold": fold})
    splits = found.splits()
    assert set(found.ids[40:]) <= set(splits["train"])
    assert len(splits) == 3


def test_a_total_is_no_example(ingest):
    content = "text,price\nflat,5\nshed,2\nTotal,7\n"
    found = ingest("text", {"a.csv": content}, label_kind="number")
    assert (list(found.labels), list(found.skipped)) == (["5", "2"], ["a.csv:4"])


def test_a_header_is_skipped_where_columns_go_by_number(ingest):
    assert list(ingest("text", {"a.csv": table()}, text="#1", label="#2").skipped) == ["a.csv:1"]
    assert not ingest("text", {"a.csv": table(header="")}, text="#1", label="#2").skipped


@pytest.mark.parametrize("words", ["très bon café", "とても美味しかったです"])
def test_with_a_given_encoding_a_broken_byte_loses_only_its_row(ingest, words):
    files = {"a.csv": table(200, row=words + " {n},{label}").encode() + b"cut \xe9 off,a\nz,b\n"}
    found = ingest("text", files, encoding="utf-8")
    assert (found.examples["text"][0], list(found.skipped)) == (f"{words} 0", ["a.csv:202"])


def test_a_lost_sheet_stops_the_run_and_a_legend_stops_nothing(ingest):
    legend = book(data=table(), legend="label,meaning\na,good\nb,bad")
    assert list(ingest("text", {"a.xlsx": saved(legend)}).skipped) == ["a.xlsx/legend"]
    with pytest.raises(StageworkError, match="xlsx/more looks like more data"):
        ingest("text", {"a.xlsx": saved(book(data=table(), more=table(90, header="txt,lbl")))})


def test_a_json_documents_parts_may_differ_in_shape(ingest):
    rows = [{"text": f"t {n}", "label": n % 2} for n in range(12)]
    document = {"train": rows[:8], "dev": {"rows": rows[8:10]}, "test": dict(enumerate(rows[10:]))}
    splits = ingest("text", {"a.json": json.dumps(document)}).splits()
    assert [len(splits[name]) for name in ("train", "valid", "test")] == [8, 2, 2]


def test_test_rows_without_labels_are_no_loss(ingest):
    rows = table(header="text,label,split", row="t {n},{label},train") + table(
        50, 0, "", "u {n},,test"
    )
    assert len(ingest("text", {"a.csv": rows, "README.txt": "text, label\nx, y"}).ids) == 20


def test_archives_keep_the_folders_that_name_their_splits(ingest):
    files = {
        "a.zip": zipped({"train/x.csv": table()}),
        "b.zip": zipped({"test/x.csv": table(5, 20)}),
    }
    assert len(ingest("text", files).splits()["test"]) == 5
    assert len(ingest("text", files | {"c.csv": table(9, 50)}).ids) == 34


def test_a_line_that_is_not_json_is_listed(ingest):
    lines = [json.dumps({"text": f"t {n}", "label": n % 2}) for n in range(20)]
    found = ingest("text", {"a.jsonl": "\n".join(["// exported in May", *lines, f"{lines[0]},"])})
    assert (len(found.ids), list(found.skipped)) == (20, ["a.jsonl:1", "a.jsonl:22"])
