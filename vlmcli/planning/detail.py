"""How much detail an image should get, and how to give it less."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace

from vlmcli.families.geometry import Geometry, Size, View
from vlmcli.families.pair import Pair
from vlmcli.settings import Settings

_LONGEST_SIDE = 1 << 16


@dataclass(frozen=True)
class DetailRange:
    """The view that an image would get with unlimited memory, and the smallest that it may get."""

    geometry: Geometry
    shape: Size
    wanted: View
    least: View
    limited_by: str | None  # Why `wanted` already has less than the image, if it has.
    notices: tuple[str, ...] = ()

    def within(self, tokens: int) -> View:
        if self.wanted.tokens <= tokens:
            return self.wanted
        view = _at_most(self.geometry, self.shape, tokens, max(*self.shape, *self.wanted.used))
        return view if self.least.tokens <= view.tokens <= tokens else self.least


def detail_range(pair: Pair, size: Size, settings: Settings) -> DetailRange:
    geometry, name, notices = pair.vision.geometry, pair.family.name, []
    shape = Size(*settings.resize) if settings.resize else size
    most, least = settings.image_max_tokens, settings.image_min_tokens
    by_user = bool(settings.resize) or settings.detail == "low"
    if settings.resize:
        wanted = geometry.view(shape)
    elif settings.detail == "low":
        wanted = geometry.low_view(shape)
    elif settings.detail == "high":
        wanted = geometry.high_view(shape)
    else:
        wanted = geometry.auto_view(shape)
    if most and not by_user and wanted.tokens < geometry.view(shape).tokens and wanted.shrinks(shape):
        wanted = geometry.view(shape)  # A bound set by hand takes the place of the model's usual limit.

    floor = min(geometry.smallest_view(shape), wanted, key=lambda view: view.tokens)
    if most and wanted.tokens > most:
        by_user = True
        wanted = _at_most(geometry, shape, most, max(*shape, *wanted.used))
        if wanted.tokens > most:
            wanted = floor
            notices.append(f"{name} needs at least {floor.tokens} tokens, more than --image-max-tokens {most}.")
        floor = min(floor, wanted, key=lambda view: view.tokens)
    if least and floor.tokens < least:
        floor = _at_least(geometry, shape, least)
        if floor.tokens < least:
            notices.append(f"{name} takes at most {floor.tokens} tokens, less than --image-min-tokens {least}.")
        elif most and floor.tokens > most:
            floor = _at_most(geometry, shape, most, max(floor.used))
            notices.append(f"No size of this image gives {least} to {most} tokens; it gets {floor.tokens}.")
        wanted = max(wanted, floor, key=lambda view: view.tokens)
    reason = ("user" if by_user else "model") if wanted.shrinks(size) else None
    detail = DetailRange(geometry, shape, wanted, floor, reason, tuple(notices))
    return replace(detail, least=wanted) if settings.keeps_detail else detail


def _at_most(geometry: Geometry, shape: Size, tokens: int, longest: int) -> View:
    """The largest view of this shape within `tokens`; if there is none, the smallest."""
    sides = range(1, longest + 1)
    index = bisect_right(sides, tokens, key=lambda side: geometry.view(shape.with_long_side(side)).tokens)
    return geometry.view(shape.with_long_side(sides[max(0, index - 1)]))


def _at_least(geometry: Geometry, shape: Size, tokens: int) -> View:
    """The view with the fewest tokens that reach `tokens`; if there is none, the largest."""
    sides = range(1, _LONGEST_SIDE + 1)
    index = bisect_left(sides, tokens, key=lambda side: geometry.view(shape.with_long_side(side)).tokens)
    reached = geometry.view(shape.with_long_side(sides[min(index, len(sides) - 1)]))
    return _at_most(geometry, shape, reached.tokens, max(*shape, *reached.used))
