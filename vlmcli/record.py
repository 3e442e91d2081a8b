"""The record: one answer, with what it took to get it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlmcli.errors import VlmError

RECORD_VERSION = 1

_ONLY_WHEN_SET = ("probabilities", "logprobs", "tiles", "reasoning", "confidence", "blocks", "estimated_seconds")
_ONLY_WHEN_SET_FOR_IMAGES = ("time_s", "box", "rotation")
_ONLY_WHEN_SET_FOR_EVIDENCE = ("source", "quote", "field")
_ONLY_AFTER_RUNNING = ("text", "finish_reason", "timings")


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """One image: its upright size, and the size at which the encoder saw it.

    With `box`, only that part was seen; with `rotation`, it was then turned clockwise. `time_s` is a frame's time.
    """

    source: str
    page: int | None = None
    sha256: str | None = None
    width: int | None = None
    height: int | None = None
    used_width: int | None = None
    used_height: int | None = None
    tokens: int = 0
    downscaled: bool = False
    limited_by: str | None = None
    time_s: float | None = None
    box: tuple[int, int, int, int] | None = None
    rotation: int | None = None


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    path: str | None = None
    mmproj: str | None = None
    backend: str = "cpu"
    gpu_layers: int = 0
    mmproj_backend: str = "cpu"
    kernels: str = "engine"


@dataclass(frozen=True, kw_only=True)
class MemoryRecord:
    """`parts` adds up to the RAM estimate, and `vram_parts` to the VRAM one; `phases` has each phase's RAM."""

    budget_ram_bytes: int = 0
    estimated_ram_bytes: int = 0
    peak_ram_bytes: int = 0
    budget_vram_bytes: int = 0
    estimated_vram_bytes: int = 0
    parts: dict[str, int] = field(default_factory=dict)
    vram_parts: dict[str, int] = field(default_factory=dict)
    phases: dict[str, int] = field(default_factory=dict)
    exact: bool = True


@dataclass(frozen=True, kw_only=True)
class Usage:
    """`cached_tokens` are the prompt tokens that did not have to be computed.

    Of the `completion_tokens`, `reasoning_tokens` were reasoning, and `drafted_tokens` were accepted from a draft.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    context: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    drafted_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Seconds in the engine. Work shared with other sequences is divided among them."""

    load_s: float = 0.0
    encode_s: float = 0.0
    prefill_s: float = 0.0
    decode_s: float = 0.0


@dataclass(frozen=True, kw_only=True)
class TokenLogprob:
    """`top` holds the likeliest tokens at this place, when `top_logprobs` asks for them."""

    token: str
    logprob: float
    top: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Tile:
    """The answer for one piece. `box` is left, top, right and bottom in the upright original's pixels."""

    box: tuple[int, int, int, int]
    text: str | None = None


@dataclass(frozen=True, kw_only=True)
class Block:
    """A part of a page, such as a heading or a table. `box` is as in `Tile`, if the model gives one."""

    kind: str
    text: str
    box: tuple[int, int, int, int] | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A place that an answer came from. `box` is as in `Tile`, and `quote` has its words if they are known.

    `source` names the file, as in the record's `images`. With `--fields`, `field` is the one that it stands for.
    """

    source: str | None = None
    page: int | None = None
    box: tuple[int, int, int, int] | None = None
    quote: str | None = None
    field: str | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    kind: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """An answer, a failure (`error` is set) or a plan (neither `text` nor `error` is set)."""

    version: int = RECORD_VERSION
    prompt: str | None = None
    text: str | None = None
    finish_reason: str | None = None
    images: list[ImageRecord] = field(default_factory=list)
    model: ModelRecord = ModelRecord()
    memory: MemoryRecord = field(default_factory=MemoryRecord)
    usage: Usage = Usage()
    timings: Timings = Timings()
    notices: list[str] = field(default_factory=list)
    attempts: int = 1
    error: Failure | None = None
    data: Any = None
    probabilities: dict[str, float] | None = None
    logprobs: list[TokenLogprob] | None = None
    tiles: list[Tile] | None = None
    reasoning: str | None = None
    confidence: dict[str, float] | None = None
    blocks: list[Block] | None = None
    evidence: list[Evidence] = field(default_factory=list)
    estimated_seconds: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The record as `--json` prints it."""
        fields = asdict(replace(self, notices=list(map(str, self.notices))))
        _drop_unset(fields, _ONLY_WHEN_SET)
        for image in fields["images"]:
            _drop_unset(image, _ONLY_WHEN_SET_FOR_IMAGES)
        for place in fields["evidence"]:
            _drop_unset(place, _ONLY_WHEN_SET_FOR_EVIDENCE)
        if self.data is None and (self.text or "").strip() != "null":  # A schema may allow null itself.
            del fields["data"]
        for entry in fields.get("logprobs", ()):
            if top := entry.pop("top"):
                entry["top"] = [{"token": other["token"], "logprob": other["logprob"]} for other in top]
        for part in (*fields["images"], *fields.get("tiles", ()), *fields.get("blocks", ()), *fields["evidence"]):
            if part.get("box"):
                part["box"] = list(part["box"])
        if self.text is None and self.error is None:
            for name in _ONLY_AFTER_RUNNING:
                del fields[name]
            del fields["memory"]["peak_ram_bytes"]
        return fields

    def to_json(self) -> str:
        """One line of ASCII, so that it is valid in any locale and holds any file name."""
        return json.dumps(self.to_dict())


def _drop_unset(fields: dict[str, Any], names: Sequence[str]) -> None:
    for name in names:
        if fields[name] is None:
            del fields[name]


def failure_record(error: VlmError, images: Sequence[ImageRecord | str] = (), prompt: str | None = None) -> Record:
    """A failure that came after planning keeps its plan and its attempts. An image may be given by its name alone."""
    named = [ImageRecord(source=image) if isinstance(image, str) else image for image in images]
    base = error.record or Record(prompt=prompt, images=named)
    return replace(base, error=Failure(kind=error.kind, message=str(error)))
