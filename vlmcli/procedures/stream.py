"""An answer as it is written."""

from __future__ import annotations

import queue
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

from vlmcli.errors import UsageError
from vlmcli.procedures.asker import Listener
from vlmcli.procedures.running import submit
from vlmcli.record import Record
from vlmcli.system.waiting import next_in, result_of

if TYPE_CHECKING:
    from vlmcli.session.request import Request
    from vlmcli.session.runner import OnNotice, OnReasoning, Runner


class AnswerStream:
    """Iterate for the text in whole characters, then read `record`. Leaving the loop early stops the answer.

    `on_reasoning` is called on the reader's thread, while it iterates.
    """

    def __init__(
        self,
        runner: Runner,
        request: Request,
        on_notice: OnNotice | None = None,
        on_reasoning: OnReasoning | None = None,
    ) -> None:
        # The reader may be slow, a pager say, and must not hold up the thread that listens to the engine.
        self._pieces: queue.SimpleQueue[tuple[str, OnReasoning | None] | None] = queue.SimpleQueue()
        put = self._pieces.put
        on_thought = on_reasoning and (lambda thought: put((thought, on_reasoning)))
        self._future = submit(runner, request, Listener(lambda text, _: put((text, None)), on_notice, on_thought))
        self._future.add_done_callback(lambda _: put(None))

    def __iter__(self) -> Iterator[str]:
        try:
            for piece, on_reasoning in iter(lambda: next_in(self._pieces), None):
                if on_reasoning:
                    on_reasoning(piece)
                elif piece:
                    yield piece
            self._pieces.put(None)  # For a second reader.
            if not self._future.cancelled():
                self._future.result()
        finally:
            self.close()

    @property
    def record(self) -> Record:
        """Waits for the end of the answer."""
        try:
            return result_of(self._future)
        except CancelledError:
            raise UsageError("The answer was stopped before its end, so it has no record.") from None

    def close(self) -> None:
        self._future.cancel()
