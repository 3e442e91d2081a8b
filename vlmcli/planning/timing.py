"""The predicted time of a job: the model's work, divided by this machine's rates."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from vlmcli.families.engine_types import TENSOR_TYPES
from vlmcli.families.geometry import View
from vlmcli.families.header import Header, Tensor
from vlmcli.families.pair import Pair
from vlmcli.planning.terms import EXPERT_WEIGHTS, Budget, EngineConfig
from vlmcli.planning.weights import owners

ATTENTION = "attention"  # Among the weight types that have a rate.
CPU = "cpu"

# Starting values, which real runs correct. The first ones are for a CPU.
_THREAD_SCALING = 0.92  # The exponent: threads wait for each other, and share their caches.
_THREAD_BANDWIDTH, _MOST_BANDWIDTH = 7.5e9, 45e9  # Bytes a second.
_LARGE_PRODUCTS = 1.3  # A model's matrices do not stay in the processor's cache, as the measured ones do.
# On one thread: the norms, rotations and copies for each value that a product gives; each byte of a recurrent state.
_ACTIVATIONS, _STATE = "activations", "state"
_USUAL_RATES = {_ACTIVATIONS: 2.5e8, _STATE: 5e9}
_GPU_OPERATIONS, _GPU_BANDWIDTH = {"cuda": 15e12, "rocm": 10e12}, {"cuda": 250e9, "rocm": 250e9}
_OTHER_GPU_OPERATIONS, _OTHER_GPU_BANDWIDTH = 3e12, 100e9
_LAYER_SECONDS = 3e-5  # Building and starting its part of a graph.
_SAMPLING_SECONDS, _VOCABULARY_SECONDS = 4e-9, 2.5e-6  # For each token of the vocabulary.
_READ_BANDWIDTH, _MAPPED_BANDWIDTH = 0.7e9, 12e9  # From the system's file cache.
_START_SECONDS = 0.8  # Python, in two processes.
_ORIGINAL_PIXEL_SECONDS, _RENDERED_PIXEL_SECONDS = 8e-9, 3e-8
_WITH_OUTPUT_LAYER, _USUAL_OUTPUT_OPERATIONS = 1.3, 3000  # For a small model of which only an outline is known.
_LABEL_TOKENS = 3  # Around one piece of an image. A view's `marker_tokens` are only a bound.

Phase = tuple[str, str]  # Start, load, encode, prefill or decode, and the backend that does it.


@dataclass(frozen=True)
class Rates:
    """`operations` a second on one thread, for each type of weight. Runs have given each phase its `corrections`."""

    operations: Mapping[str, float]
    threads: int
    corrections: Mapping[Phase, float] = field(default_factory=dict)

    def corrected(self, seconds: Mapping[Phase, float]) -> float:
        return sum(value * self.corrections.get(phase, 1.0) for phase, value in seconds.items())

    def computing(self, operations: Mapping[str, float], backend: str = CPU) -> float:
        if backend != CPU:
            return sum(operations.values()) / _GPU_OPERATIONS.get(backend, _OTHER_GPU_OPERATIONS)
        alone = sum(
            count / _USUAL_RATES[kind] if kind in _USUAL_RATES else _LARGE_PRODUCTS * count / self.operations[kind]
            for kind, count in operations.items()
        )
        return alone / math.pow(self.threads, _THREAD_SCALING)

    def reading(self, size: float, backend: str = CPU) -> float:
        if backend != CPU:
            return size / _GPU_BANDWIDTH.get(backend, _OTHER_GPU_BANDWIDTH)
        return size / min(_MOST_BANDWIDTH, _THREAD_BANDWIDTH * math.pow(self.threads, _THREAD_SCALING))


@dataclass(frozen=True)
class Work:
    """What one request asks for, and how much of that is done already."""

    views: Sequence[View]
    text_tokens: int
    answer_tokens: int
    original_pixels: int = 0
    cached_tokens: int = 0
    encoded_share: float = 1.0  # Of its images; the rest comes from the cache.

    @property
    def image_tokens(self) -> int:
        return sum(view.tokens + min(view.marker_tokens, _LABEL_TOKENS * view.passes) for view in self.views)

    @property
    def decoding_seconds(self) -> float:
        rendered = sum(view.handed_area for view in self.views)
        return self.original_pixels * _ORIGINAL_PIXEL_SECONDS + rendered * _RENDERED_PIXEL_SECONDS


@dataclass(frozen=True)
class _TokenWork:
    """What the language model does for one token, but for attention."""

    layers: Counter[str]
    output: Counter[str]  # Only for a token that gives logits.
    weight_bytes: float  # Of experts, only those that one token uses.
    attention: tuple[tuple[int, int], ...]  # For each layer that has it: its width, and its window or 0.


@dataclass(frozen=True)
class WorkOutline:
    """A model's work for one image, where its files are not at hand. `weights` are those of its layers."""

    encoder_operations: float
    image_tokens: int
    weights: float
    weight_type: str

    @property
    def weight_types(self) -> tuple[str, ...]:
        return "F16", self.weight_type


