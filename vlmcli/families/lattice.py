"""The geometry of any other encoder: what the engine made of images over a lattice of shapes and sizes."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from vlmcli.families.geometry import Geometry, Size, View
from vlmcli.families.grid import Grid

_SHORTEST_SIDE = 8  # Below this the engine's arithmetic can round a slice's side to nothing.
_MOST_STRETCH = 1.04
_CLOSE_ASPECTS = math.log(1.07)  # Probes that are further apart can agree and yet have another grid between them.


class Outcome(NamedTuple):
    """What the engine makes of an image of one size."""

    tokens: int
    passes: int
    tiles: int  # The pieces that cover the image once, without its overview.
    tile: Size
    piece: Size
    piece_tokens: int
    area: int  # Of all the pieces.
    marker_tokens: int

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.tokens, self.passes, self.tiles


def size_at(aspect: float, side: int) -> Size:
    short = max(_SHORTEST_SIDE, round(side / max(aspect, 1 / aspect)))
    return Size(side, short) if aspect >= 1 else Size(short, side)


@dataclass(frozen=True)
class Square(Geometry):
    """An encoder that makes the same of every image."""

    outcome: Outcome

    def view(self, size: Size) -> View:
        inside = size.fitted_in(self.outcome.tile)
        return _view(inside, inside, self.outcome)

    def low_view(self, size: Size) -> View:
        return self.view(size)


@dataclass(frozen=True, eq=False)
class Lattice(Geometry):
    """An image is handed over as it is where the probes around it agree, and otherwise at the size of the nearest.

    That keeps the count exact. An ordinary picture is stretched by 3% at most, and any other is padded.
    """

    aspects: tuple[float, ...]  # Width over height, rising.
    sides: tuple[int, ...]  # Long sides, rising.
    outcomes: tuple[tuple[Outcome, ...], ...]  # By aspect, then by side.
    has_fixed_tiles: bool  # If not, slice sizes are rounded in ways that the probes cannot predict.
    usual_side: int  # The encoder's own input size.
    small: Grid | None  # For the images that it takes in one piece, if it takes those at any size.

    @lru_cache(maxsize=4096)  # noqa: B019 - a process sees few models
    def view(self, size: Size) -> View:
        pixels, outcome = self._settled(size)
        if self.small and outcome.passes == 1:
            return self.small.auto_view(size)
        used = _seen(size, outcome)
        # The engine chooses again from what it is handed, so it gets fewer pixels only if its choice stands.
        for side in (max(used), *(side for side in self.sides if max(used) < side < max(pixels))):
            fewer, other = self._settled(size.with_long_side(side))
            if max(used) <= max(fewer) < max(pixels) and other.counts == outcome.counts:
                return _padded(size, _view(fewer, used, other), other)
        used = used if max(pixels) >= min(max(size), max(used)) else pixels
        return _padded(size, _view(pixels, used, outcome), outcome)

    def low_view(self, size: Size) -> View:
        return self.view(size.with_long_side(min(max(size), self.usual_side)))

    def smallest_view(self, size: Size) -> View:
        return self.small.smallest_view(size) if self.small else self.low_view(size)

    def _settled(self, size: Size) -> tuple[Size, Outcome]:
        """A size near this one whose outcome is known."""
        aspect, side = size.width / size.height, min(max(*size, self.sides[0]), self.sides[-1])
        shapes, scales = _around(self.aspects, aspect), _around(self.sides, side)
        nearest = self.outcomes[shapes[0]]
        # The longer side loses no detail, so it is taken unless it costs more passes.
        scale = max(scales) if nearest[max(scales)].passes == nearest[scales[0]].passes else scales[0]
        gap = max(abs(math.log(self.aspects[shape] / aspect)) for shape in shapes)
        is_close = self.has_fixed_tiles and gap < _CLOSE_ASPECTS
        for length, probed in ((side, scales), (self.sides[scale], [scale])):
            own = size.with_long_side(length)
            corners = [self.outcomes[shape][index] for shape in shapes for index in probed]
            if is_close and min(own) >= 8 * _SHORTEST_SIDE and len({corner.counts for corner in corners}) == 1:
                markers = max(corner.marker_tokens for corner in corners)
                return own, max(corners, key=lambda corner: corner.area)._replace(marker_tokens=markers)
        return size_at(self.aspects[shapes[0]], self.sides[scale]), nearest[scale]


def _around(values: Sequence[float], value: float) -> list[int]:
    """The indices of the values on either side, the nearer first."""
    below, above = max(0, bisect_right(values, value) - 1), min(len(values) - 1, bisect_left(values, value))
    return sorted({below, above}, key=lambda index: abs(math.log(values[index] / value)))


def _seen(size: Size, outcome: Outcome) -> Size:
    """The image on its tiles. The engine does not tell their layout, which is the one that suits the image."""
    tile, count = outcome.tile, outcome.tiles
    frames = (Size(n * tile.width, count // n * tile.height) for n in range(1, count + 1) if count % n == 0)
    return max(map(size.fitted_in, frames), key=lambda fitted: fitted.area)


def _padded(size: Size, view: View, outcome: Outcome) -> View:
    """The image keeps its shape, where the probe's is too far from it."""
    inside = size.fitted_in(view.pixels)
    if view.pixels.area <= _MOST_STRETCH * inside.area:
        return view
    used = min(inside, size.fitted_in(_seen(view.pixels, outcome)), key=lambda one: one.area)
    return replace(view, used=used, padded_from=inside)


def _view(pixels: Size, used: Size, outcome: Outcome) -> View:
    return View(
        pixels=pixels,
        used=used,
        tokens=outcome.tokens,
        piece=outcome.piece,
        piece_tokens=outcome.piece_tokens,
        passes=outcome.passes,
        marker_tokens=outcome.marker_tokens,
        handed_area=pixels.area,
        prepared_area=outcome.area,
    )
