"""What the engine's process and the decoders' have in common: their start, their pipes, and the name of their end."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any, BinaryIO

_WINDOWS_FAULTS = {0xC0000005: "an access violation", 0xC000001D: "an illegal instruction", 0xC0000409: "an abort"}
_ABORTED = 3  # What `abort` exits with where Windows does not report it as a fault.


def start_python(arguments: list[str], environment: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """This Python as one process, with pipes to and from it."""
    python = sys.executable
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe only launches the real one. This is how `multiprocessing` gets round it.
        python, environment = vars(sys)["_base_executable"], environment | {"__PYVENV_LAUNCHER__": python}
    pipe = subprocess.PIPE
    return subprocess.Popen([python, *arguments], stdin=pipe, stdout=pipe, env=environment, **options)


def attach_to_parent() -> tuple[BinaryIO, BinaryIO]:
    """Takes the pipes from and to the parent off stdin and stdout, and leaves Ctrl-C and crashes to the parent.

    Native code may print to stdout. On Windows, a library that loads looks at stdin, and waits for as long as another
    thread reads it (numpy#24290).
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":  # Or a crash waits behind a dialog.
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    return pipes


def fault_name(status: int) -> str | None:
    """The signal, or Windows' exception, that a process with this exit status died by."""
    with suppress(ValueError):
        return signal.Signals(-status).name
    if sys.platform == "win32" and status == _ABORTED:
        return "an abort"
    return _WINDOWS_FAULTS.get(status, f"exception 0x{status:X}" if status >= 0xC0000000 else None)