def outline_seconds(outline: WorkOutline, rates: Rates, answer_tokens: int) -> float:
    """The whole command, on the CPU."""
    layout = next(kind for kind in TENSOR_TYPES.values() if kind.name == outline.weight_type)
    size = _WITH_OUTPUT_LAYER * outline.weights * layout.block_bytes / layout.block_elements

    def computing(kind: str, operations: float) -> float:
        return rates.computing({kind: operations, _ACTIVATIONS: operations / _USUAL_OUTPUT_OPERATIONS})

    token = computing(outline.weight_type, 2 * outline.weights)
    phases = {
        "start": _START_SECONDS,
        "load": size / _READ_BANDWIDTH,
        "encode": computing("F16", outline.encoder_operations),
        "prefill": outline.image_tokens * token + rates.reading(size),
        "decode": answer_tokens * (token + rates.reading(size)),
    }
    return rates.corrected({(name, CPU): seconds for name, seconds in phases.items()})


def weight_types(pair: Pair) -> set[str]:
    """Those whose rate a prediction needs."""
    token = _token_work(pair)
    encoder = _shares_of_products(pair.family.header) if pair.projector else {}
    return {ATTENTION, *token.layers, *token.output, *encoder} - _USUAL_RATES.keys()


def request_seconds(pair: Pair, rates: Rates, budget: Budget, config: EngineConfig, work: Work) -> dict[Phase, float]:
    """In a loaded engine, and before the corrections. Among several sequences, this one's share."""
    token, language, backends = _token_work(pair), pair.language, _backends(budget, config, pair.language.layers)
    prompt = work.text_tokens + work.image_tokens
    rows, steps = max(1, prompt - work.cached_tokens), max(0, work.answer_tokens - 1)

    def attention(count: int, cells: float) -> Counter[str]:
        scores = sum(4 * width * min(cells, window or cells) for width, window in token.attention)
        states = sum(cache.state for cache in language.caches)
        return Counter({ATTENTION: round(count * scores), _STATE: round(count * states)})

    def seconds(operations: Counter[str], size: float, batches: float) -> float:
        each = (
            share * (rates.computing(operations, backend) + rates.reading(size, backend))
            for backend, share in backends.items()
        )
        return sum(each) + batches * language.layers * _LAYER_SECONDS

    batches = math.ceil(rows / config.micro_batch) + bool(work.views and not work.cached_tokens)
    prefill_bytes = token.weight_bytes * (1 + (batches - 1) / 2)  # A full batch computes while it reads.
    prefill = _times(token.layers, rows) + token.output + attention(rows, prompt - rows / 2)
    # The engine makes one pass of the encoder for each batch, so only so many answers are ever written together.
    together = min(config.sequences, max(1.0, steps / max(1, sum(view.passes for view in work.views))))
    cells = prompt + steps / 2
    cache_bytes = sum(one.cell * cells + one.window_cell * min(cells, language.window) for one in language.caches)
    decode = _times(token.layers + token.output, steps) + attention(steps, cells)
    decode_bytes = steps * (token.weight_bytes / together + cache_bytes)
    sampling = work.answer_tokens * pair.text.vocabulary * _SAMPLING_SECONDS
    backend = "+".join(sorted(backends))
    phases = {
        ("prefill", backend): seconds(prefill, prefill_bytes, batches),
        ("decode", backend): seconds(decode, decode_bytes, steps / together) + sampling,
    }
    if work.views:
        device = CPU if config.projector_device is None else budget.devices[config.projector_device].backend
        encoding = sum(rates.computing(_encoder_operations(pair, view), device) for view in work.views)
        phases["encode", device] = encoding * work.encoded_share
    return phases


