"""Time that was run: Ctrl-Z and a laptop's sleep do not count towards any limit."""

from __future__ import annotations

import time

_LONGEST_GAP_SECONDS = 0.3


class Stopwatch:
    """Read it several times a second. A longer gap is taken for a pause, unless this process computed through it."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def read(self) -> float:
        wall, cpu = time.monotonic(), time.process_time()
        self._seconds += min(wall - self._wall, max(_LONGEST_GAP_SECONDS, cpu - self._cpu))
        self._wall, self._cpu = wall, cpu
        return self._seconds
