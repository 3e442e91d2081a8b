"""Every setting, with its default and what makes a value valid.

One name serves as the long flag, the `VLMCLI_*` variable, the config key and the library's keyword.
"""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from vlmcli.errors import InputError, UsageError
from vlmcli.textfiles import parse_json, read_text
from vlmcli.units import GIB, Amount, parse_amount, parse_dimensions

DEFAULT_MAX_TOKENS = 1024
MAX_PARALLEL = 64
_INT32_MAX = 2**31 - 1

# llama.cpp's other spellings, and the words that people reach for.
_ALIASES = {
    "temperature": "temp",
    "n_predict": "max_tokens",
    "predict": "max_tokens",
    "system": "system_prompt",
    "context": "ctx_size",
    "gpu_layers": "n_gpu_layers",
    "json_schema": "schema",
}


def _text(value: object) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise ValueError("text")
    return os.fsdecode(value)


def _texts(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, Iterable):
        raise ValueError("text, or a list of texts")
    return tuple(text for text in map(_text, items) if text)


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "yes", "no", "on", "off", "1", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _number(kind: Callable[[str], float], low: float, high: float = _INT32_MAX) -> Callable[[object], float]:
    def convert(value: object) -> float:
        try:
            number = kind(str(value))
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            limits = f"of at least {low}" if high == _INT32_MAX and not number > high else f"from {low} to {high}"
            raise ValueError(f"a {'whole ' if kind is int else ''}number {limits}")
        return number

    return convert


def _one_of(*words: str) -> Callable[[object], str]:
    def convert(value: object) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise ValueError(f"{', '.join(words[:-1])} or {words[-1]}")
        return word

    return convert


def _flash_attn(value: object) -> str:
    try:
        return "on" if _switch(value) else "off"
    except ValueError:
        return _one_of("on", "off", "auto")(value)


def _gpu_layers(value: object) -> float:
    return -1 if str(value).lower() in ("all", "auto") else _number(int, -2)(value)


def _size(value: object) -> int:
    amount = parse_amount(value)
    if amount.percent is not None:
        raise ValueError("a size such as 900M or 2G")
    return amount.size


def _choices(value: object) -> tuple[str, ...]:
    choices = _texts([choice.strip() for choice in _texts(value.split(",") if isinstance(value, str) else value)])
    if len(choices) < 2 or len(set(choices)) < len(choices):
        raise ValueError("two or more different choices, such as yes,no")
    return choices


def _schema(value: object) -> dict[str, Any]:
    import jsonschema

    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = parse_json(value, "the schema")
        except InputError as error:
            raise UsageError(str(error)) from None
    elif isinstance(value, (str, os.PathLike)):
        value = parse_json(read_text(value, "schema"), os.fsdecode(value))
    if not isinstance(value, dict):
        raise ValueError("a JSON Schema object, or a file that holds one")
    try:
        jsonschema.validators.validator_for(value).check_schema(value)
    except (jsonschema.SchemaError, TypeError, AttributeError) as error:
        place, reason = getattr(error, "json_path", "$"), getattr(error, "message", error)
        raise UsageError(f"The schema is not a valid JSON Schema at {place}: {reason}.") from None
    return value


def _setting(convert: Callable[[object], object], default: Any = None) -> Any:
    return field(default=default, metadata={"convert": convert})


