"""Images for the tests to work on."""

import io
import random

import pillow_heif
from PIL import Image

pillow_heif.register_heif_opener()

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def quarters(width=96, height=64):
    """Red, green above blue, white: every turn and flip of it looks different."""
    image = Image.new("RGB", (2, 2))
    image.putdata([RED, GREEN, BLUE, WHITE])
    return image.resize((width, height), Image.Resampling.NEAREST)


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(1).randbytes(width * height * 3))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def opened(prepared):
    image = Image.open(io.BytesIO(prepared.data))
    assert (image.get_format_mimetype(), *image.size) == (prepared.mime_type, prepared.width, prepared.height)
    return image


def near(colour, expected):
    return all(abs(got - wanted) < 24 for got, wanted in zip(colour, expected, strict=True))


def shows_quarters(image):
    image = image.convert("RGB")
    spots = [(image.width * x // 4, image.height * y // 4) for y in (1, 3) for x in (1, 3)]
    return all(map(near, map(image.getpixel, spots), (RED, GREEN, BLUE, WHITE)))
