"""Qwen2.5-VL: Qwen2-VL with windowed attention, whose mask has a cell for every pair of patches."""

from __future__ import annotations

from vlmcli.families import checks
from vlmcli.families.geometry import Size
from vlmcli.families.graph import F16, F32, Graph, Node
from vlmcli.families.qwen2vl import Qwen2VL
from vlmcli.families.vit import REPLAYED_LAYERS

_WINDOW_PIXELS = 112


class Qwen25VL(Qwen2VL):
    name = "Qwen2.5-VL"

    def inspect(self) -> None:
        super().inspect()
        self.full_every = checks.unsigned(self.header, "clip.vision.n_wa_pattern")
        if self.full_every:
            checks.unsigned(self.header, "clip.vision.projection_dim", None, self.output_width, self.output_width)
            if self.full_every == 1 or not self.vit.layers or self.cell > _WINDOW_PIXELS:
                raise self.header.refusal(f"clip.vision.n_wa_pattern is {self.full_every}, but no layer has a window")

    def _mask_cells(self, piece: Size) -> int:
        return (piece.area // self.vit.patch**2) ** 2 if self.full_every else 0

    def staging_bytes(self, piece: Size, flash: bool) -> int:
        # The mask is drawn as f32, and for flash attention converted before it is copied in.
        return max(super().staging_bytes(piece, flash), self._mask_cells(piece) * (F32 + F16 if flash else F32))

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        if not self.full_every:
            super().build(graph, pixels, piece, flash)
            return
        vit = self.vit
        positions = graph.indices()
        mask = graph.input(self._mask_cells(piece) * (F16 if flash else F32))
        order = graph.indices()
        stream = graph.copy(self.embed(graph, pixels))
        for layer in sorted({*range(min(vit.layers, REPLAYED_LAYERS)), vit.layers - 1}):
            windowed = (layer + 1) % self.full_every
            stream = vit.block(graph, stream, layer, flash, positions, mask if windowed else None)
        result = vit.project(graph, stream, "mm.0", "mm.2")
        graph.op(result.size, result, order)
