"""The kinds of value that a setting takes. A flag, a variable, a config key and a keyword are all checked here."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vlmcli.errors import InputError
from vlmcli.system.textfiles import parse_json, read_text
from vlmcli.system.units import parse_amount, parse_dimensions, parse_duration

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Kind:
    """`convert` raises `ValueError` with what it expects. `annotation` is the type of the library's keyword."""

    convert: Callable[[object], Any]
    annotation: str
    words: tuple[str, ...] = ()  # For a shell's completion.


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


def number(kind: type[int] | type[float], low: float, high: float = _INT32_MAX) -> Kind:
    def convert(value: object) -> float:
        try:
            found: float = kind(str(value))
        except ValueError:
            found = math.nan
        if not low <= found <= high:
            limits = f"of at least {low}" if high == _INT32_MAX and not found > high else f"from {low} to {high}"
            raise ValueError(f"a {'whole ' if kind is int else ''}number {limits}")
        return found

    return Kind(convert, kind.__name__)


def one_of(*words: str) -> Kind:
    def convert(value: object) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise ValueError(f"{', '.join(words[:-1])} or {words[-1]}")
        return word

    return Kind(convert, f"Literal{list(words)}", words)


def on_off(*others: str) -> Kind:
    words = one_of("on", "off", *others)

    def convert(value: object) -> object:
        try:
            return "on" if _switch(value) else "off"
        except ValueError:
            return words.convert(value)

    return Kind(convert, f"bool | {words.annotation}", words.words)


def _gpu_layers(value: object) -> int:
    return -1 if str(value).lower() in ("all", "auto") else int(number(int, -2).convert(value))


def _size(value: object) -> int:
    amount = parse_amount(value)
    if amount.percent is not None:
        raise ValueError("a size such as 900M or 2G")
    return amount.size


def _choices(value: object) -> tuple[str, ...]:
    from vlmcli.settings.schemas import load_choices

    return load_choices(value)


def _schema(value: object) -> dict[str, Any]:
    from vlmcli.settings.schemas import load_schema

    return load_schema(value)


def _paths(value: object) -> tuple[str, ...]:
    """A comma separates files, as in llama.cpp, unless a file has the whole name."""
    names = _texts([value] if isinstance(value, os.PathLike) else value)
    return tuple(part for name in names for part in ([name] if os.path.exists(name) else name.split(",")) if part)


def _grammar_file(value: object) -> str:
    return read_text(_text(value), "grammar file")


def _fields(value: object) -> object:
    from vlmcli.settings.fields import parse_fields

    return parse_fields(value)


def _box(value: object) -> tuple[int, ...]:
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    edges = re.split(r"\s*[,;]\s*|\s+", text.strip(" ()[]"))
    if len(edges) == 4 and all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", edge) for edge in edges):
        left, top, right, bottom = (round(float(edge)) for edge in edges)
        if left < right and top < bottom:
            return left, top, right, bottom
    raise ValueError("LEFT,TOP,RIGHT,BOTTOM in pixels from the top left corner, such as 0,0,800,600")


def _rotation(value: object) -> int | str | None:
    word = str(value).strip().lower()
    if word not in ("0", "90", "180", "270", "-90", "auto"):
        raise ValueError("90, 180, 270 or auto")
    return word if word == "auto" else int(word) % 360 or None


def _object(value: object) -> dict[str, Any]:
    try:
        found = parse_json(value, "it") if isinstance(value, str) else value
    except InputError:
        found = None
    if not isinstance(found, Mapping):
        raise ValueError("a JSON object")
    return dict(found)


_PATH = "str | PathLike[str]"
_TEXTS = "str | Sequence[str]"

TEXT = Kind(_text, "str")
TEXTS = Kind(_texts, _TEXTS)
PATH = Kind(_text, _PATH)
PATHS = Kind(_paths, f"{_PATH} | Sequence[{_PATH}]")
SWITCH = Kind(_switch, "bool")
AMOUNT = Kind(parse_amount, "str | int")
DURATION = Kind(parse_duration, "float | str")
SIZE = Kind(_size, "str | int")
DIMENSIONS = Kind(parse_dimensions, "tuple[int, int] | str")
GPU_LAYERS = Kind(_gpu_layers, 'int | Literal["all", "auto"]')
CACHE_TYPE = one_of("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
CHOICES = Kind(_choices, _TEXTS)
SCHEMA = Kind(_schema, f"dict[str, Any] | type | {_PATH}")
GRAMMAR_FILE = Kind(_grammar_file, _PATH)
FIELDS = Kind(_fields, _TEXTS)
BOX = Kind(_box, "tuple[int, int, int, int] | str")
ROTATION = Kind(_rotation, 'Literal[0, 90, 180, 270, "auto"]', ("90", "180", "270", "auto"))
OBJECT = Kind(_object, "dict[str, Any] | str")
