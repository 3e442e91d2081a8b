"""Qwen3-VL: learned positions, and features from inner layers ("deepstack") beside each embedding."""

from __future__ import annotations

import math

from vlmcli.families import checks
from vlmcli.families.geometry import Size
from vlmcli.families.graph import Graph, Node
from vlmcli.families.qwen2vl import Qwen2VL


class Qwen3VL(Qwen2VL):
    name = "Qwen3-VL"

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        self.inspect_shared()
        checks.transformer(vit, biases=True, fused=True, swappable=False)
        checks.vector(header, "v.patch_embd.bias", vit.width)
        rows = header.tensor("v.position_embd.weight").length(1)
        checks.positions(vit, math.isqrt(rows) ** 2, "a square grid")
        self.deep_layers = [layer for layer in range(vit.layers) if f"v.deepstack.{layer}.fc1.weight" in header.tensors]
        for layer in self.deep_layers:
            checks.norm(header, f"v.deepstack.{layer}.norm", 4 * vit.width)
            inner = checks.linear(header, f"v.deepstack.{layer}.fc1", 4 * vit.width)
            checks.linear(header, f"v.deepstack.{layer}.fc2", inner, self.output_width)
        self.output_width *= 1 + len(self.deep_layers)

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        rotary = graph.indices()
        stream = self.embed(graph, pixels)
        positions = graph.copy(graph.copy(graph.copy(graph.op(stream.size))))
        stream = graph.elementwise(stream, positions)
        tapped = []
        for layer in sorted({*range(min(vit.layers, 2)), *self.deep_layers, *range(vit.layers)[-2:]}):
            stream = vit.block(graph, stream, layer, flash, rotary)
            if layer in self.deep_layers:
                tapped.append((layer, stream))
        # Nothing asks for the tapped layers until the end, so their outputs are held until then.
        result = vit.project(graph, vit.norm(graph, stream, "v.post_ln"), "mm.0", "mm.2")
        features = None
        for layer, output in tapped:
            feature = vit.project(graph, graph.copy(output), f"v.deepstack.{layer}.fc1", f"v.deepstack.{layer}.fc2")
            features = graph.op(features.size + feature.size, features, feature) if features else feature
        if features:
            graph.op(result.size + features.size, result, features)
