"""Reads the images that a caller sends. Blocking: call it off the event loop."""

import colorsys
import io
from dataclasses import dataclass

import pillow_heif
from PIL import Image

from .faults import Rejection

pillow_heif.register_heif_opener()

THUMBNAIL_SIDE = 512
COMMON_FORMATS = frozenset({"png", "jpeg", "webp"})
_HUE_NAMES = ((15, "red"), (45, "orange"), (70, "yellow"), (165, "green"), (200, "teal"), (260, "blue"),
              (300, "purple"), (345, "pink"), (361, "red"))  # fmt: skip


@dataclass(frozen=True, slots=True)
class Reference:
    format: str
    width: int
    height: int
    bytes_sent: int
    has_alpha: bool
    colour: str
    thumbnail: bytes


def read_reference(data: bytes, param: str) -> Reference:
    try:
        with Image.open(io.BytesIO(data)) as image:
            format = "jpeg" if image.format == "MPO" else str(image.format).lower()
            (width, height), has_alpha = image.size, image.has_transparency_data
            image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
            small = image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Rejection("invalid", "the image could not be decoded", param=param) from error
    thumbnail = io.BytesIO()
    small.save(thumbnail, "jpeg", quality=85)
    return Reference(format, width, height, len(data), has_alpha, _main_colour(small), thumbnail.getvalue())


def _main_colour(image: Image.Image) -> str:
    samples = image.resize((8, 8), Image.Resampling.NEAREST).tobytes()
    names = [_colour_name(*samples[start : start + 3]) for start in range(0, len(samples), 3)]
    return max(names, key=names.count)


def _colour_name(red: int, green: int, blue: int) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(red / 255, green / 255, blue / 255)
    if value < 0.15:
        return "black"
    if saturation < 0.12:
        return "white" if value > 0.85 else "grey"
    return next(name for below, name in _HUE_NAMES if hue * 360 < below)
