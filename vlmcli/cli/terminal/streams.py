"""stdout and stderr are alike on every system: UTF-8, LF line ends, and `BrokenPipeError` once the reader is gone."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any


class _WindowsPipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def set_up_streams() -> None:
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 - it was closed, as by `>&-`
    if sys.platform == "win32" and not sys.stdout.isatty():
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_WindowsPipe(sys.stdout.fileno(), "w", closefd=False)))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
