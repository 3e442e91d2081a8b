"""From tokens to text that is safe to show at once: whole characters, no stop text, no outer white space."""

from __future__ import annotations

import codecs
from collections.abc import Sequence

# A loop has at least this many turns and tokens in all. The rows of a table repeat less, and paragraphs hardly ever.
_LOOPS = ((6, 192), (3, 384))
_LONGEST_TURN = 256


class Transcript:
    def __init__(self, stop: Sequence[str], started: bool = False) -> None:
        self.stopped = False
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stop, self._started = stop, started
        self._held = self._ready = ""

    def add(self, piece: bytes) -> str:
        """Returns the characters that this token completed."""
        characters = self._decoder.decode(piece)
        text = self._held + characters
        ends = [index for stop in self._stop if (index := text.find(stop)) >= 0]
        if ends:
            self.stopped, text = True, text[: min(ends)]
        undecided = 0 if ends else max((_overlap(text, stop) for stop in self._stop), default=0)
        shown = text[: len(text) - undecided].rstrip()
        self._held = text[len(shown) :]
        self._show(shown)
        return characters

    def close(self) -> None:
        """A character that was cut in half is dropped."""
        self._show(self._held.rstrip())
        self._held = ""

    def take(self) -> str:
        ready, self._ready = self._ready, ""
        return ready

    def _show(self, text: str) -> None:
        text = text if self._started else text.lstrip()
        self._started = self._started or bool(text)
        self._ready += text


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` that may turn out to be the start of `stop`."""
    return next((size for size in range(min(len(text), len(stop) - 1), 0, -1) if text.endswith(stop[:size])), 0)


def ends_in_loop(tokens: list[int]) -> bool:
    for turn in range(1, min(_LONGEST_TURN, len(tokens)) + 1):
        span = min(max(turn * turns, least) for turns, least in _LOOPS)
        if span <= len(tokens) and tokens[-1] == tokens[-1 - turn] and tokens[turn - span :] == tokens[-span:-turn]:
            return True
    return False
