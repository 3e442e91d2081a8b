"""Where the language model's weights end up, and what loading them costs on the way."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from vlmcli.families.header import Array
from vlmcli.families.pair import Pair
from vlmcli.families.text import TextModel
from vlmcli.kernels.scratch import ENGINE
from vlmcli.planning.terms import EXPERT_WEIGHTS, F32, EngineConfig
from vlmcli.system.units import MIB

# Each token is an entry in a list, a hash map and a table of pieces; each merge is an entry in a hash map.
_TOKEN_BYTES, _MERGE_BYTES = 172, 92
_STRING_BYTES = 32  # While the header is open, the engine holds one more std::string for each.
_LAZY_BYTES = 4 * MIB  # The kernels give a row's pages back once they have read it; the engine alone does not.
_EMBEDDING = "token_embd.weight"


@dataclass(frozen=True)
class Weights:
    host: int
    devices: tuple[int, ...]
    staging: int  # RAM on top of `host` while loading: a read buffer for a device, or the unused end of the file.
    largest_on_host: int  # The largest weight matrix that stays in RAM.


def owners(count: int, layers: tuple[int, ...]) -> list[int | None]:
    """The device of each layer and, last, of the output; `None` is the CPU. The engine offloads from the end."""
    offloaded: list[int | None] = [device for device, held in enumerate(layers) for _ in range(held)]
    return [None] * (count + 1 - len(offloaded)) + offloaded


def place_weights(pair: Pair, config: EngineConfig) -> Weights:
    return _place(pair, config.layers, config.cpu_experts, config.mapped, config.uses_cpu)


def _layer_of(name: str) -> int | None:
    index = name.split(".")[1] if name.startswith("blk.") else ""
    return int(index) if index.isdecimal() else None


@lru_cache(maxsize=1024)
def _place(pair: Pair, layers: tuple[int, ...], cpu_experts: int, mapped: bool, uses_cpu: bool) -> Weights:
    count, tensors = pair.language.layers, pair.text.header.tensors
    owner = owners(count, layers)
    devices = [0] * len(layers)

    def is_draft_head(name: str) -> bool:
        return (layer := _layer_of(name)) is not None and layer >= count

    # A draft head is never read. The engine maps the whole file, then unmaps what follows the last tensor it uses.
    unused_end = sum(tensors[name].size for name in takewhile(is_draft_head, reversed([*tensors]))) * mapped
    host = -unused_end
    placed: list[tuple[str, int, int | None]] = []
    for name, tensor in (item for header in (pair.text.header, *pair.adapters) for item in header.tensors.items()):
        if is_draft_head(name):
            host += tensor.size * mapped
        elif (index := _layer_of(name)) is not None:
            stays = index < cpu_experts and re.search(EXPERT_WEIGHTS, name)
            placed.append((name, tensor.size, None if stays else owner[index]))
        elif name in pair.language.lazy and uses_cpu and pair.kernels != ENGINE:
            host += min(tensor.size, _LAZY_BYTES)
        elif "token_embd" in name:  # Embeddings are only looked up, and stay on the CPU as they are.
            host += tensor.size
        else:
            placed.append((name, tensor.size, owner[-1]))
    if "output.weight" not in tensors and _EMBEDDING in tensors and owner[-1] is not None:
        placed.append((_EMBEDDING, tensors[_EMBEDDING].size, owner[-1]))
    for _, size, device in placed:
        if device is None:
            host += size
        else:
            devices[device] += size
    to_device = max((size for _, size, device in placed if device is not None), default=0)
    largest = max((size for _, size, device in placed if device is None), default=0)
    return Weights(host, tuple(devices), to_device + unused_end, largest)


@lru_cache(maxsize=64)
def adapter_row_bytes(pair: Pair) -> int:
    """An adapter's product stands beside the model's own until the two are added."""
    outputs = [one.length(1) for header in pair.adapters for name, one in header.tensors.items() if "blk." in name]
    return F32 * max(outputs, default=0)


@lru_cache(maxsize=64)
def vocabulary_bytes(text: TextModel) -> tuple[int, int]:
    """What the vocabulary keeps, and what it takes on top while the model loads."""
    merges = text.header.values.get("tokenizer.ggml.merges")
    count = merges.length if isinstance(merges, Array) else 0
    tokens = text.header.values["tokenizer.ggml.tokens"]
    spellings = tokens.end - tokens.start - 8 * tokens.length if isinstance(tokens, Array) else 0
    kept = text.vocabulary * _TOKEN_BYTES + count * _MERGE_BYTES + max(0, spellings)
    return kept, (text.vocabulary + count) * _STRING_BYTES
