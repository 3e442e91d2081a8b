"""How each model wants to be used: its settings, its prompts and its markup, from `configs/catalogue.toml`."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vlmcli.errors import ModelError
from vlmcli.system import ollama
from vlmcli.system.paths import models_dir, shipped_file

_FORMAT_VERSION = 1
_NAME_KEY = re.compile(rb"general\.name\x08\0\0\0(.)\0{7}", re.DOTALL)  # The key, the type of a string, its length.
_FIRST_KEYS_BYTES = 4096


@dataclass(frozen=True)
class Recipe:
    """`settings` includes `sampling`, which is apart too so that a caller who must be greedy can leave it out."""

    settings: Mapping[str, object] = field(default_factory=dict)
    sampling: Mapping[str, object] = field(default_factory=dict)
    tasks: Mapping[str, str] = field(default_factory=dict)
    output: str = "markdown"
    page: Mapping[str, Any] = field(default_factory=dict)


@functools.cache
def read_catalogue() -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    path = shipped_file("catalogue.toml")
    catalogue = tomllib.loads(path.read_text(encoding="utf-8"))
    if catalogue["version"] > _FORMAT_VERSION:
        raise ModelError(
            f"{path} has format version {catalogue['version']}, and this vlmcli reads up to {_FORMAT_VERSION}. "
            "Upgrade vlmcli."
        )
    return catalogue


def recipe_for(model: str | None) -> Recipe:
    """`model` is what `-m` takes. An unknown model, like the default one, has an empty recipe."""
    if not model:
        return Recipe()
    catalogue = read_catalogue()
    for name in _names_of(model):
        for family, fields in catalogue["recipes"].items():
            if _is_in(family, name):
                # A file or a repo of the user's choice stays greedy, whatever it is called.
                sampling = fields.get("sampling", {}) if model.lower() in catalogue["models"] else {}
                return Recipe(**fields | {"settings": fields.get("settings", {}) | sampling, "sampling": sampling})
    return Recipe()


def _is_in(family: str, name: str) -> bool:
    """Makers spell a version as 4.6 or 4_6, and join words with anything or nothing."""
    return bool(re.search(r"[\W_]*".join(re.split("[.-]", family)) + "(?![a-z0-9])", name.lower()))


def _names_of(model: str) -> Iterator[str]:
    """What the model is called: in its header, where it has been converted or is one file, and then by the user."""
    path = Path(os.path.expanduser(model))
    files = [path, path / "model.gguf", models_dir() / model.lower() / "model.gguf"]
    if ollama.is_name(model) and (manifest := ollama.manifest_of(model)):
        with suppress(ModelError):  # Opening the model reports it.
            files += ollama.layers(manifest).get("model", ())
    for file in files:
        if os.path.isfile(file) and (name := _name_in_header(file)):
            yield name
    yield path.name


def _name_in_header(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            start = file.read(_FIRST_KEYS_BYTES)
    except OSError:
        return None
    key = _NAME_KEY.search(start)
    return start[key.end() : key.end() + key[1][0]].decode(errors="replace") if key else None
