"""Geometry of encoders with one fixed input size: a padded square, or the best of a list of tile grids."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.families.geometry import Size, View, single


def square_view(size: Size, side: int, tokens: int) -> View:
    frame = Size(side, side)
    inside = size.fitted_in(frame)
    return View(inside, inside, tokens, frame)


def grid_view(size: Size, side: int, tokens: int, frames: Sequence[Size]) -> View:
    """An overview, and for an image larger than one tile the tiles of the frame that suits it best."""
    tile = Size(side, side)
    if max(size) <= side:
        return View(size, tile, tokens, tile)
    frame = _best_frame(size, frames)
    used = size.fitted_in(frame)
    # The engine chooses again from what it is handed, so hand over fewer pixels only if its choice stands.
    same_choice = used.area < size.area and max(used) > side and _best_frame(used, frames) == frame
    pixels = used if same_choice else size
    if not same_choice and used.area < size.area:
        nearby = (size.with_long_side(max(used) + extra) for extra in range(1, 64))
        pixels = next((near for near in nearby if _best_frame(near, frames) == frame), size)
    passes = 1 + frame.area // tile.area
    return View(pixels, used, passes * tokens, tile, passes)


def _best_frame(size: Size, frames: Sequence[Size]) -> Size:
    """The frame that keeps the most of the image's pixels, and among those wastes the least."""

    def merit(frame: Size) -> tuple[int, int]:
        scale = min(single(frame.width / size.width), single(frame.height / size.height))
        kept = min(int(single(size.width * scale)) * int(single(size.height * scale)), size.area)
        return kept, kept - frame.area

    return max(frames, key=merit)
