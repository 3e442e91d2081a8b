"""The predicted memory of a job under a config: named terms, for each phase and each device."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from vlmcli.families.pair import Pair
from vlmcli.families.profile import TextProfile, pad_cells, window_cells
from vlmcli.families.text import TextModel
from vlmcli.planning.backends import driver_vram_bytes, ram_share, scratch_bytes
from vlmcli.planning.terms import DRAFT_ROWS, F16, F32, Budget, Demand, EngineConfig, Estimate
from vlmcli.planning.weights import adapter_row_bytes, owners, place_weights, vocabulary_bytes
from vlmcli.system.units import MIB

# Library code that gets paged in, graph descriptions and thread stacks; measured on Linux, with one-layer models.
_ENCODER_RUNTIME = 9 * MIB
_TEXT_RUNTIME = 4 * MIB
_NODE_BYTES_PER_LAYER = 64 * 1024
_NUMPY = 13 * MIB
_GRAMMAR, _GRAMMAR_PER_TOKEN = 5 * MIB, 280  # llguidance, and its token trie.
_CANDIDATE_BYTES = 12  # A sampler lists every token with its logit and probability.
_BATCH_COPIES = 3  # Embeddings are copied into the batch, its flat form and the micro-batch.
_PIPELINE_COPIES = 4  # GGML_SCHED_MAX_COPIES.
_ROW_STEP = 32
_SPREAD = 0.2  # A small batch uses a full one's tensor offsets, so it touches more memory than it needs.


@dataclass
class _Side:
    """The encoder or the language model."""

    host: Counter[str] = field(default_factory=Counter)
    devices: dict[int, Counter[str]] = field(default_factory=dict)
    largest_tensor: int = 0
    loading: Counter[str] = field(default_factory=Counter)  # RAM while its weights load, in place of `host`.
    # The part of `host` that a first job holds only while this side runs.
    working: Counter[str] = field(default_factory=Counter)


def estimate(pair: Pair, budget: Budget, config: EngineConfig, demand: Demand, warm: bool = False) -> Estimate:
    """With `warm`, the engine has served jobs before and is busy while the next image is decoded."""
    text = _language_side(pair, budget, config, demand, warm)
    encoder = _encoder_side(pair, budget, config, demand, warm)
    sides = [(text, encoder)] if not config.swap else [(text,), (encoder,)]
    for side in (text, encoder):
        for index, terms in side.devices.items():
            device = budget.devices[index]
            side.host.update(ram_share(device, terms))
            side.loading.update(ram_share(device, {name: size for name, size in terms.items() if "weights" in name}))

    processes = Counter(processes=budget.host_bytes + budget.engine_bytes)
    vocabulary, header = vocabulary_bytes(pair.text)
    held = processes + Counter(vocabulary=vocabulary, embeddings=demand.tokens * pair.language.input_width * F32)
    held["processes"] += pair.kernel_bytes
    text.loading["vocabulary"] = header
    # The encoder needs the vocabulary too, and nothing else is there yet while it is read.
    encoder.loading = max(encoder.loading, Counter(vocabulary=header if config.swap else 0), key=Counter.total)
    (held if warm else text.host).update(_sampling_tools(pair.text, demand))
    pixels, decoding = Counter(pixels=demand.pixel_bytes), Counter(decoding=demand.decode_bytes)
    if warm:
        held += pixels + decoding
        pixels = Counter()
    if config.swap:
        phases = {"encode": held + pixels + _larger(encoder), "load": held + text.loading, "generate": held + text.host}
    elif warm:
        phases = {"load": held + text.loading + encoder.host, "generate": held + text.host + _larger(encoder)}
    else:  # Every image is encoded before the first batch.
        phases = {
            "load": held + pixels + text.loading,
            "encode": held + pixels + (text.host - text.working) + _larger(encoder),
            "generate": held + text.host + (encoder.host - encoder.working),
        }
    if not demand.piece:
        phases.pop("encode", None)
    elif not warm:
        phases = {"decode": processes + decoding} | phases

    devices, largest = [], []
    for index, device in enumerate(budget.devices):
        loads = [sum((side.devices.get(index, Counter()) for side in group), Counter()) for group in sides]
        worst = max(loads, key=Counter.total)
        devices.append(dict(worst + Counter(driver=driver_vram_bytes(device))) if worst else {})
        largest.append(max((side.largest_tensor for side in (text, encoder) if index in side.devices), default=0))
    return Estimate({name: dict(terms) for name, terms in phases.items()}, devices, largest)


def _sampling_tools(text: TextModel, demand: Demand) -> Counter[str]:
    """Imported when the first answer starts, and never given back."""
    if demand.follows_grammar:
        return Counter(processes=_NUMPY, grammar=_GRAMMAR + _GRAMMAR_PER_TOKEN * text.vocabulary)
    return Counter(processes=_NUMPY) if demand.scores_tokens else Counter()


def _larger(side: _Side) -> Counter[str]:
    return max(side.host, side.loading, key=Counter.total)


def _encoder_side(pair: Pair, budget: Budget, config: EngineConfig, demand: Demand, warm: bool) -> _Side:
    if demand.piece is None:
        return _Side()
    vision, header = pair.vision, pair.family.header
    cost = vision.cost(demand.piece.area)
    weights = Counter(projector_weights=header.weight_bytes)
    output = demand.piece_tokens * pair.language.input_width * F32
    runtime = Counter(processes=_ENCODER_RUNTIME, pixels=demand.prepared_bytes)
    loading = Counter(processes=_ENCODER_RUNTIME, pixels=vision.load_bytes)
    # Before the first pass the engine copies a bitmap twice, then resizes and slices it, a byte for each float to come.
    preparing = 2 * (demand.pixel_bytes // max(1, demand.bitmaps) + demand.prepared_bytes // F32)
    if config.projector_device is not None:
        scratch = scratch_bytes(budget.devices[config.projector_device], header, demand.piece.area // vision.patch**2)
        return _Side(
            host=runtime + Counter(encoder_buffers=max(preparing, cost.inputs + cost.staging) + output),
            devices={config.projector_device: weights + Counter(encoder_buffers=cost.device_buffer, scratch=scratch)},
            largest_tensor=cost.largest,
            loading=loading + Counter(staging=header.largest_tensor_bytes),
        )
    if warm or demand.bitmaps > 1:  # An earlier one's buffer stays.
        buffers = cost.buffer + cost.work + max(cost.staging, preparing)
    elif demand.passes > 1:
        buffers = max(preparing, cost.buffer + cost.work + cost.staging)
    else:  # On the first pass the staging copies are gone before the rest of the buffer is touched.
        buffers = max(cost.inputs + cost.staging, cost.buffer + cost.work)
    return _Side(
        host=runtime + weights + Counter(encoder_buffers=buffers + output),
        loading=loading + weights,
        working=Counter(pixels=demand.prepared_bytes, encoder_buffers=buffers - cost.buffer - cost.work),
    )


def _language_side(pair: Pair, budget: Budget, config: EngineConfig, demand: Demand, warm: bool) -> _Side:
    language, rows = pair.language, config.micro_batch
    batches, weights = _largest_batches(language, config, demand, warm), place_weights(pair, config)
    window = window_cells(language.window, config.context, config.sequences, rows)
    inputs = rows * (2 * language.input_width * F32 + (config.context + window) * (F16 if config.flash else F32))
    scores = 0 if config.flash else language.heads * config.context * F32
    side = _Side(largest_tensor=int(rows * max(language.widest_row_bytes, scores)))
    runtime = _TEXT_RUNTIME + _NODE_BYTES_PER_LAYER * language.layers
    logit_row = pair.text.vocabulary * F32
    buffers = _touched_bytes(pair, config, batches) if config.uses_cpu else 2 * inputs
    side.loading = Counter(model_weights=weights.host, staging=weights.staging, processes=runtime)
    copies = _BATCH_COPIES + (demand.prompt_cells > rows)  # The last graph keeps its own micro-batch.
    side.working = Counter(model_buffers=buffers + copies * batches[0][0] * language.input_width * F32)
    side.host = side.working + Counter(
        model_weights=weights.host,
        processes=runtime + demand.request_bytes,
        logits=config.sequences * (logit_row + pair.text.vocabulary * _CANDIDATE_BYTES)
        + 2 * DRAFT_ROWS * logit_row * demand.drafts,  # In the compute buffer, and in the output's.
    )
    # A large batch on a layer that stayed behind is still computed on the GPU, from a passing copy of its weights.
    extra = weights.largest_on_host if config.gpu_layers else 0
    caches = language.cache_bytes(config.context, config.sequences, rows)
    if 0 < config.gpu_layers <= language.layers:  # And from copies of its cache and of the hidden state.
        extra += max(caches) + 3 * rows * language.input_width * F32
    if not config.uses_cpu and sum(map(bool, config.layers)) > 1:
        # Several devices that hold every layer form a pipeline, and each keeps copies of all that it is handed.
        extra = _PIPELINE_COPIES * (inputs + rows * language.input_width * F32)
        side.host["model_buffers"] += (_PIPELINE_COPIES - 1) * inputs
    for index, count in enumerate(config.layers):
        if count:
            reserved = language.device_buffers.at(rows, config.context, config.sequences)
            # The logits of the last rows come when the layers' own tensors are gone.
            reserved = max(reserved, (config.sequences + DRAFT_ROWS) * logit_row + inputs)
            side.devices[index] = Counter(
                model_weights=weights.devices[index],
                model_buffers=reserved + rows * adapter_row_bytes(pair) + extra,
                scratch=scratch_bytes(budget.devices[index], pair.text.header, rows),
            )
    for owner, size in zip(owners(language.layers, config.layers), caches, strict=False):
        (side.host if owner is None else side.devices[owner])["kv_cache"] += size
    return side


def _largest_batches(language: TextProfile, config: EngineConfig, demand: Demand, warm: bool) -> list[tuple[int, int]]:
    """The rows of each, and the cells that they attend to: the one with the most rows, then any with more cells."""
    size, prompt = config.micro_batch, demand.prompt_cells
    if warm or config.sequences > 1:
        return [(size, config.context)]

    def batch(rows: int, cells: int) -> tuple[int, int]:
        return min(size, -(-rows // _ROW_STEP) * _ROW_STEP), min(config.context, pad_cells(cells))

    if prompt <= size or demand.min_ubatch or not language.mixes_batches:
        return [batch(prompt, prompt)]
    # Full batches end at multiples of their size, shifted at most by the text that goes first in a batch of its own.
    rest = prompt % size
    return [batch(size, min(prompt, prompt - rest + demand.text_cells)), batch(max(1, rest), prompt)]


def _touched_bytes(pair: Pair, config: EngineConfig, batches: list[tuple[int, int]]) -> int:
    """The engine allocates its buffer for the worst case, but only what these batches write becomes resident."""
    language, rows = pair.language, batches[0][0]
    reserved = language.buffers.at(config.micro_batch, config.context, config.sequences)
    packed = max(language.buffers.at(*batch, config.sequences) for batch in batches)
    small, full = (language.buffers.at(count, 0) for count in (rows, config.micro_batch))
    touched = min(reserved, packed + min(int(_SPREAD * small), full - small))
    adapted = small + rows * adapter_row_bytes(pair) if pair.adapters else 0
    return max(touched, adapted) + int(rows * language.work_row_bytes)
