"""The library's keywords, generated from the settings by `python -m tools.generate`."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class QuestionKeywords(TypedDict, total=False):
    """What may differ from one question to the next. `None` is the same as leaving a keyword out."""

    detail: Literal["low", "auto", "high"] | None
    image_max_tokens: int | None
    image_min_tokens: int | None
    resize: tuple[int, int] | str | None
    fit: Literal["auto", "zoom", "shrink", "tile", "error"] | None
    time: float | str | None
    crop: tuple[int, int, int, int] | str | None
    trim: bool | None
    rotate: Literal[0, 90, 180, 270, "auto"] | None
    frames: int | None
    together: bool | None
    text_layer: Literal["auto", "off"] | None
    password: str | None
    system_prompt: str | None
    max_tokens: int | None
    reasoning: bool | Literal["on", "off"] | None
    reasoning_budget: int | None
    special: bool | None
    temp: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    chat_template_kwargs: dict[str, Any] | str | None
    choices: str | Sequence[str] | None
    fields: str | Sequence[str] | None
    schema: dict[str, Any] | type | str | PathLike[str] | None
    grammar: str | None
    grammar_file: str | PathLike[str] | None
    logprobs: bool | None
    top_logprobs: int | None
    markers: bool | None


class SessionKeywords(QuestionKeywords, total=False):
    """Also what is fixed for as long as an engine lives."""

    read_model: str | PathLike[str] | None
    mmproj: str | PathLike[str] | None
    lora: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    offline: bool | None
    ram: str | int | None
    vram: str | int | None
    backend: Literal["cpu", "cuda", "metal", "vulkan", "rocm", "musa", "sycl"] | None
    max_buffer: str | int | None
    rpc: str | None
    ctx_size: int | None
    threads: int | None
    kernels: Literal["auto", "engine"] | None
    n_gpu_layers: int | Literal["all", "auto"] | None
    flash_attn: bool | Literal["on", "off", "auto"] | None
    cache_type_k: Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"] | None
    cache_type_v: Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"] | None
    cpu_moe: bool | None
    n_cpu_moe: int | None
    no_mmproj_offload: bool | None
    batch_size: int | None
    ubatch_size: int | None
    parallel: int | None
    chat_template: str | None
    timeout: float | None
    keep_alive: float | str | None
    no_cache: bool | None
    cache_size: str | int | None
    verbose: bool | None


class AskKeywords(SessionKeywords, total=False):
    model: str | PathLike[str] | None
