"""Reads still images, applying their EXIF orientation and transparency."""

import warnings
from contextvars import ContextVar
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer

MAX_PHOTO_PIXELS = 128_000_000

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "PPM", "GIF", "JPEG2000")

_is_reading_photo = ContextVar("is_reading_photo", default=False)


class _PhotoWarningType(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_reading_photo.get()


class _PhotoWarning(Warning, metaclass=_PhotoWarningType):
    """A filter category that matches every warning inside `read_photo`, and none outside it.

    `warnings.catch_warnings` would replace the filters of all threads.
    """


# Pillow warns about malformed metadata and large images, neither of which the user can act on.
warnings.filterwarnings("ignore", category=_PhotoWarning, module=r"PIL\.")


def read_photo(path: str | Path) -> ImageBuffer:
    """Return an upright 8-bit BGR or grey image, with transparency composited on white."""
    try:
        with _is_reading_photo.set(True), Image.open(path, formats=_PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            return ImageBuffer.from_array(_to_array(image))
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PHOTO_PIXELS:,} pixels. Scale it down"
    except UnidentifiedImageError:
        with open(path, "rb") as file:
            is_heic = file.read(12)[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
        cause = "HEIC photos are not supported" if is_heic else "it is not an image"
        reason = f"{cause}. Export it as JPEG, PNG or WebP"
    except (OSError, SyntaxError, ValueError) as error:
        reason = f"{getattr(error, 'strerror', None) or error}. Check that it opens in a viewer"
    raise StreamfaceError(f"Cannot read {path}: {reason}.")


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        return (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("L", "1"):
        return np.array(image.convert("L"))
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)
