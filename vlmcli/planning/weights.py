"""Where the language model's weights end up, and what loading them costs on the way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from vlmcli.families.header import Array, Tensor
from vlmcli.families.text import TextModel
from vlmcli.planning.terms import Budget, Layout

# Each token is an entry in a list, a hash map and a table of pieces; each merge is an entry in a hash map.
_TOKEN_BYTES, _MERGE_BYTES = 172, 92
_STRING_BYTES = 32  # While the header is open, the engine holds one more std::string for each.


@dataclass(frozen=True)
class Weights:
    host: int
    devices: tuple[int, ...]
    staging: int  # RAM on top of `host` while tensors pass through a read buffer to a device or a repacking.
    largest_on_host: int


@lru_cache(maxsize=64)
def can_repack(text: TextModel, types: frozenset[str]) -> bool:
    matrices = [tensor for name, tensor in text.header.tensors.items() if name.startswith("blk.")]
    return any(_is_repacked(tensor, types) for tensor in [*matrices, text.output])


def _is_repacked(tensor: Tensor, types: frozenset[str]) -> bool:
    return tensor.type.name in types and len(tensor.shape) > 1 and tensor.length(1) % 4 == 0


def owners(text: TextModel, layers: tuple[int, ...]) -> list[int | None]:
    """The device of each layer and, last, of the output; `None` is the CPU. The engine offloads from the end."""
    offloaded: list[int | None] = [device for device, count in enumerate(layers) for _ in range(count)]
    return [None] * (len(text.layers) + 1 - len(offloaded)) + offloaded


def place_weights(text: TextModel, budget: Budget, layout: Layout) -> Weights:
    return _place(text, layout.layers, budget.repacked_types if layout.repack else frozenset())


@lru_cache(maxsize=1024)
def _place(text: TextModel, layers: tuple[int, ...], repacked: frozenset[str]) -> Weights:
    owner = owners(text, layers)
    host, devices, staging, largest_on_host = 0, [0] * len(layers), 0, 0
    placed: list[tuple[Tensor, int | None]] = []
    for name, tensor in text.header.tensors.items():
        index = name.split(".")[1] if name.startswith("blk.") else ""
        if index.isdecimal() and int(index) < len(text.layers):
            placed.append((tensor, owner[int(index)]))
        elif name.startswith("output"):
            placed.append((tensor, owner[-1]))
        else:  # Token embeddings are only looked up, and stay on the CPU as they are.
            host += tensor.size
    if text.tied_output and (owner[-1] is not None or _is_repacked(text.output, repacked)):
        placed.append((text.output, owner[-1]))
    for tensor, device in placed:
        if device is None:
            host += tensor.size
            largest_on_host = max(largest_on_host, tensor.size)
        else:
            devices[device] += tensor.size
        if device is not None:
            staging = max(staging, tensor.size)
    # The largest goes first, when the rest of the weights have not been touched yet.
    largest = max((tensor.size for tensor, _ in placed if _is_repacked(tensor, repacked)), default=0)
    staging = max(staging, 2 * largest - host)
    return Weights(host, tuple(devices), staging, largest_on_host)


@lru_cache(maxsize=64)
def vocabulary_bytes(text: TextModel) -> tuple[int, int]:
    """What the vocabulary keeps, and what it takes on top while the model loads."""
    merges = text.header.values.get("tokenizer.ggml.merges")
    count = merges.length if isinstance(merges, Array) else 0
    tokens = text.header.values["tokenizer.ggml.tokens"]
    spellings = tokens.end - tokens.start - 8 * tokens.length if isinstance(tokens, Array) else 0
    kept = text.vocabulary * _TOKEN_BYTES + count * _MERGE_BYTES + max(0, spellings)
    return kept, (text.vocabulary + count) * _STRING_BYTES
