"""Where things are: what vlmcli keeps, which `VLMCLI_HOME` moves, and the files that users' own files name."""

from __future__ import annotations

import glob
import os
import unicodedata
from pathlib import Path

_APP = "vlmcli"


def _home() -> Path | None:
    home = os.environ.get("VLMCLI_HOME")
    return Path(home).expanduser().absolute() if home else None


def models_dir() -> Path:
    import platformdirs

    return (_home() or platformdirs.user_data_path(_APP, appauthor=False)) / "models"


def chat_history_file() -> Path:
    """The format is prompt_toolkit's, which has no place for a version but the name."""
    return models_dir().with_name("chat-history-v1")


def cache_dir() -> Path:
    import platformdirs

    return (_home() or platformdirs.user_cache_path(_APP, appauthor=False)) / "cache"


def config_dir() -> Path:
    import platformdirs

    return _home() or platformdirs.user_config_path(_APP, appauthor=False)


def shipped_file(name: str) -> Path:
    """A file of `configs/`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_configs" / name
    return in_wheel if in_wheel.exists() else package.parent / "configs" / name


def as_pattern(typed: str) -> tuple[str, str]:
    """The folder that a pattern starts in, and the pattern for `glob`. Brackets in the folder are no wildcards."""
    pattern = os.path.expanduser(typed)
    folder = os.path.dirname(pattern)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder, glob.escape(folder) + pattern[len(folder) :]


def as_on_disk(written: str, folder: str | Path) -> str:
    """A path that a file in `folder` spells as Windows, macOS or a word processor would, in a spelling that exists."""
    try:
        os.fsencode(written)
    except UnicodeError:  # An ASCII locale.
        return os.fsdecode(written.encode(errors="backslashreplace"))
    plain = written.replace("\\", "/").replace("\u00a0", " ")
    if plain == written and written.isascii():
        return written
    spellings = (written, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD")))
    return next((one for one in spellings if os.path.lexists(os.path.join(folder, os.path.expanduser(one)))), plain)
