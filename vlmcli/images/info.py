"""What the headers say about one picture, page or frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from vlmcli.errors import ERRORS, InputError, VlmError
from vlmcli.images.source import ImageSource

Dimensions = tuple[int, int]
Box = tuple[int, int, int, int]

MAX_MEGAPIXELS = 500
_LETTER_PAGE = (1700, 2200)


class DamagedError(InputError):
    """A decoder could not make sense of the file."""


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
class Adjustment:
    """`box` of the upright original is kept, and then turned clockwise by `rotation` degrees."""

    original: Dimensions
    box: Box
    rotation: int


@dataclass(frozen=True)
class ImageInfo:
    """One picture, page or frame. `width` and `height` are those to be seen: upright, cropped and turned."""

    source: ImageSource
    page: int | None  # From 1; None outside documents.
    width: int
    height: int
    format: str
    frame: int = 0  # The decoder's own position: an index, an offset or a timestamp.
    orientation: int = 1  # The EXIF orientation that is left to apply after decoding.
    cost: DecodeCost = DecodeCost()
    pages: int = 0  # In the whole document.
    time_s: float | None = None  # A frame's time in its clip.
    duration_s: float = 0.0  # Of the whole clip.
    is_animated: bool = False  # This is the first frame of several.
    stored: Dimensions | None = None  # The upright size in the file's own pixels, when those are not square.
    adjustment: Adjustment | None = None
    failure: tuple[str, str] | None = None  # The kind and message of the error that this page alone has.
    notices: tuple[str, ...] = field(default=(), compare=False)

    @property
    def name(self) -> str:
        return self.source.name + (f" page {self.page}" if self.page else "")

    @property
    def size(self) -> Dimensions:
        return self.width, self.height

    @property
    def original(self) -> ImageInfo:
        """The whole upright picture, as it was before any crop or turn."""
        if self.adjustment is None:
            return self
        width, height = self.adjustment.original
        return replace(self, width=width, height=height, adjustment=None)

    @property
    def shape(self) -> tuple[object, ...]:
        """All that a plan depends on."""
        return self.size, self.format, self.orientation, self.cost, self.stored, self.adjustment

    def noting(self, *notices: str) -> ImageInfo:
        return replace(self, notices=(*self.notices, *notices)) if notices else self

    def failing(self, error: VlmError) -> ImageInfo:
        """A bad page stays an item, so that it is reported in its place and the others are still read."""
        return replace(self, failure=(error.kind, str(error)), cost=DecodeCost(0))

    def raise_failure(self) -> None:
        if self.failure:
            kind, message = self.failure
            raise ERRORS[kind](message)


def bad_page(source: ImageSource, number: int, count: int, format_name: str, error: VlmError) -> ImageInfo:
    """For a page of which not even the size is known."""
    return ImageInfo(source, number, *_LETTER_PAGE, format_name, pages=count).failing(error)


def check_size(source: ImageSource, size: Dimensions) -> None:
    """Refuse a picture with no pixels, or with too many."""
    width, height = size
    if width < 1 or height < 1:
        raise source.unreadable(f"it has no pixels ({width}×{height})")
    if width * height > MAX_MEGAPIXELS * 1_000_000:
        reason = f"{width}×{height} is over the limit of {MAX_MEGAPIXELS} megapixels. Scale it down or cut it up first"
        raise TooManyPixelsError(*source.unreadable(reason).args)


def with_square_pixels(info: ImageInfo, aspect: float) -> ImageInfo:
    """`aspect` is an upright pixel's width over its height. The coarser direction is stretched, so nothing is lost."""
    if abs(aspect - 1) < 0.02 or not 1 / 8 <= aspect <= 8:  # Beyond that the header is wrong, not the pixels.
        return info
    width, height = round(info.width * max(1, aspect)), round(info.height / min(1, aspect))
    return replace(info, width=width, height=height, stored=info.size)
