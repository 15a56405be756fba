"""The masks of photos, as people and their tools save them."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter
from pycocotools import mask as coco

from stagework.core.errors import StageworkError
from stagework.sources.annotations.outlines import Shape, drawn
from stagework.store.masks import VOID_CLASS, unpacked_mask

COUNT, HEIGHT, WIDTH = 6, 40, 60
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 64]], np.uint8)


def boxes(n):
    return {1: (2 + n, 4, 20 + n, 14), 2: (30, 20 + n, 50, 30 + n)}


def truth(n, classes=2):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for value, (left, top, right, bottom) in boxes(n).items():
        mask[top:bottom, left:right] = min(value, classes)
    return mask


def saved(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def photo(n):
    noise = np.random.default_rng(n).integers(0, 100, (HEIGHT, WIDTH, 3), np.uint8)
    return noise + 70 * truth(n)[..., None]


def photos(name="images/{}.png"):
    return {name.format(n): saved(photo(n)) for n in range(COUNT)}


def masks(make=truth, name="masks/{}.png", format="PNG"):
    return {name.format(n): saved(make(n), format) for n in range(COUNT)}


def read(found):
    pairs = zip(found.examples["mask"], found.examples["own_shape"], strict=True)
    return np.array([unpacked_mask(*pair) for pair in pairs])


def names(found):
    return found.examples.meta["legend"]["names"]


TRUTHS = np.array([truth(n) for n in range(COUNT)])


def in_palette(n, order=(0, 1, 2)):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[truth(n)])
    image.putpalette(COLOURS[list(order)].tobytes())
    return image


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("train/a{}.png", "trainannot/a{}.png"),
        ("train/a{}.png", "train_labels/a{}_L.png"),
        ("JPEGImages/2007_{}.png", "SegmentationClass/2007_{}.png"),
        ("Original/img_{}.png", "Ground Truth/mask_0{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("images/2{}_training.png", "1st_manual/2{}_manual1.png"),
        ("c{0}/images/c{0}.png", "c{}/masks/x.png"),
    ],
)
def test_masks_are_found_in_every_usual_layout(ingest, image, mask):
    found = ingest("images", photos(image) | masks(name=mask))
    assert np.array_equal(read(found), TRUTHS)
    assert not found.skipped


def test_photos_of_one_name_in_two_splits_get_their_own_masks(ingest):
    files = photos("train/images/{}.png") | masks(name="train/masks/{}.png")
    files |= {f"test/images/{n}.png": saved(photo(n + 6)) for n in range(2)}
    files |= {f"test/masks/{n}.png": saved(truth(n + 6)) for n in range(2)}
    found = ingest("images", files)
    assert np.array_equal(read(found), [truth(6), truth(7), *TRUTHS])
    assert found.splits()["test"] == ["test/images/0.png", "test/images/1.png"]


@pytest.mark.parametrize(
    ("make", "listed"),
    [
        (truth, {"classes.txt": "background\ncat\ndog\n"}),
        (truth, {"class_names.txt": "cat\r\ndog\r\n"}),
        (
            lambda n: truth(n).astype(np.uint16) * 300,
            {"id2label.json": '{"300":"cat","600":"dog"}'},
        ),
        (lambda n: truth(n) * 100, {"_classes.csv": "Pixel Value, Class\n100, cat\n200, dog"}),
        (in_palette, {"labels.txt": "__ignore__\nbackground\ncat\ndog"}),
        (in_palette, {"labelmap.txt": "# l:c\ndog:0,128,64::\nbackground:0,0,0::\ncat:128,0,0::"}),
        (lambda n: in_palette(n, np.roll(range(3), n)), {"codes.txt": "128 0 0 cat\n0 128 64 dog"}),
        (lambda n: COLOURS[truth(n)], {"class_dict.csv": "name,r,g,b\ncat,128,0,0\ndog,0,128,64"}),
    ],
)
def test_values_palettes_and_colours_get_their_names(ingest, make, listed):
    found = ingest("images", photos() | masks(make) | listed)
    assert np.array_equal(
        np.array(names(found))[read(found)], np.array(["background", "cat", "dog"])[TRUTHS]
    )


@pytest.mark.parametrize(
    ("make", "format"),
    [
        (lambda mask: mask > 0, "PNG"),
        (lambda mask: mask * 255, "GIF"),
        (lambda mask: mask * 255, "JPEG"),
        (lambda mask: np.dstack([0 * mask] * 3 + [mask * 255]), "PNG"),
        (lambda mask: Image.fromarray(mask * 255).filter(ImageFilter.GaussianBlur(0.7)), "PNG"),
    ],
)
def test_a_mask_of_two_values_reads_alike_however_it_was_saved(ingest, make, format):
    files = masks(lambda n: make(truth(n, 1)), f"masks/{{}}.{format.lower()}", format)
    found = ingest("images", photos() | files)
    assert names(found) == ["background", "object"]
    assert np.array_equal(read(found), TRUTHS > 0)


def with_border(value):
    return lambda n: np.pad(truth(n)[1:], ((1, 0), (0, 0)), constant_values=value)


@pytest.mark.parametrize(
    ("value", "more", "settings"),
    [(255, {}, {}), (3, {"classes.txt": "sky\ncat\ndog\nUnlabelled"}, {}), (7, {}, {"void": 7})],
)
def test_void_is_no_class(ingest, value, more, settings):
    found = ingest("images", photos() | masks(with_border(value)) | more, **settings)
    assert len(names(found)) == 3
    assert np.array_equal(read(found), [with_border(VOID_CLASS)(n) for n in range(COUNT)])


def test_an_unlabelled_zero_stops_with_both_readings(ingest):
    files = photos() | masks() | {"classes.txt": "unlabeled\ncat\ndog"}
    with pytest.raises(StageworkError, match=r"void: none\).*void: 0\)"):
        ingest("images", files)
    assert names(ingest("images", files, void="none")) == ["unlabeled", "cat", "dog"]
    assert names(ingest("images", files, void=0)) == ["cat", "dog"]


def objects(fewest):
    def make(n):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for number in range(fewest + n):
            mask[8 * (number // 7) + n :, 8 * (number % 7) :][:4, :4] = number + 1
        return mask

    return make


def test_numbered_objects_are_not_taken_for_classes(ingest):
    found = ingest("images", photos() | masks(objects(15)))
    assert np.array_equal(read(found), [objects(15)(n) > 0 for n in range(COUNT)])
    few = photos() | masks(objects(1))
    with pytest.raises(StageworkError, match=r"mask_values: instances.*mask_values: classes"):
        ingest("images", few)
    assert len(names(ingest("images", few, mask_values="classes"))) == 7
    assert len(names(ingest("images", few, mask_values="instances"))) == 2


def test_a_field_of_view_is_not_the_label(ingest):
    down, across = np.ogrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    views = photos() | masks(lambda n: down**2 + across**2 < 0.9, "mask/{}_mask.png")
    found = ingest("images", views | masks(name="1st_manual/{}_manual1.png"))
    assert np.array_equal(read(found), TRUTHS)
    assert set(found.skipped.values()) == {"it marks the field of view"}
    with pytest.raises(StageworkError, match="field of view"):
        ingest("images", views)
    assert names(ingest("images", views, mask="_mask")) == ["background", "object"]


def test_two_sets_of_masks_stop_until_one_is_named(ingest):
    files = photos() | masks(name="1st_manual/{}.png") | masks(objects(1), "2nd_manual/{}.png")
    with pytest.raises(StageworkError, match=r"could be .*_manual/0.png or .*_manual/0.png"):
        ingest("images", files)
    assert np.array_equal(read(ingest("images", files, mask="1st")), TRUTHS)


def test_a_manifest_gives_masks_groups_and_a_file_for_each_structure(ingest):
    files = photos("a/{}.png") | masks(lambda n: truth(n) == 1, "b/{}.png")
    files |= masks(lambda n: truth(n) == 2, "c/{}.png") | masks(name="d/{}.png")
    rows = "".join(f"\na/{n}.png,b/{n}.png,c/{n}.png,{n // 2}" for n in range(COUNT))
    found = ingest("images", files | {"manifest.csv": "path,mask_cat,mask_dog,group" + rows})
    assert (names(found), found.assignment()["group"].nunique()) == (
        ["background", "cat", "dog"],
        3,
    )
    assert np.array_equal(read(found), TRUTHS)
    rows = "".join(f"\na/{n}.png,d/{n}.png" for n in range(COUNT))
    assert np.array_equal(
        read(ingest("images", files | {"manifest.csv": "path,mask" + rows})), TRUTHS
    )


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def shapes(n):
    return [(["", "cat", "dog"][value], corners(box)) for value, box in boxes(n).items()]


def coco_file():
    def outline(n, value):
        runs = coco.encode(np.asfortranarray(truth(n) == value))
        as_runs = runs | {"counts": runs["counts"].decode()}
        return as_runs if n % 2 else [np.ravel(corners(boxes(n)[value])).tolist()]

    sizes = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": n, "file_name": f"{n}.png", **sizes} for n in range(COUNT)],
        "categories": [{"id": 7, "name": "cat"}, {"id": 14, "name": "dog"}],
        "annotations": [
            {"image_id": n, "category_id": 7 * value, "segmentation": outline(n, value)}
            for n in range(COUNT)
            for value in (1, 2)
        ],
    }


def regions(n):
    sizes = {"original_width": WIDTH, "original_height": HEIGHT}
    return [
        {"points": (100 * np.divide(points, [WIDTH, HEIGHT])).tolist(), "polygonlabels": [name]}
        | sizes
        for name, points in shapes(n)
    ]


def studio_rows(convert):
    return [
        {
            "id": n,
            "annotation_id": 9,
            "image": f"/data/upload/1/0a1b2c3d-{n}.png",
            "label": convert(regions(n)),
        }
        for n in range(COUNT)
    ]


EXPORTS = {
    "coco": lambda: {"annotations/instances.json": json.dumps(coco_file())},
    "labelme": lambda: {
        f"images/{n}.json": json.dumps(
            {"imagePath": "..\\x.png", "shapes": [{"label": k, "points": p} for k, p in shapes(n)]}
        )
        for n in range(COUNT)
    },
    "studio": lambda: {
        "project.json": json.dumps(
            [
                {"data": {"image": row["image"]}, "annotations": [{"result": row["label"]}]}
                for row in studio_rows(lambda own: [{"value": value} for value in own])
            ]
        )
    },
    "studio-min": lambda: {"project.json": json.dumps(studio_rows(list))},
    "studio-csv": lambda: {"project.csv": pd.DataFrame(studio_rows(json.dumps)).to_csv()},
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_outlines_are_drawn_as_masks(ingest, tool):
    found = ingest("images", photos() | EXPORTS[tool]())
    assert names(found) == ["background", "cat", "dog"]
    assert np.array_equal(read(found), TRUTHS)


def test_polygons_and_run_lengths_are_those_of_cocos_own_tools():
    rng = np.random.default_rng(0)
    for _ in range(20):
        points = rng.uniform(-20, 320, 10).tolist()
        (runs,) = coco.frPyObjects([points], 200, 300)
        theirs = coco.decode(runs)
        polygon = drawn([Shape("a", "polygon", points)], (300, 200), {"a": 1})
        assert (polygon != theirs).mean() < 0.004
        decoded = drawn([Shape("a", "runs", runs["counts"].decode())], (300, 200), {"a": 1})
        assert np.array_equal(decoded, theirs)


@pytest.mark.parametrize("is_upright", [False, True])
@pytest.mark.parametrize(("tag", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_a_mask_lies_on_its_photo_whichever_way_exif_turns_it(ingest, tag, turns, is_upright):
    (exif := Image.Exif())[274] = tag
    files = {f"{n}.jpg": saved(np.rot90(photo(n), turns), "JPEG", exif=exif) for n in range(COUNT)}
    files |= masks(lambda n: np.rot90(truth(n), 0 if is_upright else turns), "{}_mask.png")
    assert np.array_equal(read(ingest("images", files)), TRUTHS)


def test_a_photo_without_a_fitting_mask_is_listed(ingest):
    files = photos() | masks() | {"masks/0.png": saved(truth(0)[:20]), "masks/1.png": b"\x89PNG"}
    found = ingest("images", files | {"images/9.png": saved(photo(9))}, max_bad_share=0.5)
    assert found.skipped["images/0.png"] == "it has 60 x 40 pixels, and its mask 60 x 20"
    assert found.skipped["images/1.png"].startswith("its mask cannot be read")
    assert found.skipped["images/9.png"] == "it has no mask"


def test_lists_of_names_give_the_splits(ingest):
    lists = {
        "ImageSets/train.txt": "0\n1\n2\n3",
        "ImageSets/val.txt": "4",
        "ImageSets/test.txt": "5",
    }
    others = {f"images/other{n}.png": saved(photo(n + 6)) for n in range(4)}
    splits = ingest("images", photos() | masks() | lists | others).splits()
    assert (splits["valid"], splits["test"]) == (["images/4.png"], ["images/5.png"])


def test_255_is_void_beside_a_few_of_many_classes(ingest):
    files = masks(lambda n: np.array([0, 15, 255], np.uint8)[truth(n)])
    assert set(read(ingest("images", photos() | files)).ravel()) == {0, 1, VOID_CLASS}


def test_masks_that_cannot_be_right_are_not_used(ingest):
    with pytest.raises(StageworkError, match="JPEG files, which have blurred"):
        ingest("images", photos() | masks(name="masks/{}.jpg", format="JPEG"))
    files = photos("train/images/{}.png") | masks(name="train/masks/{}.png")
    files |= photos("test/images/t{}.png") | masks(lambda n: 0 * truth(n), "test/masks/t{}.png")
    assert np.array_equal(read(ingest("images", files)), TRUTHS)
