"""The predicted memory of a job under a layout: named terms, for each phase and each device."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from vlmcli.families.base import Family
from vlmcli.families.graph import F32
from vlmcli.families.pair import Pair
from vlmcli.families.text import Batch, TextCost, TextModel, pad_cells
from vlmcli.planning.terms import Budget, Demand, Estimate, Layout
from vlmcli.planning.weights import owners, place_weights, vocabulary_bytes
from vlmcli.units import MIB

# Library code that gets paged in, graph descriptions and thread stacks; measured on Linux, with one-layer models.
_ENCODER_RUNTIME = 9 * MIB
_TEXT_RUNTIME = 4 * MIB
_NODE_BYTES_PER_LAYER = 64 * 1024
_NUMPY = 13 * MIB
_GRAMMAR, _GRAMMAR_PER_TOKEN = 5 * MIB, 280  # llguidance, and its token trie.
_CANDIDATE_BYTES = 12  # A sampler lists every token with its logit and probability.
_BATCH_COPIES = 3  # Embeddings are copied into the batch, its flat form and the micro-batch.
# Kernel scratch that a GPU backend keeps outside its buffers. A cautious allowance, not a measurement.
_DEVICE_SCRATCH = {"cuda": 384 * MIB, "vulkan": 256 * MIB, "metal": 64 * MIB}
_PIPELINE_COPIES = 4  # GGML_SCHED_MAX_COPIES.
_ROW_STEP = 32


@dataclass
class _Side:
    """The encoder or the language model."""

    host: Counter[str] = field(default_factory=Counter)
    devices: dict[int, Counter[str]] = field(default_factory=dict)
    largest_tensor: int = 0
    loading: Counter[str] = field(default_factory=Counter)  # RAM while its weights load, in place of `host`.


def estimate(pair: Pair, budget: Budget, layout: Layout, demand: Demand, warm: bool = False) -> Estimate:
    """With `warm`, the engine has served jobs before and is busy while the next image is decoded."""
    text = _language_side(pair.text, budget, layout, demand, warm)
    encoder = _encoder_side(pair, layout, demand, warm)
    sides = [(text, encoder)] if not layout.swap else [(text,), (encoder,)]
    for side in (text, encoder):
        for index, terms in side.devices.items():
            if budget.devices[index].unified:
                side.host.update(terms)
                side.loading.update({name: size for name, size in terms.items() if name.endswith("weights")})

    processes = Counter(processes=budget.host_bytes + budget.engine_bytes)
    vocabulary, header = vocabulary_bytes(pair.text)
    held = processes + Counter(vocabulary=vocabulary, embeddings=demand.tokens * pair.text.input_width * F32)
    text.loading["vocabulary"] = header
    # The encoder needs the vocabulary too, and nothing else is there yet while it is read.
    encoder.loading = max(encoder.loading, Counter(vocabulary=header if layout.swap else 0), key=Counter.total)
    (held if warm else text.host).update(_sampling_tools(pair.text, demand))
    pixels, decoding = Counter(pixels=demand.pixel_bytes), Counter(decoding=demand.decode_bytes)
    if warm:
        held += pixels + decoding
        pixels = Counter()
    if layout.swap:
        phases = {"encode": held + pixels + _larger(encoder), "load": held + text.loading, "generate": held + text.host}
    else:
        both = held + pixels + text.host + _larger(encoder)
        phases = {"load": held + pixels + text.loading + (encoder.host if warm else Counter()), "generate": both}
    if not demand.piece:
        phases.pop("encode", None)
    elif not warm:
        phases = {"decode": processes + decoding} | phases

    devices, largest = [], []
    for index, device in enumerate(budget.devices):
        loads = [sum((side.devices.get(index, Counter()) for side in group), Counter()) for group in sides]
        worst = max(loads, key=Counter.total)
        devices.append(dict(worst + Counter(scratch=_DEVICE_SCRATCH.get(device.backend, 0))) if worst else {})
        largest.append(max((side.largest_tensor for side in (text, encoder) if index in side.devices), default=0))
    return Estimate({name: dict(terms) for name, terms in phases.items()}, devices, largest)


def _sampling_tools(text: TextModel, demand: Demand) -> Counter[str]:
    """Imported when the first answer starts, and never given back."""
    if demand.follows_grammar:
        return Counter(processes=_NUMPY, grammar=_GRAMMAR + _GRAMMAR_PER_TOKEN * text.vocabulary)
    return Counter(processes=_NUMPY) if demand.scores_tokens else Counter()


def _larger(side: _Side) -> Counter[str]:
    return max(side.host, side.loading, key=Counter.total)


def _encoder_side(pair: Pair, layout: Layout, demand: Demand, warm: bool) -> _Side:
    if demand.piece is None:
        return _Side()
    family: Family = pair.family
    cost = family.encoder_cost(demand.piece, layout.flash)
    weights = Counter(projector_weights=family.header.weight_bytes)
    output = demand.piece_tokens * pair.text.input_width * F32
    runtime = Counter(processes=_ENCODER_RUNTIME, pixels=demand.prepared_bytes)
    loading = Counter(processes=_ENCODER_RUNTIME, pixels=family.load_bytes)
    # Before the first pass the engine copies the pixels, resizes them and slices them, a byte for each float to come.
    preparing = 3 * demand.prepared_bytes // F32
    if layout.projector_device is not None:
        largest_weight = max(tensor.size for tensor in family.header.tensors.values())
        return _Side(
            host=runtime + Counter(encoder_buffers=max(preparing, cost.inputs + cost.staging) + output),
            devices={layout.projector_device: weights + Counter(encoder_buffers=cost.buffer + cost.work)},
            largest_tensor=cost.largest,
            loading=loading + Counter(staging=largest_weight),
        )
    if warm or demand.passes * demand.piece.area * 3 * F32 > demand.prepared_bytes:  # An earlier image's buffer stays.
        buffers = cost.buffer + cost.cpu_work + max(cost.staging, preparing)
    elif demand.passes > 1:
        buffers = max(preparing, cost.buffer + cost.cpu_work + cost.staging)
    else:  # On the first pass the staging copies are gone before the rest of the buffer is touched.
        buffers = max(cost.inputs + cost.staging, cost.buffer + cost.cpu_work)
    return _Side(host=runtime + weights + Counter(encoder_buffers=buffers + output), loading=loading + weights)


def _language_side(text: TextModel, budget: Budget, layout: Layout, demand: Demand, warm: bool) -> _Side:
    batches = _largest_batches(text, layout, demand, warm)
    cost = text.cost(layout.context, layout.sequences, layout.micro_batch, layout.flash, batches)
    weights = place_weights(text, budget, layout)
    side = _Side(largest_tensor=cost.largest)
    runtime = _TEXT_RUNTIME + _NODE_BYTES_PER_LAYER * len(text.layers)
    side.loading = Counter(model_weights=weights.host, staging=weights.staging, processes=runtime)
    side.host = Counter(
        model_weights=weights.host,
        processes=runtime,
        logits=text.vocabulary * layout.sequences * (F32 + _CANDIDATE_BYTES),
        model_buffers=_host_buffers(text, layout, cost) + _BATCH_COPIES * batches[0].rows * text.input_width * F32,
    )
    # A large batch on a layer that stayed behind is still computed on the GPU, from a passing copy of its weights.
    extra = weights.largest_on_host if layout.gpu_layers else 0
    if layout.gpu_layers > len(text.layers) and sum(map(bool, layout.layers)) > 1:
        # Several devices that hold every layer form a pipeline, and each keeps copies of all that it is handed.
        extra = _PIPELINE_COPIES * (cost.inputs + layout.micro_batch * text.input_width * F32)
        side.host["model_buffers"] += (_PIPELINE_COPIES - 1) * cost.inputs
    for index, count in enumerate(layout.layers):
        if count:
            side.devices[index] = Counter(model_weights=weights.devices[index], model_buffers=cost.buffer + extra)
    caches = text.kv_bytes(layout.context, layout.sequences, layout.micro_batch)
    for owner, size in zip(owners(text, layout.layers), caches, strict=False):
        (side.host if owner is None else side.devices[owner])["kv_cache"] += size
    return side


def _largest_batches(text: TextModel, layout: Layout, demand: Demand, warm: bool) -> tuple[Batch, ...]:
    """The one with the most rows, then any that reads more cells."""
    size, prompt = layout.micro_batch, demand.prompt_cells
    if warm or layout.sequences > 1:
        return (Batch(size, layout.context),)

    def batch(rows: int, cells: int) -> Batch:
        return Batch(min(size, -(-rows // _ROW_STEP) * _ROW_STEP), min(layout.context, pad_cells(cells)))

    if prompt <= size or demand.unbroken_cells or not text.mixes_batches:
        return (batch(prompt, prompt),)
    # Full batches end at multiples of their size, shifted at most by the text that goes first in a batch of its own.
    rest = prompt % size
    return batch(size, min(prompt, prompt - rest + demand.text_cells)), batch(max(1, rest), prompt)


def _host_buffers(text: TextModel, layout: Layout, cost: TextCost) -> int:
    if layout.gpu_layers > len(text.layers):
        return 2 * cost.inputs
    return cost.touched + cost.work
