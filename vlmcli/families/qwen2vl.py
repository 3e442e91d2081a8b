"""Qwen2-VL: any size, 2×2 patches a token, rotary positions."""

from __future__ import annotations

from vlmcli.families import checks
from vlmcli.families.dynamic import DynamicFamily
from vlmcli.families.geometry import Size
from vlmcli.families.graph import Graph, Node


class Qwen2VL(DynamicFamily):
    name = "Qwen2-VL"
    fallback_format = "chatml"

    def inspect(self) -> None:
        self.inspect_shared()
        checks.forbid(self.header, "v.patch_embd.bias")
        checks.transformer(self.vit, biases=True, fused=False)

    def inspect_shared(self) -> None:
        header, vit = self.header, self.vit
        checks.unsigned(header, "clip.vision.spatial_merge_size", 2, least=2, most=2)
        self.set_limits(merge=2, min_tokens=8, max_tokens=4096, blank_tokens=46 * 46)
        self.min_pixels = checks.unsigned(header, "clip.vision.image_min_pixels", self.min_pixels, least=1)
        self.max_pixels = checks.unsigned(header, "clip.vision.image_max_pixels", self.max_pixels, self.min_pixels)
        checks.forbid(header, "v.class_embd")
        checks.expect(header, "v.patch_embd.weight.1", vit.patch, vit.patch, 3, vit.width, types=checks.FLOATS)
        if vit.heads and vit.head_length % 4:
            raise header.refusal(f"its heads are {vit.head_length} wide, but rotary positions need a multiple of 4")
        inner = checks.linear(header, "mm.0", 4 * vit.width, bias=True)
        self.output_width = checks.linear(header, "mm.2", inner, bias=True)

    def embed(self, graph: Graph, pixels: Node) -> Node:
        """Two convolutions, one for each frame of a still "video", then a shuffle into 2×2 groups."""
        both = graph.elementwise(self.vit.convolve(graph, pixels), self.vit.convolve(graph, pixels))
        return graph.copy(graph.copy(both))

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        stream = self.vit.blocks(graph, self.embed(graph, pixels), flash, graph.indices())
        self.vit.project(graph, stream, "mm.0", "mm.2")
