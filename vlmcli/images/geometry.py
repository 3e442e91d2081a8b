"""The arithmetic that rendering and its memory estimate share."""

from __future__ import annotations

import math
from dataclasses import dataclass

from vlmcli.images.info import Box, Dimensions, ImageInfo

FloatBox = tuple[float, float, float, float]

STRIP_PIXELS = 1 << 18
LANCZOS_LOBES = 3
_REDUCTIONS = {"JPEG": (8, 4, 2), "RAW": (2,)}
# A decoder's own downscaling is coarser than Lanczos, so it stops at this multiple of the target size.
_DRAFT_HEADROOM = 1.25


@dataclass(frozen=True)
class Resizing:
    """A request in the frame of the stored pixels: `region` of them, resized to `size`, then turned upright."""

    region: FloatBox
    size: Dimensions
    orientation: int
    reduction: int  # The decoder delivers this fraction of each side; `region` already allows for it.
    decoded_size: Dimensions

    @property
    def row_scale(self) -> float:
        """Decoded rows for each row of the result."""
        return (self.region[3] - self.region[1]) / self.size[1]

    @property
    def row_reach(self) -> int:
        """How many decoded rows the filter reads on each side of a position."""
        return filter_reach(self.row_scale)

    @property
    def band_rows(self) -> int:
        """How many rows of the result are made at a time."""
        return min(self.size[1], max(1, int(STRIP_PIXELS / self.size[0] / max(1.0, self.row_scale))))


def resizing_of(info: ImageInfo, size: Dimensions, box: Box | None) -> Resizing:
    """`info` is an original, without a crop or a turn."""
    upright = info.stored or info.size
    left, top, right, bottom = (
        edge * upright[axis % 2] / info.size[axis % 2] for axis, edge in enumerate(box or (0, 0, *info.size))
    )
    left, top, right, bottom = _stored_box((left, top, right, bottom), upright, info.orientation)
    width, height = turned(size, info.orientation)
    room = min((right - left) / width, (bottom - top) / height) / _DRAFT_HEADROOM
    reduction = next((factor for factor in _REDUCTIONS.get(info.format, ()) if factor <= room), 1)
    stored_width, stored_height = turned(upright, info.orientation)
    return Resizing(
        region=(left / reduction, top / reduction, right / reduction, bottom / reduction),
        size=(width, height),
        orientation=info.orientation,
        reduction=reduction,
        decoded_size=(math.ceil(stored_width / reduction), math.ceil(stored_height / reduction)),
    )


def filter_reach(scale: float) -> int:
    return math.ceil(LANCZOS_LOBES * max(1.0, scale)) + 1


def filtered_columns(width: int) -> int:
    """Rows over twice this long are first averaged down towards it: much faster, and it looks the same at `width`."""
    return max(2048, 4 * width)


def strip_rows(width: int) -> int:
    return max(1, STRIP_PIXELS // width)


def turned(size: Dimensions, orientation: int) -> Dimensions:
    """Stored size to upright size, and back: orientations 5 to 8 swap the sides."""
    return (size[1], size[0]) if orientation >= 5 else size


def upright_corner(top: int, bottom: int, height: int, orientation: int) -> tuple[int, int]:
    """Where stored rows `top` to `bottom`, out of `height`, start in the upright picture."""
    offset = height - bottom if orientation in (3, 4, 6, 7) else top
    return (offset, 0) if orientation >= 5 else (0, offset)


def _stored_box(box: FloatBox, upright: Dimensions, orientation: int) -> FloatBox:
    left, top, right, bottom = box
    if orientation in (2, 3, 6, 7):
        left, right = upright[0] - right, upright[0] - left
    if orientation in (3, 4, 7, 8):
        top, bottom = upright[1] - bottom, upright[1] - top
    return (top, left, bottom, right) if orientation >= 5 else (left, top, right, bottom)
