"""SmolVLM and Idefics3: a grid of fixed tiles, then an overview.

The engine fixes its token limit when it loads and upscales every image to it. So vlmcli cuts the tiles itself: each
image gets its own grid, and each tile its own cache entry.
"""

from __future__ import annotations

import math

from vlmcli.families import checks
from vlmcli.families.base import Family
from vlmcli.families.geometry import Cut, Size, View
from vlmcli.families.graph import Graph, Node

_FENCE, _OVERVIEW = "<fake_token_around_image>", "<global-img>"
_TOKENS_PER_LABEL = 12  # Some vocabularies spell `<row_1_col_1>` out.


class Idefics3(Family):
    name = "SmolVLM"
    fallback_format = "smolvlm"
    template_marker = "<image>"
    cuts_itself = True
    required_tokens = (_FENCE,)

    def inspect(self) -> None:
        header, vit = self.header, self.vit
        merge = checks.unsigned(header, "clip.vision.projector.scale_factor", 1, least=2)
        side = self.patches_per_side(merge)
        self.tile = Size(vit.image_size, vit.image_size)
        self.tile_tokens = (side // merge) ** 2
        self.longest = checks.unsigned(header, "clip.vision.preproc_image_size", 0, most=32768)
        self.load_limits = (-1, self.tile_tokens)
        checks.transformer(vit)
        checks.positions(vit, side**2, f"a tile of {side}×{side} patches")
        self.output_width = checks.linear(header, "mm.model.fc", vit.width * merge**2)

    def _grid_view(self, size: Size) -> View:
        columns, rows = (max(1, math.ceil(side / self.tile.width)) for side in size)
        used = Size(columns * self.tile.width, rows * self.tile.height)
        passes = columns * rows + (used != self.tile)
        return View(used, used, passes * self.tile_tokens, self.tile, passes, passes * _TOKENS_PER_LABEL)

    def view(self, size: Size) -> View:
        longest = self.longest or 4 * self.tile.width
        return self._grid_view(size.with_long_side(longest) if max(size) > longest else size)

    def high_view(self, size: Size) -> View:
        if not self.longest:
            return self.view(size)
        aspect = size.width / size.height
        short = int(self.longest / aspect if aspect >= 1 else self.longest * aspect)
        short += short % 2
        return self._grid_view(Size(self.longest, short) if aspect >= 1 else Size(short, self.longest))

    def cuts(self, view: View) -> list[str | Cut]:
        side = self.tile.width
        parts: list[str | Cut] = []
        before = ""
        if view.passes > 1:
            for top in range(0, view.used.height, side):
                for left in range(0, view.used.width, side):
                    parts.append(f"{before}{_FENCE}<row_{top // side + 1}_col_{left // side + 1}>")
                    parts.append(Cut((left, top, left + side, top + side), self.tile))
                    before = ""
                before = "\n"
            before = "\n\n"
        return [*parts, before + _FENCE + _OVERVIEW, Cut((0, 0, *view.used), self.tile), _FENCE]

    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        stream = self.vit.blocks(graph, self.vit.embed(graph, pixels), flash)
        self.vit.project(graph, graph.copy(graph.copy(stream)), "mm.model.fc")
