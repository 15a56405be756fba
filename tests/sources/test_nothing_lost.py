"""With the default settings, no data is dropped or merged in silence."""

import io
import json

import numpy as np
import openpyxl
import pytest

from stagework.core.errors import StageworkError
from stagework.store.labels import spelt_cell
from tests.source_files import nifti, picture, pictures, table, zipped


def rows(counts, header="text,label", start=0):
    labels = [label for label, count in counts.items() for _ in range(count)]
    lines = (f"text {number},{label}" for number, label in enumerate(labels, start))
    return "\n".join([header, *lines]) + "\n"


def spelt(found):
    return {spelt_cell(label, found.examples.meta): n for label, n in found.labels.items()}


@pytest.mark.parametrize(
    "counts",
    [
        {"+": 30, "0": 30, "-": 40},
        {"-1": 9, "0": 45, "1": 46},
        {"-1": 2, "1": 198},
        {"1": 9, "10": 9, "100": 9, '"1,000"': 9, '"10,000"': 9},
        {"1": 9, "10": 9, "1.000": 9, "10.000": 9},
        {"250.0": 9, "250.00": 9, "V45": 9},
    ],
    ids=str,
)
def test_every_label_stays_a_class_of_its_own(ingest, counts):
    found = ingest("text", {"a.csv": rows(counts)})
    assert spelt(found) == {label.strip('"'): count for label, count in counts.items()}


@pytest.mark.parametrize("mark", ["-", "-1"])
def test_a_mark_that_only_held_out_files_have_means_no_label(ingest, mark):
    files = {"train.csv": rows({"0": 9, "1": 9}), "test.csv": rows({"0": 3, mark: 9}, start=50)}
    found = ingest("text", files)
    assert found.labels == {"0": 12, "1": 9}
    assert len(found.skipped) == 9


@pytest.mark.parametrize(("first", "second"), [("CO", "Co"), ("x²", "x2"), ("250", "250.0")])
def test_two_common_spellings_stop_the_run_until_it_is_told(ingest, first, second):
    files = {"a.csv": rows({first: 20, second: 12, "Fe": 20})}
    with pytest.raises(StageworkError, match=rf"'{first}' \(20\) and '{second}' \(12\) could be"):
        ingest("text", files)
    assert sorted(ingest("text", files, similar_labels="merge").labels.values()) == [20, 32]
    found = ingest("text", files, similar_labels="separate")
    assert spelt(found) == {first: 20, second: 12, "Fe": 20}


def test_a_slip_or_another_files_spelling_is_merged_and_said(ingest):
    found = ingest(
        "text",
        {"a.csv": rows({"Spam": 30, "SPAM": 2, "1": 9}), "b.csv": rows({"spam": 20, "1.0": 20})},
    )
    assert spelt(found) == {"Spam": 52, "1": 29}
    assert "'Spam' = 'spam' = 'SPAM'" in found.inferred


def test_folders_side_by_side_are_never_one_class(ingest, project):
    project.write("probe", "")
    if (project.root / "PROBE").exists():
        pytest.skip("this file system ignores case")
    found = ingest("images", pictures("train/a", "train/A", "train/Cat", "test/cat", "test/A"))
    assert found.labels == {"a": 6, "A": 12, "cat": 12}


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ({"Billing, refunds": 100}, "100 of the 1,100 inputs .* more cells"),
        ({"Billing, refunds": 6}, "6 of the 6 examples of 'billing' .* more cells"),
        ({"x, y,rare": 4, "rare": 1}, "4 of the 5 examples of 'rare'"),
        ({"": 30}, "30 of the 1,030 inputs .* the label is empty.*max_bad_share to 0.03"),
    ],
)
def test_losing_many_rows_or_most_of_a_label_stops_the_run(ingest, broken, message):
    files = {"a.csv": rows({"a": 500, "b": 500, **broken})}
    with pytest.raises(StageworkError, match=message):
        ingest("text", files)
    assert len(ingest("text", files, max_bad_share=1).ids) >= 1000


