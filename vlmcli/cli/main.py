"""The program's entry point. It imports little, so that a run which a kept process answers starts at once."""

from __future__ import annotations

import gc
import os
import signal
import sys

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
    from vlmcli.cli.terminal.streams import set_up_streams

    set_up_streams()
    code = guarded(arguments, completing)
    gc.freeze()  # Otherwise Python searches all that was imported for garbage as it exits.
    sys.exit(code)
