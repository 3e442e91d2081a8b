"""The messages about one job: its prompt on the way in, and its answer on the way out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vlmcli.record import Timings, TokenLogprob


@dataclass(frozen=True)
class Text:
    """Only `trusted` text, which the template wrote, may spell control tokens."""

    text: str
    trusted: bool


@dataclass(frozen=True)
class Bitmap:
    """RGB pixels of the prompt's image number `image`."""

    image: int
    width: int
    height: int
    pixels: bytes = field(repr=False)


@dataclass(frozen=True)
class Count:
    parts: tuple[Text | None, ...]  # `None` stands for an image.


@dataclass(frozen=True)
class Sampling:
    temp: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    seed: int | None
    stop: tuple[str, ...]
    ignore_eos: bool
    schema: dict[str, Any] | None
    choices: tuple[str, ...] | None
    logprobs: bool
    top_logprobs: int


@dataclass
class Job:
    id: int
    parts: list[Text | Bitmap]
    sampling: Sampling
    cells: int  # The job ends when its prompt and answer fill these.
    max_tokens: int | None
    least_answer: int  # With less room than this after the prompt, the job is handed back.
    stream: bool
    conversation: bool  # Any part of an earlier prompt may be reused, not only whole images.
    store_prefix: bool
    answer_so_far: str = ""  # Already shown to the user before an engine died; the answer goes on from there.


@dataclass(frozen=True)
class Cancel:
    id: int


@dataclass(frozen=True)
class Counted:
    tokens: int


@dataclass(frozen=True)
class Delta:
    """`tokens` counts all that the job has written so far."""

    id: int
    tokens: int
    text: str
    logprobs: list[TokenLogprob]


@dataclass(frozen=True)
class Finished:
    """`text` and `logprobs` hold what no `Delta` has carried."""

    id: int
    text: str
    logprobs: list[TokenLogprob]
    probabilities: dict[str, float] | None
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    image_tokens: dict[int, int]
    timings: Timings
    peak_bytes: int


@dataclass(frozen=True)
class Failed:
    """`kind` is an error's kind, `cancelled`, or `longer` when the prompt has more `tokens` than were planned."""

    id: int
    kind: str
    message: str = ""
    tokens: int = 0
