"""The messages about one job: its prompt on the way in, and its answer on the way out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vlmcli.record import Timings, TokenLogprob


@dataclass(frozen=True)
class Text:
    """Only `trusted` text, which the template wrote, is parsed for control tokens."""

    text: str
    trusted: bool


@dataclass(frozen=True)
class Bitmap:
    """RGB pixels of the prompt's image number `image`."""

    image: int
    width: int
    height: int
    pixels: bytes = field(repr=False)
    frames: int = 1  # With 2, `pixels` holds two frames of a clip, which the encoder merges.
    number: int = 0  # How many images came before it, for a model that is told so.


@dataclass(frozen=True)
class Count:
    parts: tuple[Text | None, ...]  # `None` stands for an image.


@dataclass(frozen=True)
class Sampling:
    """The settings of the same names."""

    temp: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int | None
    stop: tuple[str, ...]
    ignore_eos: bool
    special: bool | None
    schema: dict[str, Any] | None
    grammar: str | None
    choices: tuple[str, ...] | None
    logprobs: bool
    top_logprobs: int


@dataclass(frozen=True)
class Thought:
    """The model's reasoning tags. `opened` means that the prompt ends with the opening tag."""

    opening: str
    closing: str
    opened: bool
    budget: int | None  # In tokens.


class Passage(NamedTuple):
    """A paragraph, a table or a picture on a page. Its box is in the units of DocTags."""

    text: str
    box: tuple[int, int, int, int]


@dataclass
class Job:
    id: int
    parts: list[Text | Bitmap]
    sampling: Sampling
    thought: Thought | None
    draft: tuple[Passage, ...] | None
    cells: int  # The job ends when its prompt and answer fill these.
    max_tokens: int | None
    least_answer: int  # With less room than this after the prompt, the job is handed back.
    stream: bool
    conversation: bool  # Any part of an earlier prompt may be reused, not only whole images.
    store_prefix: bool
    written: tuple[int, ...]  # Already shown to the user before an engine died; the answer goes on from there.


@dataclass(frozen=True)
class Cancel:
    id: int


@dataclass(frozen=True)
class Counted:
    tokens: int


@dataclass(frozen=True)
class Delta:
    """What is new since the last one."""

    id: int
    written: list[int]
    text: str
    reasoning: str
    logprobs: list[TokenLogprob]


@dataclass(frozen=True)
class Finished:
    """`text`, `reasoning` and `logprobs` hold what no `Delta` has carried."""

    id: int
    text: str
    reasoning: str
    logprobs: list[TokenLogprob]
    probabilities: dict[str, float] | None
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    drafted_tokens: int
    thought_was_cut: bool
    image_tokens: dict[int, int]
    timings: Timings
    peak_bytes: int
    encoded_bitmaps: int = 0  # The others came from the cache.


@dataclass(frozen=True)
class Failed:
    """`kind` is an error's kind, `cancelled`, or `longer` when the prompt has more `tokens` than were planned."""

    id: int
    kind: str
    message: str = ""
    tokens: int = 0
