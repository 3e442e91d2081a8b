"""Any other projector that the engine supports: a cautious plan from the header's common keys.

The engine resizes and slices as it sees fit, so the token count here is an estimate and the record gets the true one.
"""

from __future__ import annotations

import math

from vlmcli.families import checks
from vlmcli.families.base import BLANK_BYTES_PER_PIXEL, Family
from vlmcli.families.geometry import Size, View
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.vit import attend

_NON_CAUSAL = ("gemma4v", "gemma4uv", "sensenova_u1", "deepseek4v")
_MAX_PATCHES = 4096
_HIDDEN_COPIES = 8  # About twice what the measured families hold.


class Generic(Family):
    fallback_format = "chatml"
    exact = False
    output_width = 0  # Unknown; the engine compares it with the language model's when it loads.

    def inspect(self) -> None:
        header = self.header
        self.name = header.text("clip.projector_type") or header.text("clip.vision.projector_type")
        self.non_causal = self.name in _NON_CAUSAL
        keys = ("clip.vision.projector.scale_factor", "clip.vision.spatial_merge_size")
        self.merge = max(1, *(checks.unsigned(header, key, 1, most=64) for key in keys))
        self.side = self.vit.image_size or 16 * self.vit.patch
        self.load_bytes = 46 * 46 * (2 * self.vit.patch) ** 2 * BLANK_BYTES_PER_PIXEL

    def view(self, size: Size) -> View:
        piece = max(size, Size(self.side, self.side), key=lambda candidate: candidate.area)
        cell = self.vit.patch * self.merge
        tokens = math.ceil(piece.width / cell) * math.ceil(piece.height / cell)
        # Twice over, in case the engine adds an overview, pads or makes several passes.
        return View(size, size, tokens, piece, passes=2, marker_tokens=tokens + 64)

    def auto_view(self, size: Size) -> View:
        most_pixels = max(self.side**2, _MAX_PATCHES * self.vit.patch**2)
        scale = min(1.0, math.sqrt(most_pixels / size.area))
        return self.view(size.with_long_side(max(1, min(int(max(size) * scale), 8 * self.side))))

    def low_view(self, size: Size) -> View:
        return self.view(size.with_long_side(min(max(size), self.side)))

    def staging_bytes(self, piece: Size, flash: bool) -> int:
        return super().staging_bytes(piece, flash) + (piece.area // self.vit.patch**2) ** 2 * 6

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        vit = self.vit
        patches = math.ceil(piece.width / vit.patch) * math.ceil(piece.height / vit.patch)
        matrices = (tensor for name, tensor in self.header.tensors.items() if ".ffn_" in name)
        inner = max((max(tensor.shape) for tensor in matrices), default=4 * vit.width)
        mask = graph.input(patches**2 * F32)
        held = graph.op(patches * (_HIDDEN_COPIES * vit.width + 3 * inner) * F32, pixels)
        graph.need_work(patches * inner * 2)
        heads = max(1, vit.heads)
        attend(graph, (held, held, held), (patches, patches), heads, vit.width // heads, flash, mask)
