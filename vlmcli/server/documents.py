"""JSON as it comes from a client, and as it goes back."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from vlmcli.record import TokenLogprob
from vlmcli.server.failures import invalid

JsonObject = dict[str, Any]
Value = TypeVar("Value")

_KINDS = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}


def typed(value: object, kind: type[Value], name: str) -> Value:
    if not isinstance(value, kind):
        raise invalid(name, f"must be {_KINDS[kind]}")
    return value


def one_of(value: object, table: Mapping[str, Value], name: str) -> Value:
    if not isinstance(value, str) or value not in table:
        raise invalid(name, f"must be one of {', '.join(table)}")
    return table[value]


def present(value: object, name: str) -> JsonObject:
    """An object without its nulls, which clients send for what they leave to the server."""
    return {key: one for key, one in typed(value, dict, name).items() if one is not None}


def unread(given: JsonObject, known: Collection[str], prefix: str = "") -> list[str]:
    """The other keys that have a value. False and 0 count, since they may turn off a default."""
    return [f"{prefix}{key:.40}" for key, value in given.items() if key not in known and value not in ("", [], {})]


def encode(document: object, no_bytes: tuple[()] | None = None) -> bytes:
    """ASCII, which also holds a lone surrogate that a client has sent. Log probabilities are spelled one by one.

    `no_bytes` stands for a token that completes no character.
    """

    def token(one: TokenLogprob) -> JsonObject:
        return {"token": one.token, "logprob": one.logprob, "bytes": list(one.token.encode()) or no_bytes}

    def logprob(entry: TokenLogprob) -> JsonObject:
        return token(entry) | {"top_logprobs": [token(other) for other in entry.top]}

    return json.dumps(document, separators=(",", ":"), default=logprob).encode()
