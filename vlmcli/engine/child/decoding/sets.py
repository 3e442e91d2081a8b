"""`uniqueItems`, which no grammar can express: follow the JSON as it is written, and refuse what would repeat."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_COUNTABLE_RANGE = 1000


@dataclass(frozen=True)
class _Open:
    """An object or array that has begun. Its current member starts at `start` in the text."""

    schemas: tuple[dict[str, Any], ...]
    is_array: bool
    start: int
    is_set: bool = False
    least: int = 0
    values: frozenset[bytes] | None = None  # Every possible item, if there are few enough to list.
    items: frozenset[bytes] = frozenset()


@dataclass(frozen=True)
class _State:
    text: bytes = b""
    stack: tuple[_Open, ...] = ()
    in_string: bool = False
    escaped: bool = False


class SetWatch:
    """If the possible items can be listed, repeats are masked.

    Otherwise a repeat ends its array, and is dropped later.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self._root, self._state = schema, _State()

    @property
    def in_free_text(self) -> bool:
        return self._state.in_string and not any(one.values for one in self._state.stack[-1:])

    def allows(self, piece: bytes) -> bool:
        return self._after(piece)[1]

    def accept(self, piece: bytes) -> None:
        self._state = self._after(piece)[0]

    def _after(self, piece: bytes) -> tuple[_State, bool]:
        state, fine = self._state, True
        text, stack, in_string, escaped = state.text + piece, list(state.stack), state.in_string, state.escaped
        for at, byte in enumerate(piece, len(state.text)):
            if in_string:
                in_string, escaped = escaped or byte != _QUOTE, not escaped and byte == _BACKSLASH
            elif byte == _QUOTE:
                in_string = True
            elif byte in b"[{":
                stack.append(self._opened(stack[-1] if stack else None, text, at))
            elif stack and byte in b",]}":
                top = stack.pop()
                item = text[top.start : at].strip()
                if top.is_set and item:
                    fine = fine and _may_end(top, item, goes_on=byte == _COMMA)
                    top = replace(top, items=top.items | {item})
                stack += [replace(top, start=at + 1)] * (byte == _COMMA)
        if stack and stack[-1].is_set:
            top, item = stack[-1], text[stack[-1].start :].strip()
            if top.values and item:
                fine = fine and any(value.startswith(item) for value in top.values - top.items)
            elif not in_string and item.endswith((b'"', b"]", b"}")):
                fine = fine and _may_end(top, item, goes_on=False)
        return _State(text, tuple(stack), in_string, escaped), fine

    def _opened(self, parent: _Open | None, text: bytes, at: int) -> _Open:
        if parent is None:
            found: list[Any] = [self._root]
        elif parent.is_array:
            found = [one.get("items") for one in parent.schemas]
        else:
            key = json.loads(text[parent.start : at].rpartition(b":")[0])
            found = [one.get("properties", {}).get(key, one.get("additionalProperties")) for one in parent.schemas]
        schemas = tuple(self._branches(found))
        is_array = text[at : at + 1] == b"["
        sets = [one for one in schemas if one.get("uniqueItems")] if is_array else []
        least = max((one.get("minItems", 0) for one in sets), default=0)
        return _Open(schemas, is_array, at + 1, bool(sets), least, self._values([one.get("items") for one in sets]))

    def _branches(self, schemas: list[Any]) -> Iterator[dict[str, Any]]:
        seen = set()
        while schemas:
            one = schemas.pop()
            if isinstance(one, dict) and id(one) not in seen:
                seen.add(id(one))
                yield one
                schemas += [*one.get("allOf", ()), *one.get("anyOf", ()), *one.get("oneOf", ()), self._target(one)]

    def _target(self, schema: dict[str, Any]) -> object:
        with suppress(LookupError, TypeError):
            target = self._root
            for step in schema["$ref"].split("/")[1:]:
                target = target[step]
            return target
        return None

    def _values(self, items: list[Any]) -> frozenset[bytes] | None:
        values: list[object] = []
        for one in self._branches(items):
            low, high = one.get("minimum", -_COUNTABLE_RANGE), one.get("maximum", _COUNTABLE_RANGE)
            bounded = one.keys() >= {"minimum", "maximum"} and high - low < _COUNTABLE_RANGE
            if "enum" in one or "const" in one:
                values += one.get("enum", [one.get("const")])
            elif one.get("type") == "integer" and bounded:
                values += range(int(low), int(high) + 1)
            elif one.get("type") == "boolean":
                values += [True, False]
            elif not one.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
                return None
        scalars = all(not isinstance(value, dict | list | float) for value in values)
        spelled = (json.dumps(value, ensure_ascii=False).encode(errors="replace") for value in values)
        return frozenset(spelled) if values and scalars else None


def _may_end(array: _Open, item: bytes, goes_on: bool) -> bool:
    if item in array.items:
        return not goes_on and not array.values and len(array.items) >= array.least
    return not (goes_on and array.values and array.values <= array.items | {item})
