"""The vision models in Ollama's store, which run from where they are."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from vlmcli.errors import ModelError
from vlmcli.families.pair import Pair
from vlmcli.models.files import ModelFiles
from vlmcli.models.pairing import holds_encoder, open_adapter, open_pair
from vlmcli.models.reader import read_header
from vlmcli.settings import Settings
from vlmcli.system import ollama


def vision_models(*within: Path) -> dict[str, ModelFiles]:
    """By the name that `-m` takes. One in Ollama's one-file format has no projector."""
    found: dict[str, ModelFiles] = {}
    for name, manifest in ollama.manifests(*within):
        with suppress(ModelError):  # One damaged model does not hide the others.
            files = _files(name, ollama.layers(manifest))
            if files.mmproj or holds_encoder(read_header(files.model)):
                found.setdefault(name, files)
    return found


def open_named(name: str, projector: Path | None, settings: Settings) -> Pair:
    layers = ollama.layers(ollama.manifest_of(name) or _refuse_unknown(name))
    files = _files(name, layers)
    pair = open_pair(files.model, projector or files.mmproj, label=name)
    adapters = tuple(open_adapter(path, pair.text) for path in layers.get("adapter", ()))
    unused = f"The system prompt that {name} has in Ollama is not used. Give one with --system-prompt."
    notices = (unused,) if "system" in layers and settings.system_prompt is None else ()
    return replace(pair, adapters=adapters, origin_notices=notices)


def projector_of(blob: Path) -> Path | None:
    """For a model's blob that is given by its path: the projector that the manifests give it, if they agree."""
    blob = Path(os.path.realpath(blob))
    if blob.parent.name != "blobs":
        return None
    projectors = {files.mmproj for files in vision_models(blob.parents[1]).values() if files.model == blob}
    return projectors.pop() if len(projectors) == 1 else None


def refuse_store(folder: Path) -> None:
    """For the store's own folder, or one inside it, given as a model."""
    folder = Path(os.path.realpath(folder))
    for store in (folder / "models", folder, *list(folder.parents)[:4]):
        if os.path.isdir(store / "blobs") and any(ollama.manifests(store)) and not any(folder.glob("*.gguf")):
            names = ", ".join(vision_models(store)) or "it has no vision model"
            variable = "" if store in map(Path.resolve, ollama.stores()) else f"Set OLLAMA_MODELS={store}. "
            raise ModelError(f"{folder} is Ollama's store. {variable}Give a model by its name: {names}.")


def _files(name: str, layers: dict[str, list[Path]]) -> ModelFiles:
    if "model" not in layers:
        raise ModelError(f"{name} has no GGUF file: it is for Ollama's cloud, or for MLX. See `vlmcli models`.")
    for blob in (path for kind in ("model", "projector", "adapter") for path in layers.get(kind, ())):
        if not os.path.isfile(blob):
            raise ModelError(f"{blob}, a file of {name}, is missing. Pull or create the model in Ollama again.")
    return ModelFiles(layers["model"][0], next(iter(layers.get("projector", ())), None))


def _refuse_unknown(name: str) -> NoReturn:
    names = list(vision_models())
    for store in _closed_stores():
        raise ModelError(f"Cannot read Ollama's models in {store}. Join the group that owns it, and log in again.")
    if not any(ollama.manifests()):
        folders = " or ".join(map(str, ollama.stores()[:2]))
        raise ModelError(f"There is no {name}: Ollama has no models in {folders}. Set OLLAMA_MODELS to its folder.")
    tags = [one for one in names if one.lower().startswith(f"{name.lower()}:")]
    guesses = tags or difflib.get_close_matches(name, names, n=1, cutoff=0.8)
    hint = f"Did you mean {' or '.join(guesses)}?" if guesses else "`vlmcli models` lists its vision models."
    raise ModelError(f"Ollama has no model {name[len(ollama.PREFIX) :]}. {hint}")


def _closed_stores() -> Iterator[Path]:
    """A system service keeps its models as a user of its own."""
    for store in ollama.stores():
        try:
            os.listdir(store / "manifests")
        except PermissionError:
            yield store
        except OSError:
            continue
