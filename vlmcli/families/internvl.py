"""InternVL 2.5 and 3: up to twelve tiles in the grid that suits the image, and an overview."""

from __future__ import annotations

from vlmcli.families import checks
from vlmcli.families.base import Family
from vlmcli.families.geometry import Size, View
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.grids import grid_view


class InternVL(Family):
    name = "InternVL"
    fallback_format = "chatml"

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        merge = checks.unsigned(header, "clip.vision.projector.scale_factor", 1, least=1)
        side = self.patches_per_side(merge)
        self.tokens = (side // merge) ** 2
        least = checks.unsigned(header, "clip.vision.preproc_min_tiles", 1, least=1, most=256)
        most = checks.unsigned(header, "clip.vision.preproc_max_tiles", 12, least=least, most=256)
        counts = range(least, most + 1)
        self.frames = [
            Size(columns * vit.image_size, rows * vit.image_size)
            for columns in counts
            for rows in counts
            if columns * rows <= most
        ]
        if not self.frames:
            raise header.refusal(f"no grid has between {least} and {most} tiles")
        checks.transformer(vit, swappable=False)
        checks.vector(header, "v.class_embd", vit.width)
        checks.positions(vit, side**2 + 1, f"a tile of {side}×{side} patches and a class token")
        merged = vit.width * merge**2
        checks.norm(header, "mm.model.mlp.0", merged, required=True)
        inner = checks.linear(header, "mm.model.mlp.1", merged, bias=True)
        self.output_width = checks.linear(header, "mm.model.mlp.3", inner, bias=True)

    def view(self, size: Size) -> View:
        return grid_view(size, self.vit.image_size, self.tokens, self.frames)

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        patches = vit.embed(graph, pixels)
        stream = vit.blocks(graph, graph.op(patches.size + vit.width * F32, patches), flash)
        stream = graph.copy(graph.copy(graph.copy(graph.op(patches.size, stream))))
        vit.project(graph, stream, "mm.model.mlp.1", "mm.model.mlp.3")
