"""LLaVA 1.5, LLaVA 1.6 (with a list of tile grids) and moondream2 (without a class token): a token for each patch."""

from __future__ import annotations

from vlmcli.families import checks
from vlmcli.families.base import Family
from vlmcli.families.geometry import Size, View
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.grids import grid_view, square_view


class Llava(Family):
    def inspect(self) -> None:
        header, vit = self.header, self.vit
        self.tokens = self.patches_per_side() ** 2
        self.frames = self._read_frames()
        self.name = "LLaVA 1.6" if self.frames else "LLaVA 1.5" if vit.has_class_token else "moondream2"
        self.fallback_format = "moondream" if self.name == "moondream2" else "vicuna"
        checks.transformer(vit, fused=False)
        checks.vector(header, "v.class_embd", vit.width, required=False)
        why = f"an image of {self.tokens} patches" + (" and a class token" if vit.has_class_token else "")
        checks.positions(vit, self.tokens + vit.has_class_token, why, looked_up=True)
        self.feature_layers = {layer for layer in header.integers("clip.vision.feature_layer") if layer >= 0}
        if max(self.feature_layers, default=0) > vit.layers:
            raise header.refusal(f"clip.vision.feature_layer names a layer beyond its {vit.layers}")
        inner = checks.linear(header, "mm.0", vit.width * max(1, len(self.feature_layers)), bias=True)
        self.last_stem = "mm.3" if "mm.3.weight" in header.tensors else "mm.2"
        self.output_width = checks.linear(header, self.last_stem, inner, bias=True)
        if self.last_stem == "mm.3":
            checks.norm(header, "mm.1", inner, required=True)
            checks.norm(header, "mm.4", self.output_width, required=True)

    def _read_frames(self) -> list[Size]:
        sides = self.header.integers("clip.vision.image_grid_pinpoints")
        if len(sides) % 2 or any(not 0 < side <= 16384 or side % self.vit.image_size for side in sides):
            raise self.header.refusal(
                f"clip.vision.image_grid_pinpoints is {list(sides)}, not pairs of multiples of {self.vit.image_size}"
            )
        return [Size(*pair) for pair in zip(sides[::2], sides[1::2], strict=True)]

    def view(self, size: Size) -> View:
        if self.frames:
            return grid_view(size, self.vit.image_size, self.tokens, self.frames)
        return square_view(size, self.vit.image_size, self.tokens)

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        patches = graph.indices()
        stream = vit.embed(graph, pixels)
        if vit.has_class_token:
            stream = graph.op(stream.size + vit.width * F32, stream)
        stream = graph.elementwise(stream, graph.op(stream.size))
        held = [graph.op(stream.size) for _ in range(len(self.feature_layers) - 1)]
        stream = vit.blocks(graph, stream, flash, layers=max(self.feature_layers, default=vit.layers - 1))
        stream = graph.op(self.tokens * vit.width * (1 + len(held)) * F32, stream, patches, *held)
        vit.project(graph, stream, "mm.0", self.last_stem)
