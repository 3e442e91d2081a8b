"""From what the user gave as `-m` to a checked pair of files."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.families.pair import Pair
from vlmcli.models import catalogue, ollama_models, store
from vlmcli.models.local import refuse_checkpoint
from vlmcli.models.pairing import open_pair
from vlmcli.settings import Settings
from vlmcli.system import ollama


def locate(
    settings: Settings, *, download: bool, on_progress: Callable[[str, int, int | None], None] | None = None
) -> Pair:
    name = settings.model or catalogue.DEFAULT_MODEL
    projector = Path(os.path.expanduser(settings.mmproj)) if settings.mmproj else None
    path = Path(os.path.expanduser(name))
    entry = catalogue.lookup(name)
    # A folder of results that happens to carry a catalogue name must not hide the model.
    if os.path.isfile(path) or (os.path.isdir(path) and (entry is None or any(path.glob("*.gguf")))):
        refuse_checkpoint(path)
        if path.is_dir():
            ollama_models.refuse_store(path)
        pair = open_pair(path, projector)
        listed = None if pair.projector else ollama_models.projector_of(path)
        return open_pair(path, listed) if listed else pair
    if ollama.is_name(name):
        return ollama_models.open_named(name, projector, settings)
    if not store.is_model_name(name):
        in_ollama = [ollama.PREFIX + name] if ollama.manifest_of(ollama.PREFIX + name) else []
        guess = in_ollama or difflib.get_close_matches(name.lower(), catalogue.names(), n=1)
        hint = f"Did you mean {guess[0]}?" if guess else "`vlmcli models` lists the names."
        raise ModelError(f"The model {name} is not a file, a folder, a catalogue name or a repo. {hint}")
    files = store.find_stored(name)
    if files is None and (copy := store.find_elsewhere(name, needs_projector=projector is None)):
        notice = f"{name} runs from {copy.place}: {copy.files.model}. `vlmcli pull` would store a copy of its own."
        return replace(open_pair(copy.files.model, projector or copy.files.mmproj), origin_notices=(notice,))
    if files is None and not download:
        raise store.missing(name)
    files = files or store.pull(name, offline=settings.offline, on_progress=on_progress)
    return replace(open_pair(files.model, projector or files.mmproj), label=name)  # Its file may be just model.gguf.
