"""How long a batch will still take."""

from __future__ import annotations

import time
from collections.abc import Callable

from vlmcli.record import Timings

_MOSTLY = 0.75  # How much of the work that is under way may have been done.


class Pace:
    """Estimates the time left. Items finish in bursts, so the elapsed time includes work on unfinished items.

    An item's cost is therefore the engine's own timing of it, bounded by the elapsed time.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started = self._last = clock()
        self._finished, self._work_seconds = 0, 0.0

    def add(self, timings: Timings) -> None:
        self._last = self._clock()
        self._started = min(self._last, self._started + timings.load_s)
        self._finished += 1
        self._work_seconds += timings.encode_s + timings.prefill_s + timings.decode_s

    def estimate(self, items_left: int, under_way: int) -> tuple[float, float] | None:
        """The seconds for an item, and for the rest. `None` until the model has answered one."""
        finished, spent = self._finished, self._last - self._started
        if not self._work_seconds:
            return None
        each = max(1e-6, min(max(self._work_seconds / finished, spent / (finished + under_way)), spent / finished))
        left = (finished + items_left) * each - (self._clock() - self._started)
        least = (items_left - _MOSTLY * min(under_way, items_left)) * each
        return each, max(left, least) if items_left else 0.0