def test_a_few_broken_rows_are_listed_and_stop_nothing(ingest):
    found = ingest("text", {"a.csv": rows({"a": 20, "b": 20, "well,a": 2, "made by, me": 1})})
    assert (found.labels, len(found.skipped)) == ({"a": 20, "b": 20}, 3)


@pytest.mark.parametrize("name", ["0.png", "0.heic"])
def test_a_class_whose_images_cannot_be_read_stops_the_run(ingest, name):
    with pytest.raises(StageworkError, match="1 of the 1 examples of 'owl'"):
        ingest("images", pictures("cat", "dog", count=30) | {f"owl/{name}": b"broken"})


def test_a_table_of_the_same_name_is_read_without_its_repeats(ingest):
    records = [{"text": f"text {n}", "label": "ab"[n % 2]} for n in range(10, 400)]
    found = ingest("text", {"a.csv": table(40), "a.jsonl": "\n".join(map(json.dumps, records))})
    assert sorted(found.examples["text"]) == sorted(f"text {n}" for n in range(400))
    assert "30 of its 390 rows are in a table of the same name" in found.skipped["a.jsonl"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.splitlines():
            sheet.append(line.split(","))
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"more.txt": table(8, 900, "Body\tKind", "text {n}\t{label}")}, "more.txt looks like"),
        ({"more.json": json.dumps([{"q": n, "k": n} for n in range(80)])}, "more.json looks like"),
        ({"b.xlsx": workbook(one=table(), two=table(8, 900, "Words,Kind"))}, "b.xlsx/two looks"),
        ({"more.ods": b"PK"}, "more.ods: its format is not supported"),
        ({"old.zip": zipped({"a.csv": table(30)})}, "old.zip has a.csv too, but is no copy"),
        ({"b.zip": zipped([("b.csv", table(3)), ("b.csv", table(4))])}, "two different files"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_more_data_that_cannot_be_read_stops_the_run(ingest, more, named):
    with pytest.raises(StageworkError, match=named):
        ingest("text", {"a.csv": table(800), **more})


def test_a_link_that_has_lost_its_table_stops_the_run(project):
    project.write("data/raw/mine/a.csv", table(800)).with_name("b.csv").symlink_to("gone.csv")
    with pytest.raises(StageworkError, match=r"b\.csv: it is a link that leads to no file"):
        project.set({"task": "text", "data": "data/raw/mine"}).run("ingest")


def test_notes_and_legends_stop_nothing(ingest):
    files = {
        "a.xlsx": workbook(data=table(), legend="Code,Meaning\na,first\nb,second"),
        "dataset_info.json": json.dumps({"name": "mine", "version": 2}),
        "notes.txt": "Collected in May, by us.\nAsk Ann, or Bo.\n",
    }
    assert len(ingest("text", files).ids) == 20


def test_an_archive_is_read_unless_it_is_a_copy(ingest):
    files = {"a.csv": table(), "original.zip": zipped({"x/a.csv": table()})}
    found = ingest("text", files | {"extra.zip": zipped({"b.csv": table(30, 100)})})
    assert len(found.ids) == 50
    assert found.skipped == {"original.zip": "its files are also here unpacked"}


def listing(header, cell):
    names = pictures("cat", "dog")
    return "\n".join([header, *(f"{name},{cell(n, name)}" for n, name in enumerate(names))])


@pytest.mark.parametrize(
    "rival",
    [
        {"meta.csv": listing("photo,breed", lambda n, name: "xyz"[n % 3])},
        {"annotations.json": json.dumps(dict.fromkeys(pictures("cat", "dog"), "x"))},
    ],
    ids=lambda rival: next(iter(rival)),
)
def test_a_rival_to_the_folders_stops_the_run_until_it_is_told(ingest, rival):
    files = pictures("cat", "dog") | rival
    with pytest.raises(StageworkError, match=f"{next(iter(rival))}.*label_folder to 1"):
        ingest("images", files)
    assert ingest("images", files, label_folder=1).labels == {"cat": 6, "dog": 6}


@pytest.mark.parametrize(
    "other",
    [
        {"labels.txt": "cat\ndog\n"},
        {"meta.csv": listing("photo,code", lambda n, name: n // 6)},
        {"meta.csv": listing("path,patient", lambda n, name: f"p{n // 2}")},
    ],
)
def test_a_file_that_is_no_rival_to_the_folders_stops_nothing(ingest, other):
    assert ingest("images", pictures("cat", "dog") | other).labels == {"cat": 6, "dog": 6}


@pytest.mark.parametrize(("first", "count"), [("Bewertung,Note", 1500), ("first,rare", 1502)])
def test_a_header_is_no_example_when_columns_go_by_number(ingest, first, count):
    text = table(1500, header=first) + "last,rare\n" * (first == "first,rare")
    found = ingest("text", {"a.csv": text}, text="#1", label="#2")
    assert len(found.ids) == count
    assert "note" not in found.labels


def deep(levels):
    rng = np.random.default_rng(0)
    values = (rng.uniform(0, level, (8, 8)).astype(np.uint16) for level in levels)
    return {f"{'ab'[n % 2]}/{n}.png": picture(0, pixels=own) for n, own in enumerate(values)}


def test_a_stray_bright_image_does_not_take_the_others_contrast(ingest):
    found = ingest("images", deep([1000] * 20 + [60_000]))
    assert min(np.ptp(pixels) for pixels in found.examples["pixels"]) > 220
    assert "far outside" in found.skipped["a/20.png"]
    with pytest.raises(StageworkError, match=r"different scales.*pixel_range"):
        ingest("images", deep([1000] * 12 + [60_000] * 8))


def test_a_text_named_like_a_summary_is_kept_and_the_real_total_is_not(ingest):
    text = "text,score\nAverage,2.5\nTotal,1.5\nfine,3.5\nsum,0.5\nTotal,8\n"
    found = ingest("text", {"a.csv": text})
    assert list(found.examples["text"]) == ["Average", "Total", "fine", "sum"]


@pytest.mark.parametrize(("count", "message"), [(25_010, "the limit is"), (300, "occurs twice")])
def test_labels_that_are_ids_are_refused_in_ingest(ingest, count, message):
    with pytest.raises(StageworkError, match=f"{count:,} different labels.*{message}"):
        ingest("text", {"a.csv": table(count, row="text {n},c{n}")})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "holdout"], {"test": "holdout"}),
        (["train", "held-out"], {"test": "held-out"}),
        (["train", "eval"], {"test": "eval"}),
        (["train", "eval", "test"], {"test": "test", "valid": "eval"}),
    ],
)
def test_a_file_named_holdout_or_eval_is_not_trained_on(ingest, names, expected):
    files = {f"{name}.csv": table(40, 100 * number) for number, name in enumerate(names)}
    splits = ingest("text", files).splits()
    for split, name in expected.items():
        assert splits[split] == [f"{name}.csv:{line}" for line in range(2, 42)]


def test_a_patient_stays_in_one_split_and_a_row_without_one_is_never_tested(ingest):
    lines = (f"text {n},{'ab'[n % 2]},{f'p{n // 4}' if n < 200 else ''}" for n in range(260))
    splits = ingest("text", {"a.csv": "\n".join(["text,label,patient", *lines])}).splits()
    rows_of = {name: [int(own.split(":")[1]) - 2 for own in ids] for name, ids in splits.items()}
    assert set(range(200, 260)) <= set(rows_of["train"])
    assert not {n // 4 for n in rows_of["train"]} & {n // 4 for n in rows_of["test"]}


def test_a_scan_says_which_structures_it_has_files_of(ingest):
    mask = np.zeros((6, 6, 6), np.uint8)
    mask[:2] = 1
    files = {f"{case}/ct.nii.gz": nifti(seed) for seed, case in enumerate("ab")}
    files |= {f"{case}/segmentations/liver.nii.gz": nifti(voxels=mask) for case in "ab"}
    files["a/segmentations/spleen.nii.gz"] = nifti(voxels=mask[::-1].copy())
    outlined = ingest("volumes", files).examples["outlined"]
    assert [sorted(values) for values in outlined] == [[1, 2], [1]]
