"""The program's entry point. It imports little, so that a run which a kept process answers starts at once."""

from __future__ import annotations

import gc
import os
import signal
import sys
from contextlib import suppress

from vlmcli.cli.kept import client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_OWN_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")


def main() -> NoReturn:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # In such a locale Python has already mangled every prompt and file name that is not ASCII.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})
    arguments = sys.argv[1:]
    completing = "_VLMCLI_COMPLETE" in os.environ
    if not arguments and not completing:
        arguments = ["--help"]
    elif arguments and arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS:
        arguments = ["run", *arguments]  # A llama-mtmd-cli line.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not completing and arguments[0] == "run" and (code := client.forward(arguments)) is not None:
        sys.exit(code)

    from vlmcli.cli.app import guarded

    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 - it was closed, as by `>&-`
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    code = guarded(arguments, completing)
    gc.freeze()  # Otherwise Python searches all that was imported for garbage as it exits.
    sys.exit(code)
