"""Pictures in every common form, their names, and boxes drawn on them."""

import io
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from data_pipelines.errors import UserError
from data_pipelines.records.images import decode_jpeg, open_photo, stored_jpeg, upright_size
from data_pipelines.records.source import image_path, open_source
from data_pipelines.viz.drawing import draw_boxes
from tests.datasets import encoded, files_of, picture, write_folder, write_zip

GREY = picture((100, 100, 100))
# How a camera stores the upright picture under each EXIF orientation.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def assert_reads_as_grey(content):
    image = open_photo(content).image
    assert (image.mode, image.size, upright_size(io.BytesIO(content))) == ("RGB", *[GREY.size] * 2)
    assert np.abs(np.asarray(image, float) - np.asarray(GREY)).mean() < 1.5


def cut_out():
    """The white background is transparent black."""
    pixels = np.array(GREY.convert("RGBA"))
    pixels[pixels[..., 0] == 255] = 0
    return Image.fromarray(pixels)


def deep(white, kind, format="TIFF"):
    values = np.asarray(GREY.convert("L")) / 255 * white
    return encoded(Image.fromarray(values.astype(kind)), format)


FORMS = {
    "greyscale": encoded(GREY.convert("L"), "JPEG"),
    "palette": encoded(GREY.quantize()),
    "alpha": encoded(cut_out()),
    "grey with alpha": encoded(cut_out().convert("LA")),
    "palette with alpha": encoded(cut_out(), "GIF"),
    "CMYK": encoded(GREY.convert("CMYK"), "JPEG"),
    "16-bit": encoded(Image.fromarray(np.asarray(GREY.convert("L"), np.uint16) * 257)),
    "WebP": encoded(GREY, "WEBP"),
    "HEIC": encoded(GREY, "HEIF", quality=95),
    "no end marker": encoded(GREY, "JPEG")[:-2],
    "progressive, no end marker": encoded(GREY, "JPEG", progressive=True)[:-2],
    **{f"{bits}-bit, not widened": deep(2**bits - 1, "u2", "PNG") for bits in (10, 12, 14)},
    "32-bit, 8 used": deep(255, "i4"),
    **{f"float to {white}": deep(white, "f4") for white in (1, 255, 65535)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_picture(form):
    assert_reads_as_grey(FORMS[form])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied(format):
    for orientation, turn in STORED_AS.items():
        exif = Image.Exif()
        exif[274] = orientation
        assert_reads_as_grey(encoded(GREY.transpose(turn), format, exif=exif))


@pytest.mark.parametrize(
    ("size", "stored"), [((70000, 3), (1333, 1)), ((30, 4000), (10, 1333)), ((1, 1), (1, 1))]
)
def test_very_wide_tall_and_tiny_pictures_are_stored(size, stored):
    image = open_photo(encoded(Image.new("RGB", size))).image
    assert decode_jpeg(stored_jpeg(image, 1333)).size == stored


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_truncated_file_is_refused(format):
    content = encoded(Image.linear_gradient("L"), format)
    for length in (0, 20, len(content) * 3 // 4):
        with pytest.raises(OSError):
            open_photo(content[:length])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10001, 30000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    with pytest.raises(OSError, match="limit of 100 megapixels"):
        open_photo(f"P6 {side} {side} 255\n".encode())


def colour_png(high):
    """16-bit RGB, which Pillow cannot write."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, high, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


@pytest.mark.parametrize(
    "content",
    [deep(2**30, "i4"), deep(-9, "i4"), deep(np.nan, "f4"), deep(3, "f4"), colour_png(4095)],
    ids=["wide", "negative", "nan", "HDR", "12-bit colour"],
)
def test_a_depth_whose_white_is_unknown_is_refused(content):
    with pytest.raises(OSError, match="save it in 8 bits"):
        open_photo(content)


def test_16_bits_keep_their_true_brightness():
    assert open_photo(colour_png(40000)).image.getpixel((0, 0)) == (156, 0, 0)
    dark = encoded(Image.fromarray(np.full((2, 2), 15 * 257, np.uint16)))
    assert open_photo(dark).image.getpixel((0, 0)) == (15, 15, 15)


def test_a_phones_sideways_heic_is_upright():
    exif = Image.Exif()
    exif[274] = 6
    assert_reads_as_grey(
        encoded(GREY.transpose(STORED_AS[6]), "HEIF", exif=exif.tobytes(), quality=95)
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_huge_photo_is_reduced_but_keeps_its_size(format):
    exif = Image.Exif()
    exif[274] = 6
    image, size = open_photo(encoded(Image.new("RGB", (12000, 60)), format, exif=exif))
    assert size == (60, 12000) and 4000 <= image.height <= 6000 and image.width <= 30


NAMES = {  # in the annotations, and on disk
    "my photo [1].jpg": "my photo [1].jpg",
    "café.jpg": unicodedata.normalize("NFD", "café.jpg"),
    unicodedata.normalize("NFD", "zoë.jpg"): "zoë.jpg",
    "day 1/a.jpg": "day 1/a.jpg",
    "day 2\\a.jpg": "day 2/a.jpg",
    "B.JPG": "B.JPG",
    "c.jpg": "c.JPG",
}


@pytest.mark.parametrize("top", ["", "SK-VG.v1/"])
@pytest.mark.parametrize("kind", ["folder", "zip", "Windows zip", "macOS zip"])
def test_images_are_found_by_name(tmp_path, kind, top):
    files = files_of({}, {saved: name.encode() for name, saved in NAMES.items()})
    files = {top + name: content for name, content in files.items()}
    if kind == "Windows zip":
        files = {name.replace("/", "\\"): content for name, content in files.items()}
    if kind == "macOS zip":  # as Python reads names that are not declared to be in UTF-8
        files = {name.encode().decode("cp437"): content for name, content in files.items()}
        files[f"__MACOSX/{top}._annotations.json"] = b"\0"
    write = write_folder if kind == "folder" else write_zip
    source = open_source(str(write(tmp_path / "my data", files)))
    assert [source.read(image_path(name)).decode() for name in NAMES] == list(NAMES)


def test_a_source_that_is_missing_or_cut_short_is_refused(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        open_source(str(tmp_path / "data.zip"))
    path = write_zip(tmp_path / "data.zip", files_of({}))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match="nor a complete zip"):
        open_source(str(path))


def test_boxes_are_drawn_on_a_copy():
    image = Image.new("RGB", (300, 200))
    drawn = draw_boxes(image, [((50, 60, 150, 160), "Zoë", "yellow")])
    assert image.getbbox() is None
    assert [drawn.getpixel(point) for point in ((50, 100), (100, 100))] == [
        (255, 255, 0),
        (0, 0, 0),
    ]
    assert drawn.getbbox()[1] < 50  # the label


def test_labels_stay_whole_inside_the_picture_and_clear_of_each_other():
    def ink(*boxes):
        drawn = draw_boxes(
            Image.new("RGB", (300, 200)), [(b, "a long label", "blue") for b in boxes]
        )
        return np.asarray(drawn)[..., 0].sum()  # only the white letters have any red

    middle, corner = (100, 100, 150, 150), (280, -20, 330, 30)
    assert ink(corner, corner) == 2 * ink(corner) == 2 * ink(middle) > 0
