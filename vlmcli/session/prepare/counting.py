"""A prompt's tokens, from the engine's vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vlmcli.engine.deaths import Cause
from vlmcli.engine.job_protocol import Count, Counted, Text
from vlmcli.session.startup.link import EngineDiedError, Link

_FIRST_CHARACTERS = 1 << 15
_REMEMBERED = 256


class TokenCounter:
    """The engine serves nobody while it counts, so the work is bounded by the context and not by the prompt."""

    def __init__(self, link: Link, context_tokens: int) -> None:
        self._link, self._context_tokens = link, context_tokens
        self._counts: dict[int, int] = {}  # A batch asks one question of every image.

    def __call__(self, parts: Sequence[Text | None]) -> int:
        key = hash(tuple(parts))
        tokens = self._counts.get(key)
        if tokens is None:
            if len(self._counts) >= _REMEMBERED:
                self._counts.clear()
            tokens = self._counts[key] = self._count(parts)
        return tokens

    def _count(self, parts: Sequence[Text | None]) -> int:
        """Exact, unless the prompt's beginning alone is far beyond the context."""
        total, size = sum(len(part.text) for part in parts if part), _FIRST_CHARACTERS
        while 2 * size < total:
            tokens = self._ask(_beginning(parts, size))
            if tokens > 2 * self._context_tokens:
                return tokens * total // size
            size *= 4
        return self._ask(parts)

    def _ask(self, parts: Sequence[Text | None]) -> int:
        while True:
            try:
                return self._link.ask(Count(tuple(parts)), Counted).tokens
            except EngineDiedError as error:
                if error.death.kind is not Cause.STOPPED:  # A stop for another job's sake is retried.
                    raise


def _beginning(parts: Sequence[Text | None], characters: int) -> list[Text | None]:
    kept: list[Text | None] = []
    for part in parts:
        if characters <= 0:
            break
        kept.append(part and replace(part, text=part.text[:characters]))
        characters -= len(part.text) if part else 0
    return kept
