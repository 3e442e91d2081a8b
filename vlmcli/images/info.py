"""What the headers say about one picture or page."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.errors import InputError
from vlmcli.images.source import ImageSource

Size = tuple[int, int]
Box = tuple[int, int, int, int]

MAX_MEGAPIXELS = 500


class TooManyPixelsError(InputError):
    """The image may be sound, but it is over `MAX_MEGAPIXELS`."""


@dataclass(frozen=True)
class DecodeCost:
    """The memory that decoding takes, apart from resizing and the result."""

    pixel_bytes: int = 4  # For each decoded pixel; 0 when the picture is never held whole.
    passing_bytes: int = 0  # Buffers that the decoder frees before resizing starts.
    kept_bytes: int = 0  # Buffers that stay until the file is closed.
    strip_pixel_bytes: int = 12  # For each pixel of the strip in work, over all its copies.
    embedded_rows: int = 0  # The height of the tallest picture on a PDF page.


@dataclass(frozen=True)
class ImageInfo:
    """One picture or page. `width` and `height` are upright; `page` counts from 1 and is None outside documents."""

    source: ImageSource
    page: int | None
    width: int
    height: int
    format: str
    frame: int = 0  # The decoder's own index, which also counts thumbnails.
    orientation: int = 1  # The EXIF orientation that is left to apply after decoding.
    cost: DecodeCost = DecodeCost()


def check_size(source: ImageSource, size: Size) -> None:
    """Refuse a picture with no pixels, or with too many."""
    width, height = size
    if width < 1 or height < 1:
        raise source.unreadable(f"it has no pixels ({width}×{height})")
    if width * height > MAX_MEGAPIXELS * 1_000_000:
        reason = f"{width}×{height} is over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down or cut it up first"
        raise TooManyPixelsError(*source.unreadable(reason).args)
