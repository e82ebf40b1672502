"""Pictures in any common form to upright 8-bit RGB."""

import contextlib
import hashlib
import io
import warnings
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from data_pipelines.common.limits import MOST_PIXELS

_TOO_LARGE = f"over the limit of {MOST_PIXELS // 10**6} megapixels"
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_LEAST_REDUCED_SIDE = 4000
_END_OF_JPEG = b"\xff\xd9"

pillow_heif.register_heif_opener()
# Pillow starts to warn a little under our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Photo(NamedTuple):
    image: Image.Image  # a very large one is reduced by a whole factor
    size: tuple[int, int]  # of the upright original


def open_photo(content: bytes, reduce: bool = True) -> Photo:
    """Raises OSError for a file that is unreadable, truncated or too large."""
    if content.startswith(b"\xff\xd8") and content.rfind(_END_OF_JPEG) < content.rfind(b"\xff\xda"):
        # If only the end marker is missing, what comes in its place changes no pixel.
        ends = (filler + _END_OF_JPEG for filler in (b"", b"\x5a\xa5" * 32))
        first, second = (open_photo(content + end, reduce) for end in ends)
        if first != second:
            raise OSError("the JPEG is truncated")
        return first
    with _opened(io.BytesIO(content)) as image:
        _check_readable(image)
        size = _upright_size(image)
        if reduce and (factor := max(size) // _LEAST_REDUCED_SIDE) > 1:
            image.draft(None, (-(-image.width // factor), -(-image.height // factor)))
        return Photo(upright_rgb(image, reduce), size)


def upright_size(file: IO[bytes]) -> tuple[int, int]:
    """Without decoding the picture."""
    with _opened(file) as image:
        # Pillow would decode a PNG to look for EXIF data at its end.
        plain = image.format == "PNG" and "exif" not in image.info and b"eXIf" not in file.read()
        return image.size if plain else _upright_size(image)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if image.width * image.height > MOST_PIXELS:
        raise OSError(_TOO_LARGE)
    turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    # Pillow reports a TIFF's size as already turned.
    return (image.height, image.width) if turned and image.format != "TIFF" else image.size


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise OSError("damaged, or not an image in a format such as JPEG, PNG or HEIC") from None
    except Image.DecompressionBombError:
        raise OSError(_TOO_LARGE) from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each decoder reports damage in its own way
        raise OSError(f"damaged ({error})") from None


def upright_rgb(image: Image.Image, reduce: bool = False) -> Image.Image:
    """The picture as a viewer shows it."""
    _check_readable(image)
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode[0] in "IF":
        image = _to_8_bits(image)
    if image.mode not in ("RGB", "L", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode == "RGBA":
        image, layer = Image.new("RGB", image.size, "white"), image
        image.paste(layer, mask=layer)
    if reduce and (factor := max(image.size) // _LEAST_REDUCED_SIDE) > 1:
        image = image.reduce(factor)
    image = image.convert("RGB")
    image.info = {}
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _check_readable(image: Image.Image) -> None:
    """Before it is decoded."""
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise OSError(_TOO_LARGE if all(image.size) else "it has no pixels")
    tiles = getattr(image, "tile", ())
    if image.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in tiles):
        # Pillow keeps the upper byte alone, where 10 or 12 bits in use would leave nearly nothing.
        _check_not_black(np.asarray(image)[..., :3].max(), 255, "16-bit colour")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """White is 1, or the top of the least depth that holds the values. `convert` would clip."""
    values = np.asarray(image)
    low, high, kind = float(values.min()), float(values.max()), f"{values.dtype.name} grey"
    whites = [1] * (image.mode == "F") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    white = next((white for white in whites if -0.05 * white <= low <= high <= 1.05 * white), None)
    if white is None:
        raise OSError(f"{kind} from {low:g} to {high:g} has no known white; save it in 8 bits")
    if image.mode != "F" and high > 255 and not (values % 257).any():  # widened from 8 bits
        white = 65535
    else:
        _check_not_black(high, white, kind)
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return Image.fromarray(scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8))


def _check_not_black(high: float, white: int, kind: str) -> None:
    if high < white / 4:
        raise OSError(f"{kind} is too dark to tell which value is white; save it in 8 bits")


def pixel_digest(image: Image.Image) -> str:
    """Equal for equal pixels, whatever the files' names, formats and metadata."""
    digest = hashlib.sha256(repr(image.size).encode())
    for top in range(0, image.height, 512):
        digest.update(image.crop((0, top, image.width, min(top + 512, image.height))).tobytes())
    return digest.hexdigest()[:20]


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
