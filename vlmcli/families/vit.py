"""The vision transformer that every family is built on: its shape, and the steps of its compute graph."""

from __future__ import annotations

from collections.abc import Callable

from vlmcli.families.graph import F16, F32, Graph, Node
from vlmcli.families.header import Header, Tensor

REPLAYED_LAYERS = 4  # Later layers fall into the same places in the buffer.


def _nothing() -> None:
    pass


class Vit:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.width = header.integer("clip.vision.embedding_length")
        self.heads = header.integer("clip.vision.attention.head_count")
        self.layers = header.integer("clip.vision.block_count")
        self.patch = header.integer("clip.vision.patch_size")
        self.image_size = header.integer("clip.vision.image_size")
        self.has_class_token = "v.class_embd" in header.tensors
        if not self.width or not 0 < self.patch < 65536 or self.image_size > 8192:
            raise header.refusal(
                f"its width ({self.width}), patch size ({self.patch}) or image size ({self.image_size}) is out of range"
            )

    @property
    def head_length(self) -> int:
        return self.header.integer("clip.vision.attention.head_dim", 0) or self.width // self.heads

    def feed_forward_names(self, layer: int) -> tuple[str, str]:
        """The stems of the up and the down projection. Older converters wrote each under the other's name."""
        up, down = f"v.blk.{layer}.ffn_up", f"v.blk.{layer}.ffn_down"
        return (down, up) if self.header.tensor(f"{down}.weight").length(0) == self.width else (up, down)

    def weight(self, stem: str) -> Tensor:
        return self.header.tensor(f"{stem}.weight")

    def convolve(self, graph: Graph, pixels: Node) -> Node:
        unfolded = graph.op(pixels.size // F32 * F16, pixels)
        patches = pixels.size // (3 * F32 * self.patch**2)
        return graph.copy(graph.op(patches * self.width * F32, unfolded))

    def embed(self, graph: Graph, pixels: Node) -> Node:
        return graph.copy(self.convolve(graph, pixels))

    def block(
        self,
        graph: Graph,
        stream: Node,
        layer: int,
        flash: bool,
        rotary: Node | None = None,
        mask: Node | None = None,
        meanwhile: Callable[[], object] = _nothing,
    ) -> Node:
        """`rotary` holds the positions. ggml schedules what `meanwhile` adds between the projections and attention."""
        normed = graph.copy(stream)
        stem = f"v.blk.{layer}"
        if f"{stem}.attn_qkv.weight" in self.header.tensors:
            query = key = value = graph.linear(self.weight(f"{stem}.attn_qkv"), normed)
            if rotary:
                query, key = (graph.op(value.size // 3, value, rotary) for _ in range(2))
        else:
            query = graph.linear(self.weight(f"{stem}.attn_q"), normed)
            query = graph.op(query.size, query, rotary) if rotary else query
            key = graph.linear(self.weight(f"{stem}.attn_k"), normed)
            key = graph.op(key.size, key, rotary) if rotary else key
            value = graph.linear(self.weight(f"{stem}.attn_v"), normed)
        meanwhile()
        rows = stream.size // (self.width * F32)
        attended = attend(graph, (query, key, value), (rows, rows), self.heads, self.head_length, flash, mask)
        stream = graph.elementwise(graph.linear(self.weight(f"{stem}.attn_out"), attended), stream)

        normed = graph.copy(stream)
        up, down = self.feed_forward_names(layer)
        if f"{stem}.ffn_gate.weight" in self.header.tensors:
            gate = graph.linear(self.weight(f"{stem}.ffn_gate"), normed)
            raised = graph.op(gate.size, gate, graph.linear(self.weight(up), normed))
        else:
            raised = graph.linear(self.weight(up), normed)
        return graph.elementwise(stream, graph.linear(self.weight(down), raised))

    def blocks(
        self,
        graph: Graph,
        stream: Node,
        flash: bool,
        rotary: Node | None = None,
        layers: int | None = None,
        early: Callable[[], object] = _nothing,
    ) -> Node:
        """`early` adds later work that needs no layer's output; ggml runs it before the last attention."""
        stream = self.norm(graph, stream, "v.pre_ln")
        for left in reversed(range(min(self.layers if layers is None else layers, REPLAYED_LAYERS))):
            stream = self.block(graph, stream, 0, flash, rotary, meanwhile=_nothing if left else early)
        return self.norm(graph, stream, "v.post_ln")

    def norm(self, graph: Graph, stream: Node, stem: str) -> Node:
        return graph.copy(stream) if f"{stem}.weight" in self.header.tensors else stream

    def project(self, graph: Graph, stream: Node, *stems: str) -> Node:
        for stem in stems:
            stream = graph.linear(self.weight(stem), stream)
        return stream


def attend(
    graph: Graph,
    inputs: tuple[Node, Node, Node],
    rows: tuple[int, int],
    heads: int,
    head_length: int,
    flash: bool,
    mask: Node | None = None,
) -> Node:
    """Attention of `rows[0]` queries to `rows[1]` keys. Without flash attention every score is held at once."""
    query, key, value = inputs
    masks = (mask,) if mask else ()
    result, keys = (count * heads * head_length for count in rows)
    if flash:
        return graph.op(result * F32, query, graph.op(keys * F16, key), graph.op(keys * F16, value), *masks)
    value = graph.op(keys * F32, value)
    scores = graph.elementwise(graph.op(heads * rows[0] * rows[1] * F32, key, query), *masks)
    return graph.copy(graph.op(result * F32, value, scores))
