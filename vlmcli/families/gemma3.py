"""Gemma 3: one padded square, pooled, that the language model attends to in both directions."""

from __future__ import annotations

from vlmcli.families import checks
from vlmcli.families.base import Family
from vlmcli.families.geometry import Size, View
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.grids import square_view

_PROJECTION = "mm.input_projection.weight"


class Gemma3(Family):
    name = "Gemma 3"
    fallback_format = "gemma"
    non_causal = True

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        pool = checks.unsigned(header, "clip.vision.projector.scale_factor", 4, least=1)
        side = self.patches_per_side(pool)
        self.tokens = (side // pool) ** 2
        checks.transformer(vit)
        checks.positions(vit, side**2, f"an image of {side}×{side} patches")
        checks.vector(header, "mm.soft_emb_norm.weight", vit.width)
        self.output_width = checks.expect(header, _PROJECTION, None, vit.width, types=checks.FLOATS).length(0)

    def view(self, size: Size) -> View:
        return square_view(size, self.vit.image_size, self.tokens)

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        transposed: list[Node] = []
        size = self.header.tensor(_PROJECTION).size
        stream = vit.blocks(graph, vit.embed(graph, pixels), flash, early=lambda: transposed.append(graph.op(size)))
        pooled = graph.op(self.tokens * vit.width * F32, graph.copy(stream))
        graph.op(self.tokens * self.output_width * F32, *transposed, graph.copy(pooled))
