"""A projector's profile. No type is known by name: its geometry is found by asking about many sizes."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama import private
from vlmcli.engine.child.llama.native import mtmd
from vlmcli.engine.child.profiling.encoder_probe import EncoderProbe, check_projector
from vlmcli.engine.protocol import Measure
from vlmcli.families.geometry import Geometry, Size
from vlmcli.families.grid import Grid
from vlmcli.families.lattice import Lattice, Outcome, Square, size_at
from vlmcli.families.profile import EncoderCost, VisionProfile

_SURVEY = [Size(round(side * aspect), side) for side in (90, 233, 419, 610, 987, 2584) for aspect in (0.41, 1, 1.73)]
_SLIVERS = [Size(1, 1), Size(9000, 40), Size(40, 9000), Size(7001, 9001)]
_WIDEST_TOKENS = 1 << 16
_LONGEST_CELLS = 2048  # Some encoders look up a patch's row and column in a table.
_BLANK_BYTES_PER_PIXEL = 2 * 3 * 4  # The engine makes its blank image in floats, and copies it once.
_AREA_STEP = 1.5  # Between the pieces whose cost is measured.
_MEASURED_PATCHES, _MEASURED_PATCHES_WITH_PIXELS = 1 << 16, 1 << 12

# 12 steps an octave for ordinary pictures, wider steps for strips, and the shapes of paper, screens and cameras.
_WIDE_ASPECTS = {2 ** (step / 12) for step in (*range(1, 30), *range(30, 73, 3))} | {4 / 3, 3 / 2, 16 / 9, 11 / 8.5, 3}
_ASPECTS = tuple(sorted({1, *_WIDE_ASPECTS, *(1 / aspect for aspect in _WIDE_ASPECTS)}))
_SIDES_PER_OCTAVE = 10  # Dense enough that no grid can hide between neighbouring probes.
_MOST_SIDE = 6000
# A few types draw their pieces even without pixels, which takes a hundred times as long. They get a coarse lattice.
_SLOW_SECONDS = 0.002
_COARSE_ASPECTS, _COARSE_SCALES = (1 / 4, 1 / 2, 2 / 3, 3 / 4, 1, 4 / 3, 3 / 2, 2, 4), (0.5, 1, 1.5, 3)


def measure_vision(request: Measure, model: int) -> VisionProfile:
    if private.opens_without_weights():
        check_projector(request, model)
    probe = EncoderProbe(request, model, request.geometry.load_limits if request.geometry else (-1, -1))
    geometry: Geometry
    if request.geometry:
        geometry, sizes = request.geometry, list(request.geometry.samples())
    else:
        probe, geometry, sizes = _discovered(request, model, probe)
    profile = VisionProfile(
        geometry=geometry,
        costs=_rising(map(probe.cost, sizes)),
        patch=probe.patch,
        non_causal=bool(mtmd.mtmd_decode_use_non_causal(probe.handle, None)),
        load_limits=probe.limits,
        load_bytes=probe.figure("image size =") ** 2 * _BLANK_BYTES_PER_PIXEL,
        read_weights=probe.read_weights,
    )
    probe.free()
    return profile


def _discovered(request: Measure, model: int, probe: EncoderProbe) -> tuple[EncoderProbe, Geometry, list[Size]]:
    """The projector as it has to be loaded, its geometry, and the sizes whose cost is to be measured."""
    started = time.thread_time()
    survey = [probe.outcome(size) for size in _SURVEY]
    is_slow = time.thread_time() - started > _SLOW_SECONDS * len(_SURVEY)
    if len({outcome._replace(marker_tokens=0) for outcome in survey}) == 1:
        return probe, Square(max(survey)), _SURVEY[:1]
    grid = _grid(probe, survey)
    if grid and all(outcome.passes == 1 for outcome in survey):
        probe, grid = _widened(request, model, probe, grid)
        return probe, grid, _grid_sizes(grid, probe)
    lattice = _lattice(probe, grid, is_slow)
    return probe, lattice, _lattice_sizes(lattice)


def _grid(probe: EncoderProbe, survey: Sequence[Outcome]) -> Grid | None:
    """A guess from a few sizes, kept only if the engine takes many others as it predicts."""
    whole = [outcome for outcome in survey if outcome.area == outcome.tile.area]
    if not whole:
        return None
    cell = math.gcd(*(side for outcome in whole for side in outcome.piece))
    least, most = _area_limits(probe)
    most = most or max(outcome.area for outcome in whole)
    side = 2 * max(2, math.ceil(math.sqrt(least) / cell / 2))
    if cell < probe.patch or (side + 1) ** 2 * cell**2 > most:
        return None
    base, wider, taller, both = (
        probe.outcome(Size(columns * cell, rows * cell)).tokens
        for rows in (side, side + 1)
        for columns in (side, side + 1)
    )
    each_cell = both - wider - taller + base
    each_column, each_row = wider - base - each_cell * side, taller - base - each_cell * side
    terms = each_cell, each_column, each_row, base - each_cell * side**2 - (each_column + each_row) * side
    rounds_up = (probe.outcome(Size(side * cell + more, side * cell)).tokens != base for more in (1, cell // 2))
    rounding = next((name for name, found in zip(("up", "half_up"), rounds_up, strict=True) if found), "half_even")
    markers = max(outcome.marker_tokens for outcome in whole)
    grid = Grid(cell, rounding, (least, most), (least, most), _longest(probe, cell, least, most), terms, markers)
    return grid if _holds(grid, probe) else None


def _area_limits(probe: EncoderProbe) -> tuple[int, int]:
    return probe.figure("image_min_pixels:"), probe.figure("image_max_pixels:")


def _longest(probe: EncoderProbe, cell: int, least: int, most: int) -> int:
    """The longest side that the engine leaves as it is, found with ever longer strips."""
    for cells in (_LONGEST_CELLS >> shift for shift in range(7, -1, -1)):
        strip = Size(cells * cell, max(2, math.ceil(least / cell**2 / cells)) * cell)
        if strip.area <= most and (seen := probe.outcome(strip).piece).width < strip.width:
            return seen.width
    return _LONGEST_CELLS * cell


def _holds(grid: Grid, probe: EncoderProbe) -> bool:
    views = {show(size) for size in _SURVEY + _SLIVERS for show in (grid.view, grid.auto_view, grid.smallest_view)}
    try:
        outcomes = [(view, probe.outcome(view.pixels)) for view in views]
    except JobError:
        return False
    return all(
        (found.piece, found.tokens, found.passes) == (view.pixels, view.tokens, 1)
        and found.marker_tokens <= view.marker_tokens
        for view, found in outcomes
    )


def _widened(request: Measure, model: int, probe: EncoderProbe, grid: Grid) -> tuple[EncoderProbe, Grid]:
    """The engine fixes its limits when it loads. Under wide ones, each image can have its own size."""
    # Where its blank image follows the upper limit, a wide one would take gigabytes.
    blank_is_capped = probe.figure("image size =") ** 2 < 0.9 * grid.usual_area[1]
    probe.free()
    probe = EncoderProbe(request, model, (1, _WIDEST_TOKENS if blank_is_capped else -1))
    least, most = _area_limits(probe)
    most = most or grid.usual_area[1]
    wide = replace(grid, hard_area=(least, most), longest=_longest(probe, grid.cell, least, most))
    if _holds(wide, probe):
        return probe, wide
    probe.free()
    return EncoderProbe(request, model, (-1, -1)), grid


def _grid_sizes(grid: Grid, probe: EncoderProbe) -> list[Size]:
    patches = _MEASURED_PATCHES_WITH_PIXELS if probe.read_weights else _MEASURED_PATCHES
    top = math.sqrt(min(grid.hard_area[1], grid.longest**2, patches * probe.patch**2))
    sides = (round(top / _AREA_STEP ** (step / 2)) for step in range(16))
    return sorted({grid.view(Size(side, side)).pixels for side in sides}, key=lambda size: size.area)


def _lattice(probe: EncoderProbe, small: Grid | None, coarse: bool) -> Lattice:
    usual = probe.figure("image_size:") or 448
    scales = _COARSE_SCALES if coarse else (2 ** (step / _SIDES_PER_OCTAVE) for step in range(-_SIDES_PER_OCTAVE, 60))
    sides = tuple(round(usual * scale) for scale in scales if usual * scale <= _MOST_SIDE)
    aspects = _COARSE_ASPECTS if coarse else _ASPECTS
    known: dict[Outcome, Outcome] = {}

    def outcome(aspect: float, side: int) -> Outcome:
        found = probe.outcome(size_at(aspect, side))
        return known.setdefault(found, found)

    outcomes = tuple(tuple(outcome(aspect, side) for side in sides) for aspect in aspects)
    has_fixed_tiles = len({one.tile for one in known if one.tiles > 1}) <= 1
    return Lattice(aspects, sides, outcomes, has_fixed_tiles, usual, small)


def _lattice_sizes(lattice: Lattice) -> list[Size]:
    """Images whose largest pieces cover the range, from the smallest up."""
    by_area: dict[int, Size] = {}
    for aspect, row in sorted(zip(lattice.aspects, lattice.outcomes, strict=True), key=lambda one: abs(one[0] - 1)):
        for side, outcome in zip(lattice.sides, row, strict=True):
            by_area.setdefault(outcome.piece.area, size_at(aspect, side))
    areas: list[int] = []
    for area in sorted(by_area, reverse=True):
        if not areas or area * 1.1 < areas[-1]:
            areas.append(area)
    return [by_area[area] for area in reversed(areas)]


def _rising(costs: Iterable[EncoderCost]) -> tuple[EncoderCost, ...]:
    """Gaps in a buffer come and go with the size, but a search needs costs that only rise."""
    found: list[EncoderCost] = []
    for cost in costs:
        found.append(EncoderCost(*map(max, cost, found[-1])) if found else cost)
    return tuple(found)
