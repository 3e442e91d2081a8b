"""A profile: what the engine says about a pair of files that it has opened without their weights. Plain data."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from vlmcli.families.geometry import Geometry

CELL_STEP = 256  # The engine pads a context, and the part of it that attention reads, to this many cells.
PROBED_ROWS, PROBED_CELLS = (32, 512), (512, 2048, 8192, 65536)


def pad_cells(cells: int) -> int:
    return -(-cells // CELL_STEP) * CELL_STEP


def window_cells(window: int, context: int, sequences: int, micro_batch: int) -> int:
    """The size of the cache of a layer that attends to a sliding window."""
    return pad_cells(min(context, window * sequences + micro_batch)) if window else 0


class LayerCache(NamedTuple):
    """Bytes for each cell of the context, for each cell of the window, and for each sequence's recurrent state."""

    cell: float
    window_cell: float
    state: float


@dataclass(frozen=True)
class Buffers:
    """A language model's compute buffer, measured for each of `PROBED_ROWS` and `PROBED_CELLS`."""

    sizes: tuple[tuple[int, ...], ...]
    sequence_bytes: int  # For each sequence after the first.

    def at(self, rows: int, cells: int, sequences: int = 1) -> int:
        by_rows = [_on_line(PROBED_CELLS, sizes, max(cells, PROBED_CELLS[0])) for sizes in self.sizes]
        return int(_on_line(PROBED_ROWS, by_rows, max(rows, PROBED_ROWS[0]))) + (sequences - 1) * self.sequence_bytes


@dataclass(frozen=True, eq=False)
class TextProfile:
    input_width: int
    heads: int
    window: int
    mixes_batches: bool  # Tokens and image embeddings may share a batch.
    caches: tuple[LayerCache, ...]
    buffers: Buffers
    device_buffers: Buffers  # The CPU's, for a GPU that is not here.
    work_row_bytes: float  # The CPU's work buffer, for each row of a batch.
    widest_row_bytes: float  # The largest tensor but for attention's scores, for each row.
    lazy: frozenset[str]  # Tables that stay on disk, but for the rows that are looked up.

    @property
    def layers(self) -> int:
        return len(self.caches)

    @lru_cache(maxsize=1024)  # noqa: B019 - a process sees few models
    def cache_bytes(self, context: int, sequences: int, micro_batch: int) -> tuple[int, ...]:
        """The KV cache and recurrent state of each layer. The engine zeroes them, so all of it is resident."""
        window = window_cells(self.window, context, sequences, micro_batch)
        return tuple(
            round(one.cell * context + one.window_cell * window + one.state * sequences) for one in self.caches
        )


class EncoderCost(NamedTuple):
    """Bytes and operations for one pass through the encoder, on a piece of `area` pixels."""

    area: int
    buffer: int
    device_buffer: int  # The CPU's, for a GPU that is not here.
    inputs: int  # The part of the buffer that is filled before the pass starts.
    staging: int  # Host copies of those inputs, freed before the pass starts.
    work: int
    largest: int
    products: int  # Operations with weights.
    attention: int


@dataclass(frozen=True, eq=False)
class VisionProfile:
    geometry: Geometry
    costs: tuple[EncoderCost, ...]  # By rising area.
    patch: int
    non_causal: bool  # A piece attends to itself both ways, so one micro-batch must hold it.
    load_limits: tuple[int, int]  # The engine's image_min_tokens and image_max_tokens; -1 keeps its default.
    load_bytes: int  # A blank image that the engine holds for a moment while it loads.
    read_weights: bool  # The engine needed the weights to open it, so only small pieces were measured.

    @lru_cache(maxsize=4096)  # noqa: B019 - a process sees few models
    def cost(self, area: int) -> EncoderCost:
        areas, *columns = zip(*self.costs, strict=True)
        return EncoderCost(area, *(math.ceil(_on_curve(areas, column, area)) for column in columns))


@dataclass(frozen=True)
class Profile:
    text: TextProfile
    vision: VisionProfile | None


def _on_line(points: Sequence[float], values: Sequence[float], point: float) -> float:
    index = min(max(1, bisect_left(points, point)), len(points) - 1)
    share = (point - points[index - 1]) / (points[index] - points[index - 1])
    return values[index - 1] + share * (values[index] - values[index - 1])


def _on_curve(areas: Sequence[int], values: Sequence[int], area: int) -> float:
    """Interpolates on a log-log scale. Sizes are at most quadratic in the area, so that errs slightly high."""
    index = bisect_left(areas, area)
    if index == 0:
        return values[0]
    if index < len(areas):
        pair = slice(index - 1, index + 1)
        logs = [math.log(one) for one in areas[pair]], [math.log1p(one) for one in values[pair]]
        return math.expm1(_on_line(*logs, math.log(area))) - 1e-3
    each_pixel = [value / one for value, one in zip(values, areas, strict=True)]
    return area * max(each_pixel[-1], _on_line(areas, each_pixel, area) if len(areas) > 1 else 0)
