"""Verifies an image that a caller brings, before it is stored or any money is spent on it."""

from limner_shared.imaging.header import Picture
from limner_shared.imaging.source import Source


def inspect(data: bytes, name: str) -> Picture:
    """The type and upright size. A non-image, a damaged file or one past a limit raises `invalid_params` by `name`."""
    source = Source(data, name)
    source.verify()
    return Picture(source.mime_type, *source.size)
