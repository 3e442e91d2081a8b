"""MiniCPM-V 2.5 to 4: an overview and slices of any shape, each resampled to a fixed number of tokens."""

from __future__ import annotations

import math

from vlmcli.families import checks
from vlmcli.families.base import Family
from vlmcli.families.geometry import Size, View, round_half_up, single
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.vit import attend

_POSITION_ROWS = 70 * 70
_RESAMPLER_HEAD = 128
_VERSIONS = (2, 3, 4, 5, 6, 100045)
_MAX_ASPECT = 64  # Beyond this the engine's arithmetic rounds a slice's side to nothing.


class MiniCPMV(Family):
    name = "MiniCPM-V"
    fallback_format = "chatml"
    required_tokens = ("<image>", "</image>", "<slice>", "</slice>")

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        version = header.integer("clip.minicpmv_version", 0) or 2
        if version not in _VERSIONS:
            raise header.refusal(f"clip.minicpmv_version is {version}, which is unsupported")
        self.queries = header.integer("clip.minicpmv_query_num", 0) or (96 if version == 2 else 64)
        self.max_slices = checks.unsigned(header, "clip.vision.max_slice_nums", 0, most=256) or 9
        self.patches_per_side()
        checks.transformer(vit)
        checks.forbid(header, "v.class_embd")
        checks.positions(vit, _POSITION_ROWS, "the resampler's 70×70 grid", looked_up=True)
        header.tensor("resampler.pos_embed_k")
        self.output_width = width = checks.linear(header, "resampler.kv", vit.width)
        if width % _RESAMPLER_HEAD:
            raise header.refusal(f"its resampler is {width} wide, not a multiple of {_RESAMPLER_HEAD}")
        checks.expect(header, "resampler.query", width, self.queries, types=("F32",))
        checks.linear(header, "resampler.proj", width, width)
        for part in ("q", "k", "v", "out"):
            checks.linear(header, f"resampler.attn.{part}", width, width, bias=True)
        for part in ("q", "kv", "post"):
            checks.norm(header, f"resampler.ln_{part}", width, required=True)

    def view(self, size: Size) -> View:
        side = self.vit.image_size
        most_pixels = side**2 * (self.max_slices + 2)  # Enough for every slice; more would only be thrown away.
        if size.area > most_pixels:
            size = size.with_long_side(int(max(size) * math.sqrt(most_pixels / size.area)))
        size = Size(*(max(length, math.ceil(max(size) / _MAX_ASPECT)) for length in size))
        if max(size) <= side:
            return View(size, Size(side, side), self.queries, Size(side, side))
        columns, rows = self._grid(size)
        piece = self._piece(
            Size(max(1, round_half_up(size.width / columns)), max(1, round_half_up(size.height / rows)))
        )
        frame = Size(piece.width * columns, piece.height * rows)
        largest = max(piece, self._piece(size, upscale=False), key=lambda candidate: candidate.area)
        passes = columns * rows + 1
        return View(size, size.fitted_in(frame), passes * self.queries, largest, passes, 3 * passes + 2)

    def _grid(self, size: Size) -> tuple[int, int]:
        needed = min(math.ceil(single(single(size.area) / self.vit.image_size**2)), self.max_slices)
        counts = [count for count in (needed - 1, needed, needed + 1) if 1 < count <= self.max_slices]
        grids = [(columns, n // columns) for n in counts for columns in range(1, n + 1) if n % columns == 0]
        aspect = single(math.log(single(size.width / size.height)))
        return min(grids, key=lambda grid: single(abs(aspect - math.log(grid[0] / grid[1]))), default=(1, 1))

    def _piece(self, size: Size, upscale: bool = True) -> Size:
        """The size of this shape with the area of one square input, in whole patches."""
        side, patch = self.vit.image_size, self.vit.patch
        if upscale or size.area > side**2:
            aspect = single(size.width / size.height)
            height = int(single(side / single(math.sqrt(aspect))))
            size = Size(int(single(height * aspect)), height)
        return Size(*(max(1, round_half_up(length / patch)) * patch for length in size))

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit, width = self.vit, self.output_width
        places, queries = graph.indices(), [pixels]

        def project_queries() -> None:
            queries[0] = vit.project(graph, graph.op(self.queries * width * F32), "resampler.attn.q")

        stream = vit.embed(graph, pixels)
        stream = vit.blocks(graph, graph.elementwise(stream, graph.op(stream.size)), flash, early=project_queries)
        values = graph.copy(vit.project(graph, stream, "resampler.kv"))
        # Sines and cosines of both axes, a quarter of the width each.
        quarter = values.size // 4
        frequencies = graph.op(quarter, places)
        halves = []
        for _ in range(2):
            angles = graph.elementwise(frequencies)
            halves.append(graph.op(2 * quarter, graph.copy(angles), graph.copy(angles)))
        keys = graph.elementwise(values, graph.op(values.size, *halves))
        inputs = (
            queries[0],
            vit.project(graph, keys, "resampler.attn.k"),
            vit.project(graph, values, "resampler.attn.v"),
        )
        rows = self.queries, piece.area // vit.patch**2
        attended = attend(graph, inputs, rows, width // _RESAMPLER_HEAD, _RESAMPLER_HEAD, flash)
        vit.project(graph, attended, "resampler.attn.out", "resampler.proj")
