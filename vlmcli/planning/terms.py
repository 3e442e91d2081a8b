"""The planner's types: devices, budgets, a job's demand, and the engine's config."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from vlmcli.families.geometry import Size

F16, F32 = 2, 4
DRAFT_ROWS = 16  # The rows of a batch that may verify a draft, each with logits of its own.
EXPERT_WEIGHTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # What --cpu-moe means in llama.cpp.


@dataclass(frozen=True)
class Device:
    """A GPU, or another device with memory of its own."""

    name: str
    backend: str
    free: int
    total: int
    max_buffer: int
    unified: bool = False  # Its memory is the machine's RAM.
    description: str = ""
    bus_id: str = ""  # Tells a card that two backends list.
    context_bytes: int = 0  # What the driver took for the engine's process as it started. Part of `free`.
    dedicated: int = 0  # Of a unified device's memory, what is set aside for it and is not RAM.


@dataclass(frozen=True)
class Budget:
    """Each device's `free` is what may be used of it. The device with the most comes last."""

    ram: int
    host_bytes: int  # The vlmcli process itself.
    engine_bytes: int  # The child, before it loads anything.
    devices: tuple[Device, ...] = ()

    @property
    def vram(self) -> int:
        return sum(device.free for device in self.devices)


@dataclass(frozen=True)
class Demand:
    """What one job, or several in flight together, ask of the engine."""

    cells: int = 0  # Context: the prompt and the reserved answer.
    prompt_cells: int = 0
    text_cells: int = 0  # Those of the prompt that are no image's.
    min_ubatch: int = 0  # The longest run that one micro-batch has to hold.
    piece: Size | None = None  # The largest input to the encoder.
    piece_tokens: int = 0
    passes: int = 0
    bitmaps: int = 0
    tokens: int = 0  # Image embeddings.
    pixel_bytes: int = 0
    prepared_bytes: int = 0  # The engine's float copy of the image that it is encoding.
    decode_bytes: int = 0
    request_bytes: int = 0  # The prompt while it is tokenized, and the choices.
    drafts: bool = False
    scores_tokens: bool = False
    follows_grammar: bool = False

    def combined_with(self, other: Demand) -> Demand:
        """Both in flight at once. Cells are left to the engine, which starts a job only when it has room."""
        pieces = [piece for piece in (self.piece, other.piece) if piece]
        return Demand(
            cells=max(self.cells, other.cells),
            prompt_cells=max(self.prompt_cells, other.prompt_cells),
            text_cells=max(self.text_cells, other.text_cells),
            min_ubatch=max(self.min_ubatch, other.min_ubatch),
            piece=max(pieces, key=lambda piece: piece.area, default=None),
            piece_tokens=max(self.piece_tokens, other.piece_tokens),
            passes=self.passes + other.passes,
            bitmaps=self.bitmaps + other.bitmaps,
            tokens=self.tokens + other.tokens,
            pixel_bytes=self.pixel_bytes + other.pixel_bytes,
            prepared_bytes=max(self.prepared_bytes, other.prepared_bytes),
            decode_bytes=max(self.decode_bytes, other.decode_bytes),
            request_bytes=self.request_bytes + other.request_bytes,
            drafts=self.drafts or other.drafts,
            scores_tokens=self.scores_tokens or other.scores_tokens,
            follows_grammar=self.follows_grammar or other.follows_grammar,
        )


@dataclass(frozen=True)
class EngineConfig:
    """How the engine is loaded. The child takes it as a command, while no job is in flight."""

    context: int  # Cells, shared by all sequences.
    sequences: int
    micro_batch: int
    flash: bool
    swap: bool  # The encoder and the language model take turns in memory.
    layers: tuple[int, ...] = ()  # On each device, in order; the output counts as the last layer.
    projector_device: int | None = None
    device_names: tuple[str, ...] = ()
    cache_types: tuple[str, str] = ("f16", "f16")  # Of keys and values.
    cpu_experts: int = 0  # The experts of this many first layers stay in RAM.
    layer_count: int = 0  # With the output.

    @property
    def uses_cpu(self) -> bool:
        """Whether any of the language model is computed there."""
        return self.gpu_layers < max(1, self.layer_count) or self.cpu_experts > 0

    @property
    def mapped(self) -> bool:
        """The engine faults in all of a mapped file, so that pays only when every weight is used where it lies."""
        return not self.gpu_layers

    @property
    def offloaded(self) -> list[tuple[str, int]]:
        """The devices that hold layers, each with its number of them."""
        return [(name, count) for name, count in zip(self.device_names, self.layers, strict=True) if count]

    @property
    def projector_device_name(self) -> str | None:
        return None if self.projector_device is None else self.device_names[self.projector_device]

    @property
    def gpu_layers(self) -> int:
        return sum(self.layers)


@dataclass(frozen=True)
class Estimate:
    """Named terms in bytes: RAM for each phase, and the worst phase of each device."""

    phases: dict[str, dict[str, int]]
    devices: list[dict[str, int]] = field(default_factory=list)
    largest_tensors: list[int] = field(default_factory=list)

    @cached_property
    def parts(self) -> dict[str, int]:
        return max(self.phases.values(), key=lambda terms: sum(terms.values()))

    @property
    def ram(self) -> int:
        return sum(self.parts.values())

    @property
    def vram(self) -> int:
        return sum(sum(terms.values()) for terms in self.devices)

    def fits_devices(self, budget: Budget) -> bool:
        return all(
            sum(terms.values()) <= device.free and largest <= device.max_buffer
            for device, terms, largest in zip(budget.devices, self.devices, self.largest_tensors, strict=True)
        )

    def fits(self, budget: Budget) -> bool:
        return self.ram <= budget.ram and self.fits_devices(budget)
