import os
import zlib

import numpy as np
import pytest
from PIL import Image

import stagework
from stagework.core.errors import StageworkError
from tests.projects import SMALL, STAGES
from tests.source_files import npz, picture, pictures, table, zipped

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def labels_csv(row, header="path,label", count=6):
    return table(count, header=header, row=row)


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["train/cat/images", "train/dog/images"], {"cat", "dog"}),
        (["export/data/cat", "export/data/dog"], {"cat", "dog"}),
        (["cat/day1", "cat/day2", "dog/day1", "dog/day2"], {"cat", "dog"}),
        (["batch1/cat", "batch1/dog", "batch2/cat"], {"cat", "dog"}),
        (["cat/train", "cat/test", "dog/train", "dog/test"], {"cat", "dog"}),
        (["train/train/cat", "train/train/dog", "test/test/cat"], {"cat", "dog"}),
        (["photos", "labels", "receipts"], {"photos", "labels", "receipts"}),
        (["train/cat", "train/dog", "eval/cat", "eval/dog"], {"cat", "dog"}),
        (["face_images/mask", "face_images/no_mask"], {"mask", "no_mask"}),
    ],
)
def test_folders_give_the_classes(ingest, folders, classes):
    found = ingest("images", pictures(*folders))
    assert (set(found.labels), found.skipped) == (classes, {})
    assert "tasks.images.ingest.label_folder" in found.inferred


def test_two_plausible_levels_of_folders_stop_with_both(ingest):
    files = pictures("cat/tabby", "cat/siamese", "dog/pug")
    with pytest.raises(StageworkError, match=r"cat, dog \(.*: 1\), or pug, siamese, tabby"):
        ingest("images", files)
    assert set(ingest("images", files, label_folder=-1).labels) == {"pug", "siamese", "tabby"}


@pytest.mark.parametrize("folders", [("valid", "forged"), ("bus", "train"), ("test tube", "flask")])
def test_a_classs_name_gives_no_split(ingest, folders):
    files = pictures(*folders, count=10)
    files[f"{folders[0]}/photo of test tubes.png"] = files.pop(f"{folders[0]}/0.png")
    found = ingest("images", files)
    assert set(found.labels) == set(folders)
    for ids in found.splits().values():
        assert {name.partition("/")[0] for name in ids} == set(folders)


def test_unlabelled_test_images_and_stray_files_are_listed(ingest):
    strays = {**pictures("test"), "stats.npz": npz(mean=np.zeros(3)), "train/cat/a.heic": "x"}
    found = ingest("images", pictures("train/cat", "train/dog") | strays)
    assert (set(found.labels), found.skipped.keys()) == ({"cat", "dog"}, strays.keys())
    assert "not supported" in found.skipped["train/cat/a.heic"]


def test_masks_are_never_a_class(ingest):
    files = pictures("cat", "dog")
    masks = {name.replace(".", "_mask."): content for name, content in files.items()}
    assert ingest("images", files | masks).skipped.keys() == masks.keys()


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_names_in_any_encoding_keep_their_classes(ingest, encoding):
    classes = {"кошка", "собака", "лошадь"}
    files = {os.fsdecode(name.encode(encoding)): own for name, own in pictures(*classes).items()}
    assert set(ingest("images", files).labels) == classes


def test_a_zip_may_hold_utf8_names_without_saying_so(ingest):
    archive = zipped(pictures("bXXr", "fox")).replace(b"bXXr", "bär".encode())
    assert set(ingest("images", {"a.zip": archive}).labels) == {"bär", "fox"}


@pytest.mark.parametrize(
    "cell",
    ["/home/ann/set/img/00{n}  x.png", r"C:\set\IMG\00{n}  x.PNG", "../img/00{n} x.png", "00{n} x"],
)
def test_a_table_finds_its_images_however_it_names_them(ingest, cell):
    files = {f"img/00{n}  x.png": picture(n) for n in range(6)}
    found = ingest("images", files | {"meta/labels.csv": labels_csv(cell + ",{label}")})
    assert (found.ids, list(found.examples["label"])) == (list(files), ["a", "b"] * 3)


def test_repeated_rows_are_merged_or_named(ingest):
    files = pictures("img") | {"labels.csv": labels_csv("{n}.png,{label}") + "0.png,a\n1.png,a\n"}
    found = ingest("images", files | {"sample_submission.csv": labels_csv("{n}.png,a")})
    assert found.ids == [f"img/{n}.png" for n in (0, 2, 3, 4, 5)]
    assert "different labels: b, a" in found.skipped["img/1.png"]
    assert "sample_submission.csv" in found.skipped
    assert ingest("images", files, label_kind="multilabel").examples["label"][1] == "a|b"


def test_a_table_with_unknown_columns_is_weighed_against_the_folders(ingest):
    def files(name, *folders):
        rows = "".join(f"{own},{n % 3},{n % 2}\n" for n, own in enumerate(pictures(*folders)))
        return pictures(*folders) | {name: f"file,site,sex\n{rows}"}

    for folders in (("batch1", "batch2"), ("cat", "dog")):
        with pytest.raises(StageworkError, match=r"Found: file, site, sex.*label_folder"):
            ingest("images", files("info.csv", *folders))


