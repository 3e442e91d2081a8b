"""The library's keywords, for type checkers and editors. `Settings` checks their values; a test keeps both in step."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class QuestionKeywords(TypedDict, total=False):
    """What may differ from one question to the next. `None` is the same as leaving a keyword out."""

    system_prompt: str | None
    markers: bool | None
    detail: Literal["low", "auto", "high"] | None
    image_max_tokens: int | None
    image_min_tokens: int | None
    resize: tuple[int, int] | str | None
    fit: Literal["shrink", "tile", "error"] | None
    max_tokens: int | None
    temp: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    schema: dict[str, Any] | str | PathLike[str] | None
    choices: str | Sequence[str] | None
    logprobs: bool | None
    top_logprobs: int | None


class SessionKeywords(QuestionKeywords, total=False):
    """Also what is fixed for as long as an engine lives."""

    mmproj: str | PathLike[str] | None
    offline: bool | None
    ram: str | int | None
    vram: str | int | None
    backend: Literal["cpu", "cuda", "metal", "vulkan"] | None
    max_buffer: str | int | None
    rpc: str | None
    ctx_size: int | None
    threads: int | None
    n_gpu_layers: int | Literal["all", "auto"] | None
    flash_attn: bool | Literal["on", "off", "auto"] | None
    no_mmproj_offload: bool | None
    batch_size: int | None
    ubatch_size: int | None
    parallel: int | None
    chat_template: str | None
    no_cache: bool | None
    cache_size: str | int | None
    timeout: float | None
    verbose: bool | None


class Keywords(SessionKeywords, total=False):
    model: str | PathLike[str] | None
