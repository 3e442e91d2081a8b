"""The language model's side: its shape, its KV cache and its compute graph, from its header alone."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from vlmcli.errors import ModelError
from vlmcli.families.engine_types import TEXT_ARCHITECTURES, UNMIXED_ARCHITECTURES
from vlmcli.families.graph import F16, F32, Graph, Node
from vlmcli.families.header import Array, Header, Tensor

CELL_STEP = 256  # The engine pads a context, and the part of it that attention reads, to this many cells.

_MEASURED = ("llama", "qwen2", "qwen2vl", "qwen3", "qwen3vl", "phi2", "phi3", "gemma3")
# Every n-th layer attends to the whole context, the others to a window; used when the header gives no pattern.
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "cohere2": 4}
_MAX_LAYERS = 1024


def pad_cells(cells: int) -> int:
    return -(-cells // CELL_STEP) * CELL_STEP


@dataclass(frozen=True)
class TextLayer:
    weight_bytes: int
    cell_bytes: int  # Keys and values of one token, as f16.
    state_bytes: int  # The fixed state that a recurrent layer keeps for each sequence.
    windowed: bool


class Batch(NamedTuple):
    """`rows` tokens that attend to `cells` cells."""

    rows: int
    cells: int


@dataclass(frozen=True)
class TextCost:
    """`buffer` is what the engine allocates for its worst case; on a CPU only `touched` of it becomes resident."""

    buffer: int
    touched: int
    work: int
    inputs: int
    largest: int


class TextModel:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.architecture = name = header.text("general.architecture")
        if name not in TEXT_ARCHITECTURES:
            raise ModelError(
                f"{header.path} has the architecture {name!r}, which is unsupported by the engine. "
                "Choose a model from `vlmcli models`."
            )
        self.exact = name in _MEASURED and not self._most("expert_count")
        self.mixes_batches = name not in UNMIXED_ARCHITECTURES
        self.width = header.integer(f"{name}.embedding_length")
        self.input_width = self.width * (1 + self._most("n_deepstack_layers"))
        self.trained_context = header.integer(f"{name}.context_length")
        self.heads = self._most("attention.head_count")
        head_length = self.width // self.heads if self.heads else 0
        self.key_length = self._most("attention.key_length") or head_length
        self.value_length = self._most("attention.value_length") or head_length
        self.kv_heads = self._most("attention.head_count_kv") or self.heads
        self.window = self._most("attention.sliding_window")
        self.embedding = header.tensor("token_embd.weight")
        self.tied_output = "output.weight" not in header.tensors
        self.output = header.tensors.get("output.weight", self.embedding)
        self.vocabulary = self.embedding.length(1)
        self._check()
        self.layers = self._read_layers()

    def _most(self, key: str) -> int:
        """A value that the header gives once or for each layer; 0 when it is absent."""
        return max((0, *self.header.integers(f"{self.architecture}.{key}")))

    def _check(self) -> None:
        tokens = self.header.values.get("tokenizer.ggml.tokens")
        if not isinstance(tokens, Array) or not tokens.length:
            raise self.header.refusal("it has no vocabulary")
        if not self.width or not self.trained_context:
            raise self.header.refusal("its width or its context length is 0")
        if self.architecture in _MEASURED:
            if self.embedding.shape != (self.width, tokens.length):
                raise self.header.refusal(
                    f"its tensor token_embd.weight has the shape {self.embedding.shape}, "
                    f"but its width is {self.width} and its vocabulary has {tokens.length} tokens"
                )
            if not self.heads or self.heads % self.kv_heads:
                raise self.header.refusal(f"its {self.heads} heads do not divide among {self.kv_heads} KV heads")

    def _read_layers(self) -> tuple[TextLayer, ...]:
        count = self.header.integer(f"{self.architecture}.block_count")
        weights: Counter[int] = Counter()
        for name, tensor in self.header.tensors.items():
            if match := re.match(r"blk\.(\d{1,9})\.", name):
                weights[int(match[1])] += tensor.size
        if not 0 < count <= _MAX_LAYERS or count - 1 not in weights:
            raise self.header.refusal(f"it declares {count} layers, but has tensors for {len(weights)}")
        kv_heads = self.header.integers(f"{self.architecture}.attention.head_count_kv")
        if len(kv_heads) != count:
            kv_heads = (self.kv_heads,) * count
        pattern = self.header.integers(f"{self.architecture}.attention.sliding_window_pattern")
        if len(pattern) != count:
            period = pattern[0] if pattern else _WINDOW_PERIODS.get(self.architecture, 1)
            pattern = tuple(period == 0 or layer % period < period - 1 for layer in range(count))
        inner = self._most("ssm.inner_size")
        state = inner * (self._most("ssm.state_size") + 2 * self._most("ssm.conv_kernel"))
        state += self.width * self._most("shortconv.l_cache")
        return tuple(
            TextLayer(
                weight_bytes=weights[layer],
                cell_bytes=max(0, kv_heads[layer]) * (self.key_length + self.value_length) * F16,
                state_bytes=state * F32,
                windowed=bool(self.window and pattern[layer]),
            )
            for layer in range(count)
        )

    def window_cells(self, context: int, sequences: int, micro_batch: int) -> int:
        return pad_cells(min(context, self.window * sequences + micro_batch))

    def kv_bytes(self, context: int, sequences: int, micro_batch: int) -> list[int]:
        """The cache of each layer. The engine zeroes it, so all of it is resident."""
        window = self.window_cells(context, sequences, micro_batch)
        return [
            layer.cell_bytes * (window if layer.windowed else context) + layer.state_bytes * sequences
            for layer in self.layers
        ]

    @lru_cache(maxsize=4096)  # noqa: B019 - a process sees few models
    def cost(self, context: int, sequences: int, micro_batch: int, flash: bool, batches: tuple[Batch, ...]) -> TextCost:
        """The compute buffer, of which these batches use a part."""
        window = self.window_cells(context, sequences, micro_batch)
        reserved = self._graph(micro_batch, context, window, sequences, flash)
        used = [self._graph(rows, cells, min(window, cells), sequences, flash) for rows, cells in batches]
        buffer, work = reserved.place(), max(graph.cpu_work_bytes for graph in used)
        touched = reserved.bytes_touched_by(used) if self.exact else buffer
        caution = 1 if self.exact else 2
        return TextCost(buffer * caution, touched * caution, work, reserved.input_bytes, reserved.largest_bytes)

    def _replayed_layers(self) -> list[TextLayer]:
        """The first two, the last, and one that attends to everything. The others fall into the same places."""
        whole = next((index for index, layer in enumerate(self.layers) if not layer.windowed), 0)
        last = len(self.layers) - 1
        return [self.layers[index] for index in sorted({0, min(1, last), whole, last})]

    def _graph(self, rows: int, cells: int, window_cells: int, outputs: int, flash: bool) -> Graph:
        graph, layers = Graph(), self._replayed_layers()
        hidden, entry = self.width * rows * F32, self.input_width * rows * F32
        # Tokens, embeddings and a mix of both each have a branch. All are given room, and the idle ones keep it.
        graph.input(entry)
        mixed, positions = graph.input(entry), graph.indices()
        masks = {
            windowed: graph.input((window_cells if windowed else cells) * rows * (F16 if flash else F32))
            for windowed in dict.fromkeys(layer.windowed for layer in layers)
        }
        wanted_rows = graph.indices()
        stream, mixed_tokens = graph.op(hidden), graph.op(hidden)
        features = graph.op(entry, stream) if entry > hidden else None  # Deepstack: read by each of the first layers.
        mixed_tokens = graph.op(entry, mixed_tokens) if features else mixed_tokens
        idle = graph.copy(mixed)
        graph.op(0, mixed_tokens)
        stream = features or stream
        for index, layer in enumerate(layers):
            normed = graph.op(hidden, stream)
            attended = self._attend(graph, normed, positions, masks[layer.windowed], rows, flash)
            if index == len(layers) - 1:  # Only the rows whose logits are wanted go through the last feed-forward.
                rows = min(rows, outputs)
                attended, stream = (graph.op(self.width * rows * F32, node, wanted_rows) for node in (attended, stream))
                normed = graph.op(attended.size, normed) if self.architecture == "phi2" else normed
            if self.architecture == "phi2":  # Attention and the feed-forward both read the same input.
                stream = graph.elementwise(self._feed_forward(graph, normed, rows), attended, stream)
                continue
            stream = graph.elementwise(attended, stream)
            fed = self._feed_forward(graph, graph.copy(stream), rows)
            stream = graph.elementwise(fed, stream, *([features] if features and index < len(layers) - 1 else []))
        graph.op(self.vocabulary * rows * F32, stream, idle)
        return graph

    def _attend(self, graph: Graph, normed: Node, positions: Node, mask: Node, rows: int, flash: bool) -> Node:
        query_bytes, key_bytes, value_bytes = (
            heads * length * rows * F32
            for heads, length in (
                (self.heads, self.key_length),
                (self.kv_heads, self.key_length),
                (self.kv_heads, self.value_length),
            )
        )
        if "blk.0.attn_qkv.weight" in self.header.tensors:
            value = graph.op(query_bytes + key_bytes + value_bytes, normed)
            query, key = graph.op(query_bytes, value, positions), graph.op(key_bytes, value, positions)
        else:
            query = graph.op(query_bytes, graph.op(query_bytes, normed), positions)
            value = graph.op(value_bytes, normed)
            key = graph.op(key_bytes, graph.op(key_bytes, normed), positions)
        graph.op(0, key, value)  # Both go into the cache.
        result = self.heads * self.value_length * rows * F32
        if flash:
            attended = graph.op(result, query, mask)
        else:
            scores = graph.elementwise(graph.op(mask.size * self.heads, query), mask)
            graph.need_work(scores.size // 2)  # The scores are converted to f16 to meet the cache.
            attended = graph.op(result, graph.op(result, scores), query)
        return graph.op(self.width * rows * F32, attended)

    def _feed_forward(self, graph: Graph, normed: Node, rows: int) -> Node:
        experts = self._most("expert_feed_forward_length") * self._most("expert_used_count")
        inner = max(self._most("feed_forward_length"), experts, self.width)
        size = inner * rows * F32
        if self.architecture == "phi2":
            raised = graph.op(size, normed)
        elif self.architecture == "phi3":
            raised = graph.op(size, graph.op(2 * size, normed))
        else:
            raised = graph.op(size, graph.op(size, normed), graph.op(size, normed))
        down = self.header.tensors.get("blk.0.ffn_down.weight", self.output)
        return graph.linear(Tensor((inner, self.width), down.type), raised)
