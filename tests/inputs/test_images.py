import numpy as np
import pytest
from PIL import Image

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import read_image

COLOUR = (
    np.array(
        [[[255, 0, 0], [0, 128, 0], [255, 255, 255]], [[0, 0, 255], [20, 20, 20], [200, 100, 0]]],
        np.uint8,
    )
    .repeat(8, 0)
    .repeat(8, 1)
)
GREY = COLOUR[..., 1]


def read(path):
    return read_image(path, 256, 10_000).pixels


def with_holes():
    pixels = np.dstack([COLOUR, np.full_like(GREY, 255)])
    pixels[(COLOUR == 255).all(2)] = 0
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("a.PNG", Image.fromarray(COLOUR).quantize(), COLOUR),
        ("a.png", with_holes(), COLOUR),
        ("a.gif", with_holes(), COLOUR),
        ("a.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("a.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("a.tiff", Image.fromarray(GREY.astype(np.float32) / 255), GREY[..., None]),
        ("a.bmp", Image.fromarray(GREY).convert("RGB"), GREY[..., None]),
    ],
    ids=["palette", "rgba", "gif", "cmyk", "16-bit png", "16-bit pgm", "float", "grey as rgb"],
)
def test_every_mode_keeps_its_look(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert np.array_equal(read(tmp_path / name), expected)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.rot90(COLOUR)).save(
        tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0
    )
    assert np.abs(read(tmp_path / "a.jpg").astype(int) - COLOUR).max() < 5


def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 60000 60000 255\n")
    with pytest.raises(Unreadable, match="60000 x 60000 pixels, above the limit"):
        read(tmp_path / "a.pgm")
