"""Settings from their sources, in order of precedence: flag, `VLMCLI_*` variable, config file, default."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmcli.errors import InputError, UsageError
from vlmcli.paths import config_dir
from vlmcli.settings import SETTING_NAMES, Settings, setting_name
from vlmcli.textfiles import read_toml

CONFIG_VERSION = 1
_PREFIX = "VLMCLI_"


def config_file() -> Path:
    named = os.environ.get(_PREFIX + "CONFIG")
    return Path(named).expanduser() if named else config_dir() / "config.toml"


def read_versioned_toml(path: Path, what: str, version: int) -> dict[str, Any]:
    """The file's table without its `version` key, which may be absent but not newer."""
    table = read_toml(path, what)
    for key in [key for key in table if key.lower() == "version"]:
        found = table.pop(key)
        if str(found) not in (str(version), f"{version}.0"):
            raise InputError(f"{path} has version {found!r}, but this vlmcli reads {version}. Upgrade vlmcli.")
    return table


def load_settings(given: Mapping[str, object], spell: Callable[[str], str] = lambda name: name) -> Settings:
    """`given` holds the flags or keywords; a value of `None` was not given."""
    settings = Settings()
    path = config_file()
    if path.exists() or os.environ.get(_PREFIX + "CONFIG"):
        stored = read_versioned_toml(path, "config file", CONFIG_VERSION)
        settings = _layered(settings, stored, lambda key: f"{key} in {path}")
    variables = {
        name[len(_PREFIX) :]: value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and value and setting_name(name[len(_PREFIX) :]) in SETTING_NAMES
    }
    settings = _layered(settings, variables, lambda key: _PREFIX + key)
    return _layered(settings, given, spell).checked()


def _layered(below: Settings, values: Mapping[str, object], spell: Callable[[str], str]) -> Settings:
    names = [setting_name(key) for key, value in values.items() if value is not None]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{spell(name)} is set twice, under different spellings. Keep one.")
    if "model" in names:  # A projector belongs to the model that it was named with.
        below = replace(below, mmproj=None)
    if "schema" in names or "choices" in names:
        below = replace(below, schema=None, choices=None)
    return below.updated(values, spell)
