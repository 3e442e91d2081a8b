"""Guess how an answer goes on, so that one pass of the model can verify many tokens.

A guess comes from the answer so far, whose markup repeats. It is compared with what the model picks, so a wrong one
only costs time. A batch rounds differently from a single row, though, which can turn a near tie.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from itertools import accumulate

_WORTH_A_ROW = 0.3  # A further row of a batch costs about this much of a pass of its own.
_EXACT_RUNS, _SHAPE_RUNS = (8, 3, 1), (12, 5, 2)  # Lengths of the runs of tokens that are looked up in the answer.
_MAX_RUNS = 20_000
_DIGITS, _LETTERS = re.compile(rb"\d+"), re.compile(rb"[A-Za-z\x80-\xff]+")

Guess = list[tuple[int, Hashable]]  # Each token with the kind of evidence for it.


class Drafter:
    """Tracks how often each kind of guess is right in this answer, and stops making the unprofitable ones."""

    def __init__(self, piece: Callable[[int], bytes]) -> None:
        self._piece = piece
        self._tokens: list[int] = []
        self._shapes: list[bytes] = []
        self._followers: dict[int, tuple[int, int]] = {}  # By n-gram hash: the usual next token, and its lead.
        self._record: dict[Hashable, tuple[float, float]] = {}  # Hits and tries.
        self._guess: Guess = []

    def add(self, token: int) -> None:
        if self._guess:
            guessed, kind = self._guess[0]
            hits, tries = self._record.get(kind, (0.0, 0.0))
            self._record[kind] = 0.97 * hits + (guessed == token), 0.97 * tries + 1
            self._guess = self._guess[1:] if guessed == token else []
        if len(self._followers) > _MAX_RUNS:
            self._followers.clear()
        for run in set(_runs(self._tokens, self._shapes)):
            follower, lead = self._followers.get(run, (token, 0))
            lead += 1 if follower == token else -1
            self._followers[run] = (follower, min(lead, 4)) if lead > 0 else (token, 0)
        self._shapes.append(_shape(self._piece(token)))
        self._tokens.append(token)

    def propose(self, most: int) -> list[int]:
        self._guess = self._from_answer(most)
        odds = accumulate((self._chance(kind) for _, kind in self._guess), float.__mul__)
        return [token for (token, _), chance in zip(self._guess, odds, strict=True) if chance > _WORTH_A_ROW]

    def _chance(self, kind: Hashable) -> float:
        hits, tries = self._record.get(kind, (0.0, 0.0))
        return (hits + 0.5) / (tries + 1)

    def _from_answer(self, most: int) -> Guess:
        tokens, shapes, guess = self._tokens[-_EXACT_RUNS[0] :], self._shapes[-_SHAPE_RUNS[0] :], Guess()
        odds = 1.0
        while len(guess) < most and odds > _WORTH_A_ROW:
            known = [(order, self._followers.get(run)) for order, run in enumerate(_runs(tokens, shapes))]
            options = [(found[0], (order, found[1])) for order, found in known if found]
            if not options:
                break
            token, kind = max(options, key=lambda option: self._chance(option[1]))
            odds *= self._chance(kind)
            guess.append((token, kind))
            tokens.append(token)
            shapes.append(_shape(self._piece(token)))
        return guess


def _runs(tokens: list[int], shapes: list[bytes]) -> list[int]:
    exact = [hash((size, *tokens[-size:])) for size in _EXACT_RUNS]
    return exact + [hash((size, *shapes[-size:])) for size in _SHAPE_RUNS]


def _shape(piece: bytes) -> bytes:
    """Markup and punctuation, which repeat from row to row where the words and numbers do not."""
    return _DIGITS.sub(b"0", piece if piece.startswith(b"<") else _LETTERS.sub(b"a", piece))