def startup_seconds(pair: Pair) -> dict[Phase, float]:
    """From the command's start to a loaded engine, before the corrections."""
    weights = pair.text.header.weight_bytes / _MAPPED_BANDWIDTH
    projector = pair.family.header.weight_bytes / _READ_BANDWIDTH if pair.projector else 0
    loading = weights + projector + pair.text.vocabulary * _VOCABULARY_SECONDS
    return {("start", CPU): _START_SECONDS, ("load", CPU): loading}


def _encoder_operations(pair: Pair, view: View) -> dict[str, float]:
    cost, shares = pair.vision.cost(view.piece.area), _shares_of_products(pair.family.header)
    passes = min(view.passes, max(view.handed_area, view.prepared_area) / view.piece.area)  # Some may be smaller.
    products = {kind: passes * cost.products * share for kind, share in shares.items()}
    return products | {ATTENTION: passes * cost.attention}


@lru_cache(maxsize=64)
def _shares_of_products(projector: Header) -> dict[str, float]:
    """What one operation of the encoder's products stands for. Its file may hold an audio encoder too."""
    tensors = projector.tensors.items()
    used = [one for name, one in tensors if _is_matrix(one) and not name.startswith("a.") and "position" not in name]
    counts = sum(map(_product, used), Counter[str]())
    return {kind: count / (counts.total() - counts[_ACTIVATIONS]) for kind, count in counts.items()}


@lru_cache(maxsize=64)
def _token_work(pair: Pair) -> _TokenWork:
    header, language = pair.text.header, pair.language
    used, experts = (header.values.get(f"{pair.text.architecture}.expert_{key}") for key in ("used_count", "count"))
    expert_share = used / experts if isinstance(used, int) and isinstance(experts, int) and experts else 1.0
    output_name = "output.weight" if "output.weight" in header.tensors else "token_embd.weight"
    # The engine leaves out, for a prompt, the last layers if they only read earlier layers' caches.
    last_cached = max((index for index, cache in enumerate(language.caches) if any(cache)), default=language.layers)
    layers, output, size, attention = Counter[str](), Counter[str](), 0.0, []
    for name, tensor in header.tensors.items():
        block = re.match(r"blk\.(\d+)\.", name)
        is_looked_up = "token_embd" in name and name != output_name
        if not _is_matrix(tensor) or is_looked_up or (block and int(block[1]) >= language.layers):
            continue
        share = expert_share if re.search(EXPERT_WEIGHTS, name) else 1.0
        is_late = name == output_name or bool(block and int(block[1]) > last_cached)
        (output if is_late else layers).update(_product(tensor, share))
        size += share * tensor.size
        if block and not is_late and name.endswith("attn_output.weight"):
            attention.append((tensor.shape[0], 0 if language.caches[int(block[1])].cell else language.window))
    return _TokenWork(layers, output, size, tuple(attention))


def _product(weights: Tensor, share: float = 1.0) -> Counter[str]:
    """For one row. A convolution's kernel has its outputs on the last of four axes."""
    elements = math.prod(weights.shape)
    outputs = weights.shape[3] if len(weights.shape) == 4 else elements // max(1, weights.shape[0])
    return Counter({weights.type.name: round(2 * share * elements), _ACTIVATIONS: round(share * outputs)})


def _is_matrix(tensor: Tensor) -> bool:
    """Tables of integers are only looked up."""
    return len(tensor.shape) > 1 and tensor.type.name not in ("I8", "I16", "I32", "I64", "F64")


def _backends(budget: Budget, config: EngineConfig, layers: int) -> dict[str, float]:
    """The share of the language model that each computes."""
    placed = Counter(CPU if at is None else budget.devices[at].backend for at in owners(layers, config.layers))
    return {backend: count / placed.total() for backend, count in placed.items()}


def _times(operations: Counter[str], count: int) -> Counter[str]:
    return Counter({kind: each * count for kind, each in operations.items()})