@dataclass(frozen=True)
class Settings:
    """`None` means that vlmcli works the value out."""

    # The model and the machine: fixed for as long as an engine lives.
    model: str | None = _setting(_text)
    mmproj: str | None = _setting(_text)
    offline: bool = _setting(_switch, False)
    ram: Amount | None = _setting(parse_amount)
    vram: Amount | None = _setting(parse_amount)
    backend: str | None = _setting(_one_of("cpu", "cuda", "metal", "vulkan"))
    max_buffer: int | None = _setting(_size)
    rpc: str | None = _setting(_text)
    ctx_size: int | None = _setting(_number(int, 0))
    threads: int | None = _setting(_number(int, -1, 512))
    n_gpu_layers: int | None = _setting(_gpu_layers)
    flash_attn: str = _setting(_flash_attn, "auto")
    no_mmproj_offload: bool = _setting(_switch, False)
    batch_size: int | None = _setting(_number(int, 1))
    ubatch_size: int | None = _setting(_number(int, 1))
    parallel: int | None = _setting(_number(int, 1, MAX_PARALLEL))
    chat_template: str | None = _setting(_text)
    no_cache: bool = _setting(_switch, False)
    cache_size: int = _setting(_size, 2 * GIB)
    timeout: float | None = _setting(_number(float, 0.001))
    verbose: bool = _setting(_switch, False)

    # The question: these may differ from one request to the next.
    system_prompt: str | None = _setting(_text)
    markers: bool = _setting(_switch, False)
    detail: str = _setting(_one_of("low", "auto", "high"), "auto")
    image_max_tokens: int | None = _setting(_number(int, 1, 65536))
    image_min_tokens: int | None = _setting(_number(int, 1, 65536))
    resize: tuple[int, int] | None = _setting(parse_dimensions)
    fit: str = _setting(_one_of("shrink", "tile", "error"), "shrink")
    max_tokens: int | None = _setting(_number(int, -2))
    temp: float = _setting(_number(float, 0), 0.0)
    top_k: int = _setting(_number(int, -1), 40)
    top_p: float = _setting(_number(float, 0, 1), 0.95)
    min_p: float = _setting(_number(float, 0, 1), 0.05)
    repeat_penalty: float = _setting(_number(float, 0.01), 1.0)
    seed: int | None = _setting(_number(int, -(2**63), 2**64))
    stop: tuple[str, ...] = _setting(_texts, ())
    ignore_eos: bool = _setting(_switch, False)
    schema: dict[str, Any] | None = _setting(_schema)
    choices: tuple[str, ...] | None = _setting(_choices)
    logprobs: bool = _setting(_switch, False)
    top_logprobs: int = _setting(_number(int, 0, 20), 0)

    def updated(self, values: Mapping[str, object], spell: Callable[[str], str] = lambda name: name) -> Settings:
        """A copy with `values` checked and applied; `None` changes nothing. `spell` names a setting in an error."""
        changes: dict[str, Any] = {}
        for key, value in values.items():
            name = setting_name(key)
            if name not in _CONVERTERS:
                guess = difflib.get_close_matches(name, _CONVERTERS, n=1)
                hint = f"Did you mean {guess[0]}?" if guess else "`vlmcli run --help` lists the settings."
                raise UsageError(f"{spell(key)} is not a setting. {hint}")
            if value is None:
                continue
            try:
                changes[name] = _CONVERTERS[name](value)
            except ValueError as expected:
                raise UsageError(f"{spell(key)} must be {expected}, not {value!r}.") from None
        return replace(self, **changes)

    def checked(self) -> Settings:
        """These settings, unless two of them contradict each other."""
        structured = "--schema" if self.schema is not None else "--choices" if self.choices else None
        if self.schema is not None and self.choices:
            raise UsageError("--schema and --choices both shape the answer. Give one of them.")
        if structured and self.fit == "tile":
            raise UsageError(f"--fit tile gives an answer for each piece, but {structured} asks for one. Drop either.")
        if structured and (self.stop or self.ignore_eos):
            raise UsageError(f"{structured} decides where the answer ends. Drop --stop and --ignore-eos.")
        if self.resize and self.fit == "tile":
            raise UsageError("--fit tile reads the image at its own size, but --resize changes it. Drop either.")
        if self.image_min_tokens and self.image_max_tokens and self.image_min_tokens > self.image_max_tokens:
            raise UsageError(
                f"--image-min-tokens ({self.image_min_tokens}) is above --image-max-tokens ({self.image_max_tokens})."
            )
        return self


_CONVERTERS: dict[str, Callable[[object], object]] = {item.name: item.metadata["convert"] for item in fields(Settings)}
SETTING_NAMES = tuple(_CONVERTERS)
QUESTION_SETTINGS = SETTING_NAMES[SETTING_NAMES.index("system_prompt") :]


def setting_name(key: str) -> str:
    """The name behind any spelling of it: `Top-K`, `--top-k` or an alias."""
    name = key.strip().lstrip("-").lower().replace("-", "_").replace(" ", "_")
    return _ALIASES.get(name, name)
