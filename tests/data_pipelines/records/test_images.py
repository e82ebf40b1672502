"""Pictures in every common form, their names, and boxes drawn on them."""

import io
import unicodedata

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


FORMS = {
    "greyscale": encoded(GREY.convert("L"), "JPEG"),
    "palette": encoded(GREY.quantize()),
    "alpha": encoded(cut_out()),
    "grey with alpha": encoded(cut_out().convert("LA")),
    "palette with alpha": encoded(cut_out(), "GIF"),
    "CMYK": encoded(GREY.convert("CMYK"), "JPEG"),
    "16-bit": encoded(Image.fromarray(np.asarray(GREY.convert("L"), np.uint16) * 257)),
    "WebP": encoded(GREY, "WEBP"),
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