@pytest.mark.parametrize(
    ("dtype", "lows", "highs", "expected"),
    [
        (np.uint16, [0, 0], [4095, 2047], [[0, 255], [0, 127]]),
        (np.uint16, [90, 90], [380, 235], [[0, 255], [0, 128]]),
        (np.float32, [0, 0], [1.02, 0.5], [[0, 255], [0, 125]]),
        (np.float32, [-1000, -500], [-0.0, -250], [[0, 255], [128, 191]]),
    ],
)
@pytest.mark.parametrize("layout", ["files", "arrays"])
def test_deep_images_keep_their_contrast_on_one_scale(ingest, dtype, lows, highs, expected, layout):
    values = [
        (low + RAMP * (high - low)).astype(dtype) for low, high in zip(lows, highs, strict=True)
    ]
    files = {
        f"{n}/a.tif" if layout == "files" else f"{n}.npz": (
            picture(0, "TIFF", own) if layout == "files" else npz(x=own[None], y=[n])
        )
        for n, own in enumerate(values)
    }
    found = ingest("images", files)
    assert [[own.min(), own.max()] for own in found.examples["pixels"]] == expected
    assert "tasks.images.ingest.pixel_range" in found.inferred


def test_twelve_bits_of_colour_keep_their_contrast(ingest):
    values = np.rint(4095 * np.dstack([RAMP, RAMP.T, 1 - RAMP])).astype(">u2")

    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    header = chunk(b"IHDR", (8).to_bytes(4) * 2 + bytes([16, 2, 0, 0, 0]))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    pixels = ingest("images", {"a/1.png": png}).examples["pixels"][0]
    assert pixels.tolist() == np.rint(values / 4095 * 255).ravel().tolist()


def test_a_model_keeps_the_scale_for_new_images(ingest, project):
    rng = np.random.default_rng(0)
    stack = np.stack([rng.integers(100, 200 + 200 * (n % 2), (8, 8), np.uint16) for n in range(40)])
    found = ingest("images", {"a.npz": npz(x=stack, y=np.arange(40) % 2)})
    project.set({**SMALL["images"], "encoder": "none"}).run(*STAGES[1:-1])
    model, seen = stagework.load("models/current/best"), found.examples["pixels"][0]
    expected = model.predict(seen.reshape(1, 8, 8).copy())["p_0"][0]
    assert model.predict(stack[:1])["p_0"][0] == expected
    assert model.predict(project.write("a.png", picture(0, pixels=stack[0])))["p_0"][0] == expected
    with pytest.raises(StageworkError, match="far outside the training images' range"):
        model.predict(stack * 100)
    with pytest.raises(StageworkError, match="row 1 are finite"):
        model.predict(np.stack([RAMP, RAMP * np.nan]))


def test_odd_images_are_read_and_named(ingest):
    white = np.dstack([np.full((8, 8, 3), 255), 255 * RAMP]).astype(np.uint8)
    files = {
        "a/1.avif": picture(1, "AVIF"),
        "a/no ending": picture(2, "JPEG"),
        "b/pages.tif": picture(3, "TIFF", save_all=True, append_images=[Image.new("L", (8, 8))]),
        "b/white.png": picture(4, pixels=white),
    }
    found = ingest("images", files)
    assert found.ids == list(files)
    assert "b/pages.tif: only the first page" in found.warnings
    assert "b/white.png: the image is blank" in found.warnings


def test_arrays_without_labels_or_inputs_are_listed(ingest):
    x = np.zeros((4, 8, 8), np.uint8)
    files = {"a.npz": npz(x_train=x, y_train=[0, 1] * 2, x_test=x, ids=[1]), "b.npz": npz(mean=[0])}
    assert sorted(ingest("images", files).skipped) == ["a.npz/ids", "a.npz/x_test", "b.npz"]


def test_a_folder_named_test_among_classes_stops_with_both_readings(ingest):
    files = pictures("control", "test", "treated")
    with pytest.raises(StageworkError, match="could be a class, or hold test files"):
        ingest("images", files)
    tested = ingest("images", files, label_folder=1).splits()["test"]
    assert {name.partition("/")[0] for name in tested} == {"control", "test", "treated"}


def test_rows_for_a_missing_folder_label_no_other_files(ingest):
    rows = labels_csv("siteA/{n}.png,{label}", count=4) + "siteB/5.png,z\n"
    files = {"a.zip": zipped(pictures("siteA")), "labels.csv": rows}
    found = ingest("images", files, max_bad_share=1)
    assert found.labels == {"a": 2, "b": 2}


def test_a_column_of_file_names_outranks_an_id(ingest):
    rows = "id,image_file,label\n" + "".join(f"{n + 1},{n}.png,{n}\n" for n in range(6))
    found = ingest("images", pictures("") | {"a.csv": rows})
    assert [f"{label}.png" for label in found.examples["label"]] == found.ids


def test_a_table_beside_class_folders_gives_their_patients_and_splits(ingest):
    files = pictures("cat", "dog")
    rows = (f"{name},P{name[4]},{'test' if '5' in name else 'train'}" for name in files)
    files["meta.csv"] = "\n".join(["file,patient,split", *rows])
    found = ingest("images", files)
    assert (found.splits()["test"], found.skipped) == (["cat/5.png", "dog/5.png"], {})
    assert list(found.assignment()["group"]) == [f"P{n}" for n in range(6)] * 2
    with pytest.raises(StageworkError, match="no table beside the data has it"):
        ingest("images", files, split="site")


def test_no_data_takes_no_contrast_and_nor_does_an_outlier(ingest):
    values = [(1023 * RAMP).astype(np.float32) for _ in range(4)]
    values[0][0] = -9999
    files = {f"a/{n}.tif": picture(0, "TIFF", own) for n, own in enumerate(values)}
    pixels = ingest("images", files).examples["pixels"][1]
    assert (pixels.min(), pixels.max()) == (0, 255)
    files["a/bright.tif"] = picture(0, "TIFF", 50 * values[1])
    found = ingest("images", files)
    assert (list(found.skipped), np.ptp(found.examples["pixels"][1])) == (["a/bright.tif"], 255)
