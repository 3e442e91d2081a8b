"""What the tests allow for on Windows, and under Wine."""

import ctypes
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
PROFILES_WITHOUT_WEIGHTS = sys.platform == "linux"  # Elsewhere the encoder is loaded, and its cost extrapolated.

needs_symlinks = pytest.mark.skipif(WINDOWS, reason="Wine makes no symbolic links, and Windows only for developers")
needs_compiler = pytest.mark.skipif(WINDOWS and not shutil.which("gcc"), reason="needs GCC for Windows")
needs_own_memory = pytest.mark.skipif(WINE, reason="Wine adds some 20 MiB, and not always the same, to each process")
needs_cpu_times = pytest.mark.skipif(WINE, reason="Wine gives a process its own CPU time in place of another's")


def with_slashes(value):
    """A message, JSON Lines, a record or a list of these, with its paths as POSIX spells them."""
    if not WINDOWS or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, dict):
        paths = {key: with_slashes(one) for key, one in value.items() if key == "source" or not isinstance(one, str)}
        return value | paths
    if isinstance(value, list):
        return list(map(with_slashes, value))
    if value.startswith("{"):
        return re.sub(r'"source": "[^"]*"', lambda source: source[0].replace("\\\\", "/"), value)
    return re.sub(r"(?<=[\w.])\\(?!x[0-9a-f]{2}|u[0-9a-f]{4})", "/", value)


def share(folder, parent):
    """Puts a folder into `parent` as well: by a link, or where there are none by a copy."""
    parent.mkdir(exist_ok=True)
    (shutil.copytree if WINDOWS else os.symlink)(folder, parent / folder.name)


def adapt_to_windows():
    """The tests' own text files are UTF-8 with LF line ends, as elsewhere. vlmcli's calls get Windows' defaults."""
    read_text, write_text = Path.read_text, Path.write_text

    def is_for_a_test():
        return sys._getframe(2).f_globals["__name__"].startswith("tests.")

    def read(path, encoding=None, *others, **options):
        return read_text(path, encoding or ("utf-8" if is_for_a_test() else None), *others, **options)

    def write(path, text, encoding=None, **options):
        if is_for_a_test():
            encoding, options = encoding or "utf-8", {"newline": ""} | options
        return write_text(path, text, encoding, **options)

    Path.read_text, Path.write_text = read, write
