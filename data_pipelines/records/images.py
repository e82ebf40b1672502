"""Pictures in any common form to upright 8-bit RGB."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from data_pipelines.common.limits import MOST_PIXELS

_TOO_LARGE = f"over the limit of {MOST_PIXELS // 10**6} megapixels"
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height

# Pillow starts to warn a little under our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_image(file: str | IO[bytes]) -> Image.Image:
    """Raises OSError for a file that is unreadable, truncated or too large."""
    with _opened(file) as image:
        return upright_rgb(image)


def upright_size(file: str | IO[bytes]) -> tuple[int, int]:
    """The width and height that `open_image` would give, without decoding a JPEG."""
    with _opened(file) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        # Pillow reports a TIFF's size as already turned.
        return (image.height, image.width) if turned and image.format != "TIFF" else image.size


@contextlib.contextmanager
def _opened(file: str | IO[bytes]) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise OSError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise OSError(_TOO_LARGE) from None
    except (SyntaxError, ValueError) as error:  # how Pillow reports some damaged files
        raise OSError(f"damaged ({error})") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it."""
    if image.width * image.height > MOST_PIXELS:
        raise OSError(_TOO_LARGE)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def stored_jpeg(image: Image.Image, longest_side: int) -> bytes:
    """An image as a prepared dataset holds it."""
    scale = longest_side / max(image.size)
    if scale < 1:
        size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        image = image.resize(size, Image.Resampling.BILINEAR)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95, subsampling=0, comment=b"")
    return buffer.getvalue()


def decode_jpeg(jpeg: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(jpeg))
    image.load()
    return image
