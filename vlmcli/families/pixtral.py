"""Pixtral and Mistral Small: any size, with an embedding that ends each row."""

from __future__ import annotations

import math
from dataclasses import replace

from vlmcli.families import checks
from vlmcli.families.dynamic import DynamicFamily
from vlmcli.families.geometry import Size, View, round_half_up
from vlmcli.families.graph import F32, Graph, Node


class Pixtral(DynamicFamily):
    name = "Pixtral"
    fallback_format = "mistral"
    snap = staticmethod(round_half_up)

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        self.merge = checks.unsigned(header, "clip.vision.spatial_merge_size", 1, least=1, most=16)
        self.set_limits(self.merge, min_tokens=8, max_tokens=1024, blank_tokens=256)
        self.longest = checks.unsigned(header, "clip.vision.preproc_image_size", 0, most=46000)
        checks.transformer(vit, swappable=False)
        if vit.head_length % 4:
            raise header.refusal(f"its heads are {vit.head_length} wide, but rotary positions need a multiple of 4")
        width = vit.width
        self.merges = self.merge > 1 or "mm.patch_merger.weight" in header.tensors
        if self.merges:
            checks.vector(header, "mm.input_norm.weight", width)
            width = checks.linear(header, "mm.patch_merger", width * self.merge**2)
        self.output_width = checks.linear(header, "mm.2", checks.linear(header, "mm.1", width))
        checks.vector(header, "v.token_embd.img_break", self.output_width)

    def grid_view(self, columns: int, rows: int) -> View:
        if self.longest:  # The engine would shrink anything longer, whatever the token limits.
            limit = self.longest // self.cell
            columns, rows = min(columns, limit), min(rows, limit)
        view = super().grid_view(columns, rows)
        return replace(view, tokens=view.tokens + view.used.height // self.cell - 1)

    def view(self, size: Size) -> View:
        return super().view(size.with_long_side(self.longest) if 0 < self.longest < max(size) else size)

    def auto_view(self, size: Size) -> View:
        if not self.longest:
            return super().auto_view(size)
        excess = max(1.0, max(size) / self.longest)
        return self.grid_view(*(math.ceil(math.floor(side / excess) / self.cell) for side in size))

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        positions = graph.indices()
        row_ends = graph.input(piece.height // self.cell * self.output_width * F32)
        stream = vit.blocks(graph, vit.embed(graph, pixels), flash, positions)
        if self.merges:
            stream = vit.project(graph, graph.copy(graph.copy(graph.copy(stream))), "mm.patch_merger")
        stream = vit.project(graph, stream, "mm.1", "mm.2")
        graph.op(stream.size + row_ends.size, stream, row_ends)
