"""Settings from their sources, in order of precedence: flag, `VLMCLI_*` variable, config file, default."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmcli.errors import InputError, UsageError
from vlmcli.settings import SETTING_NAMES, SHAPING, Settings, setting_name
from vlmcli.settings.recipes import recipe_for
from vlmcli.system.paths import as_on_disk, config_dir
from vlmcli.system.textfiles import read_toml

CONFIG_VERSION = 1
_PREFIX = "VLMCLI_"


def config_file() -> Path:
    named = os.environ.get(_PREFIX + "CONFIG")
    return Path(os.path.expanduser(named)) if named else config_dir() / "config.toml"


def read_versioned_toml(path: Path, what: str, version: int) -> dict[str, Any]:
    """The file's table without its `version` key, which may be absent but not newer."""
    table = read_toml(path, what)
    for key in [key for key in table if key.lower() == "version"]:
        found = table.pop(key)
        number = str(found).strip().removesuffix(".0")
        if number != str(version):
            way_out = "Upgrade vlmcli" if number.isdecimal() and number != "0" else f"Write version = {version}"
            raise InputError(f"{path} has version {found!r}, but this vlmcli reads {version}. {way_out}.")
    return table


def path_in(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(as_on_disk(text, folder))


def anchored(values: Mapping[str, object], folder: Path) -> dict[str, object]:
    """Settings from a file in `folder`, with their paths made independent of where vlmcli is started."""
    result = dict(values)
    for key, value in values.items():
        if isinstance(value, str) and value and _names_a_path(setting_name(key), value, path_in(folder, value)):
            result[key] = path_in(folder, value)
        elif isinstance(value, list) and setting_name(key) == "lora":
            result[key] = [path_in(folder, one) if isinstance(one, str) else one for one in value]
    return result


def _names_a_path(setting: str, value: str, path: Path) -> bool:
    if setting == "model":
        holds_a_model = os.path.isdir(path) and any(path.glob("*.gguf"))
        is_in_a_repo = re.fullmatch(r"[\w.-]+/[\w.-]+:[\w.-]+", value)  # As in owner/repo:FILE.gguf.
        return (value.lower().endswith(".gguf") and not is_in_a_repo) or os.path.isfile(path) or holds_a_model
    return setting in ("mmproj", "lora", "grammar_file") or (
        setting == "schema" and not value.lstrip().startswith(("{", "["))
    )


def load_settings(given: Mapping[str, object], spell: Callable[[str], str] = lambda name: name) -> Settings:
    """`given` holds the flags or keywords; a value of `None` was not given."""
    settings = Settings()
    path = config_file()
    if os.path.exists(path) or os.environ.get(_PREFIX + "CONFIG"):
        stored = read_versioned_toml(path, "config file", CONFIG_VERSION)
        settings = layered(settings, anchored(stored, path.parent), lambda key: f"{key} in {path}")
    variables = {
        name[len(_PREFIX) :]: value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and value and setting_name(name[len(_PREFIX) :]) in SETTING_NAMES
    }
    settings = layered(settings, variables, lambda key: _PREFIX + key)
    if given.get("model") is not None:  # A model that is named for this run is meant for `read` too.
        settings = replace(settings, read_model=None)
    return with_recipe(layered(settings, given, spell)).checked()


def with_recipe(settings: Settings, *, greedy: bool = False) -> Settings:
    """The model's recipe fills in what the user has not set. Structured answers stay greedy."""
    recipe = recipe_for(settings.model)
    greedy = greedy or any(getattr(settings, name) is not None for name in SHAPING)
    advised = Settings().updated({k: v for k, v in recipe.settings.items() if not (greedy and k in recipe.sampling)})
    return replace(settings, **{name: getattr(advised, name) for name in recipe.settings if name not in settings.given})


def layered(below: Settings, values: Mapping[str, object], spell: Callable[[str], str] = lambda name: name) -> Settings:
    """`below` with `values` on top, and without what those make meaningless."""
    names = [setting_name(key) for key, value in values.items() if value is not None]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{spell(name)} is set twice, under different spellings. Keep one.")
    if "model" in names:  # A projector belongs to the model that it was named with.
        below = replace(below, mmproj=None)
    if {*SHAPING, "grammar_file"}.intersection(names):
        below = replace(below, schema=None, choices=None, fields=None, grammar=None)
    return below.updated(values, spell)
