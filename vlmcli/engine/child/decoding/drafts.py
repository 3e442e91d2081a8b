"""Guess how an answer goes on, so that one pass of the model can verify many tokens.

A guess comes from a text that the answer is expected to follow, or from the answer itself. It is only ever compared
with what the model picks, so a wrong one only costs time. A batch rounds differently from a single row, though, which
can turn a near tie.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import accumulate

_WORTH_A_ROW = 0.3  # A further row of a batch costs about this much of a pass of its own.
_EXACT_RUNS, _SHAPE_RUNS = (8, 3, 1), (12, 5, 2)  # Lengths of the runs of tokens that are looked up in the answer.
_MAX_RUNS = 20_000
_ANCHORS = (48, 20, 10, 5, 2)  # Lengths of the runs of bytes that are looked up in the text.
_TAIL_BYTES = 400
_MAX_TEXT_BYTES = 1 << 17
_GAP = re.compile(rb"((?:\s|[|*#]|<[^<>\s][^<>]{0,40}>)+)")  # White space and markup, in which text and answer differ.
_DIGITS, _LETTERS = re.compile(rb"\d+"), re.compile(rb"[A-Za-z\x80-\xff]+")

Guess = list[tuple[int, Hashable]]  # Each token with the kind of evidence for it.


class Drafter:
    """Learns from the answer so far how often each kind of guess is right, and stops making those that do not pay."""

    def __init__(self, text: str, tokenize: Callable[[bytes], list[int]], piece: Callable[[int], bytes]) -> None:
        self._tokenize, self._piece = tokenize, piece
        self._text = _Text(text.encode(errors="replace")[:_MAX_TEXT_BYTES])
        self._tokens: list[int] = []
        self._tail = b""
        self._shapes: list[bytes] = []
        self._followers: dict[int, tuple[int, int]] = {}  # For a run's hash: the usual one, and its lead over others.
        self._record: dict[Hashable, tuple[float, float]] = {}  # Hits and tries.
        self._guesses: list[Guess] = []

    def add(self, token: int) -> None:
        for (guessed, kind), *_ in self._guesses:
            hits, tries = self._record.get(kind, (0.0, 0.0))
            self._record[kind] = 0.97 * hits + (guessed == token), 0.97 * tries + 1
        self._guesses = [guess[1:] for guess in self._guesses if guess[0][0] == token and guess[1:]]
        if len(self._followers) > _MAX_RUNS:
            self._followers.clear()
        for run in set(_runs(self._tokens, self._shapes)):
            follower, lead = self._followers.get(run, (token, 0))
            lead += 1 if follower == token else -1
            self._followers[run] = (follower, min(lead, 4)) if lead > 0 else (token, 0)
        self._shapes.append(_shape(self._piece(token)))
        self._tokens.append(token)
        self._tail = (self._tail + self._piece(token))[-_TAIL_BYTES:]
        self._text.follow(self._tail)

    def propose(self, most: int) -> list[int]:
        self._guesses = [guess for guess in (self._from_text(most), self._from_answer(most)) if guess]
        best: list[int] = []
        most_gain = 0.0
        for guess in self._guesses:
            odds = accumulate((self._chance(kind) for _, kind in guess), float.__mul__)
            gains = [chance - _WORTH_A_ROW for chance in odds if chance > _WORTH_A_ROW]
            if sum(gains) > most_gain:
                best, most_gain = [token for token, _ in guess[: len(gains)]], sum(gains)
        return best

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

    def _from_text(self, most: int) -> Guess:
        stretches = self._text.continuation(most)
        if not stretches:
            return []
        # With the last token in front, since a word is cut differently at the start of a text.
        last, ahead = self._piece(self._tokens[-1]), b"".join(text for text, _ in stretches)
        tokens = self._tokenize(last + ahead)
        tokens = tokens[1:] if tokens[:1] == self._tokens[-1:] else self._tokenize(ahead)
        ends = list(accumulate(len(text) for text, _ in stretches))
        starts = accumulate((len(self._piece(token)) for token in tokens), initial=0)
        kinds = (stretches[min(bisect_right(ends, start), len(ends) - 1)][1] for start in starts)
        guess = list(zip(tokens[:most], kinds, strict=False))
        return [(token, kind if index else (kind, self._text.anchor)) for index, (token, kind) in enumerate(guess)]


def _runs(tokens: list[int], shapes: list[bytes]) -> list[int]:
    exact = [hash((size, *tokens[-size:])) for size in _EXACT_RUNS]
    return exact + [hash((size, *shapes[-size:])) for size in _SHAPE_RUNS]


def _shape(piece: bytes) -> bytes:
    """Markup and punctuation, which repeat from row to row where the words and numbers do not."""
    return _DIGITS.sub(b"0", piece if piece.startswith(b"<") else _LETTERS.sub(b"a", piece))


class _Text:
    """The expected text as words without gaps. Which gap the answer puts between two words is learnt as it goes."""

    def __init__(self, text: bytes) -> None:
        parts = _GAP.split(b" " + text)
        self._words, self._own_gaps = parts[2::2], parts[1::2]
        self._starts = list(accumulate(map(len, self._words), initial=0))
        self._letters = b"".join(self._words)
        self._gaps: defaultdict[Hashable, Counter[bytes]] = defaultdict(Counter)
        self._gap_shapes: set[bytes] = set()
        self._position = 0
        self._pending = b""  # The gap that the answer ends in.
        self.anchor = 0  # How many bytes before the position agree with the answer.

    def follow(self, tail: bytes) -> None:
        """Find the end of the answer in the text: at the next such place, or else at the first."""
        parts = _GAP.split(tail)
        pending = parts[-2] if len(parts) > 1 and not parts[-1] else b""
        before = self._position
        if not pending or not self._pending:
            self._locate(b"".join(parts[::2]))
        start = self._position - len(parts[-1])
        if len(parts) > 1 and parts[-1] and self.anchor:
            self._gap_shapes.add(_DIGITS.sub(b"", parts[-2]))
            if start == before:  # A word has just begun, and where it was expected.
                self._learn(parts[-2], start)
        self._pending = pending

    def _locate(self, written: bytes) -> None:
        for size in _ANCHORS:
            end = written[-size:]
            found = self._letters.find(end, max(0, self._position - len(end)))
            if size < 10 and found > self._position + 200:
                found = -1
            found = found if found >= 0 or size < 5 else self._letters.find(end)
            if found >= 0 and end:
                self._position, self.anchor = found + len(end), size
                return
        self.anchor = 0

    def _learn(self, gap: bytes, position: int) -> None:
        index = bisect_right(self._starts, position) - 1
        if 0 < index < len(self._words) and self._starts[index] == position:
            counts = self._gaps[self._kind(index)]
            for other in counts:
                counts[other] //= 2
            counts[gap] += 64

    def _kind(self, index: int) -> Hashable:
        """Of the gap before a word."""
        before, after = self._words[index - 1][-1:], self._words[index][:2]
        return b"\n" in self._own_gaps[index], before.isalpha(), before == b".", _DIGITS.search(after) is None

    def _gap_before(self, index: int) -> bytes:
        counts = self._gaps.get(self._kind(index))
        return max(counts, key=counts.__getitem__) if counts else b" "

    def continuation(self, words: int) -> list[tuple[bytes, Hashable]]:
        """The next stretches of text, each with its kind."""
        index = bisect_right(self._starts, self._position) - 1
        if not self.anchor or index >= len(self._words):
            return []
        stretches: list[tuple[bytes, Hashable]] = []
        rest, gap = self._words[index][self._position - self._starts[index] :], self._gap_before(index)
        if self._position == self._starts[index] and gap.startswith(self._pending) and gap != self._pending:
            stretches.append((gap[len(self._pending) :], self._kind(index)))
        elif self._pending and _DIGITS.sub(b"", self._pending) not in self._gap_shapes:
            return []
        stretches.append((rest, "word"))
        for later in range(index + 1, min(index + words, len(self._words))):
            stretches += [(self._gap_before(later), self._kind(later)), (self._words[later], "word")]
        return stretches
