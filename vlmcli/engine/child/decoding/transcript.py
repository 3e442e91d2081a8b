"""From tokens to text that is safe to show at once: whole characters, no stop text, no outer white space."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence

# A loop has at least this many repeats, and tokens in all. Real paragraphs hardly ever repeat so often.
_LOOPS = ((6, 192), (3, 384))
_LONGEST_TURN = 256
_LOOP_CHECK_EVERY = 16
_ENDING_TOKENS = 20
_EQUAL_ROWS = 300  # An empty form or a ledger of zeros looks like a loop, so tables may repeat this often.
_ROW = re.compile(rb"<nl>|</tr>|\|[^\n]*\||\t|&.*\\\\|^(?:[^\s,;]*[,;]){2}|^\W*\d+(?:[^\w\n]+\d+)+\W*$", re.MULTILINE)


class Transcript:
    def __init__(self, stop: Sequence[str]) -> None:
        self.stopped = self.started = False
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stop = stop
        self._held = self._ready = ""
        self._pieces: list[bytes] = []

    @property
    def count(self) -> int:
        return len(self._pieces)

    @property
    def ending(self) -> bytes:
        return b"".join(self._pieces[-_ENDING_TOKENS:])

    @property
    def loops(self) -> bool:
        return self.count % _LOOP_CHECK_EVERY == 0 and ends_in_loop(self._pieces)

    def add(self, piece: bytes) -> str:
        """Returns the characters that this token completed."""
        self._pieces.append(piece)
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
        text = text if self.started else text.lstrip()
        self.started = self.started or bool(text)
        self._ready += text


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` that may turn out to be the start of `stop`."""
    return next((size for size in range(min(len(text), len(stop) - 1), 0, -1) if text.endswith(stop[:size])), 0)


def ends_in_loop(pieces: list[bytes]) -> bool:
    """Whether these tokens end by repeating themselves, and more often than the rows of a table may."""
    for turn in range(1, min(_LONGEST_TURN, len(pieces)) + 1):
        span = min(max(turn * turns, least) for turns, least in _LOOPS)
        if pieces[-1] == pieces[-1 - turn % len(pieces)] and _repeats(pieces, turn, span):
            rows = _rows_in(b"".join(pieces[-turn:]))
            return not rows or _repeats(pieces, turn, max(span, turn * _EQUAL_ROWS // rows))
    return False


def _repeats(pieces: list[bytes], turn: int, span: int) -> bool:
    return span <= len(pieces) and pieces[turn - span :] == pieces[-span:-turn]


def _rows_in(turn: bytes) -> int:
    """Table rows in one repeat of a loop. A repeat may begin in mid-row, so it is doubled first."""
    twice = 2 * turn
    ends = max(twice.count(end) - turn.count(end) for end in (b"<nl>", b"</tr>", b"\n"))
    return ends if _ROW.search((twice + turn).partition(b"\n")[2].rpartition(b"\n")[0] or twice) else 0
