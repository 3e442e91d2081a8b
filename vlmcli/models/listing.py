"""Every model that `-m` can name: the catalogue's, the store's and other tools'."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.models import catalogue, store
from vlmcli.models.copies import vision_copies
from vlmcli.models.files import ModelFiles
from vlmcli.models.ollama_models import vision_models
from vlmcli.models.pairing import open_pair
from vlmcli.system.units import MIB

_USUAL_OVERHEAD_BYTES = 400 * MIB  # Beside the weights, for a model that the catalogue has no figure for.


@dataclass(frozen=True)
class ModelListing:
    """One row of `vlmcli models`. The size (in bytes) and the paths are None until the model is on the disk."""

    name: str
    description: str
    stored: bool = False
    size: int | None = None
    model: Path | None = None
    mmproj: Path | None = None
    download_bytes: int | None = None
    ram_bytes: int = 0
    fits: bool | None = None
    good_for: Sequence[str] = ()
    licence: str | None = None
    tested: bool = False
    """Whether it has run on its real weights. If not, `download_bytes` and `ram_bytes` are estimates."""
    place: str | None = None
    """Where another tool keeps it."""
    problem: str | None = None
    """Why it cannot run."""


def list_models(budget_bytes: int | None = None) -> list[ModelListing]:
    """The catalogue, whatever else is stored, then other tools' models. With a budget, each says whether it fits."""
    return [
        replace(one, fits=None if budget_bytes is None else one.ram_bytes <= budget_bytes and not one.problem)
        for one in (*_own(), *_others())
    ]


def _own() -> Iterator[ModelListing]:
    stored = store.stored_models()

    def completed(listing: ModelListing, folder: Path) -> ModelListing:
        if manifest := stored.pop(folder, None):
            files = manifest.files_in(folder)
            return replace(listing, stored=True, size=manifest.size, model=files.model, mmproj=files.mmproj)
        return listing

    for entry in catalogue.entries():
        listing = ModelListing(
            entry.name,
            entry.description,
            download_bytes=entry.download_mib * MIB,
            ram_bytes=entry.ram_bytes,
            good_for=entry.good_for,
            licence=entry.licence,
            tested=entry.tested,
        )
        own = store.folder_of(entry.name)
        yield completed(listing, own if own in stored else store.folder_of(entry.source))
    for folder, manifest in list(stored.items()):
        description = f"{'Pulled' if manifest.revision else 'Added'} from {manifest.repo}"
        ram_bytes = manifest.size + _USUAL_OVERHEAD_BYTES
        yield completed(ModelListing(manifest.name, description, ram_bytes=ram_bytes), folder)


def _others() -> Iterator[ModelListing]:
    for name, files in vision_models().items():
        yield _in_place(name, files, "Ollama's store")
    for name, copy in vision_copies().items():
        with contextlib.suppress(ModelError):
            if store.is_model_name(name) and not store.find_stored(name):
                yield _in_place(name, copy.files, copy.place)


def _in_place(name: str, files: ModelFiles, place: str) -> ModelListing:
    paths, problem = [path for path in (files.model, files.mmproj) if path], None
    try:
        paths += open_pair(files.model, files.mmproj, label=name).text.header.shards[1:]
    except ModelError as error:
        problem = str(error)
    size = sum(path.stat().st_size for path in paths)
    listing = ModelListing(name, f"In {place}", True, size, files.model, files.mmproj, place=place, problem=problem)
    return replace(listing, ram_bytes=size + _USUAL_OVERHEAD_BYTES)
