"""The model store: one folder per model, which appears only when all its files are whole."""

from __future__ import annotations

import contextlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.models import catalogue
from vlmcli.models.disk import exclusive, explain_write_errors
from vlmcli.models.files import ModelFiles, Progress
from vlmcli.models.manifest import Manifest, read_manifest, write_manifest
from vlmcli.paths import models_dir

__all__ = ["ModelFiles", "ModelListing", "find_stored", "is_model_name", "list_models", "pull", "remove"]

# The hub allows neither ".." nor "--" in a repo's name, so "--" can join the parts into one folder name.
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_REPO_NAME = re.compile(rf"(?!.*(?:--|\.\.))(?P<repo>{_PART}/{_PART})(?::(?P<quant>{_PART}))?", re.ASCII)


@dataclass(frozen=True)
class ModelListing:
    """One row of `vlmcli models`. The size (in bytes) and the paths are None until the model is stored."""

    name: str
    description: str
    stored: bool = False
    size: int | None = None
    model: Path | None = None
    mmproj: Path | None = None


@dataclass(frozen=True)
class _Slot:
    """Where a model comes from, and its places in the store."""

    name: str
    repo: str
    quant: str | None

    @property
    def folder(self) -> Path:
        return models_dir() / re.sub("[/:]", "--", self.name.lower())

    @property
    def staging(self) -> Path:
        return models_dir() / ".partial" / self.folder.name

    def locked(self, on_progress: Progress | None = None) -> contextlib.AbstractContextManager[None]:
        lock_file = models_dir() / ".locks" / f"{self.folder.name}.lock"
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        return exclusive(lock_file, f"Waiting for another pull of {self.name}", on_progress)


def is_model_name(text: str) -> bool:
    """Whether this is a catalogue name or has the shape `owner/repo[:QUANT]`."""
    return _slot(text) is not None


def find_stored(name: str) -> ModelFiles | None:
    """The files of a model that has been pulled. Never uses the network."""
    slot = _slot(name)
    if slot is None:
        return None
    manifest = read_manifest(slot.folder)
    return manifest.files_in(slot.folder) if manifest else None


def pull(name: str, *, offline: bool = False, on_progress: Progress | None = None) -> ModelFiles:
    """The model's files, which are downloaded (and converted, if need be) unless they are stored already."""
    slot = _require_slot(name)
    if stored := find_stored(name):
        return stored
    if offline:
        raise ModelError(
            f"{slot.name} is not in {models_dir()}, and downloads are off. "
            f"Run `vlmcli pull {slot.name}` with a connection and without --offline."
        )
    with explain_write_errors(models_dir()), slot.locked(on_progress):
        return find_stored(name) or _install(slot, on_progress)


def list_models() -> list[ModelListing]:
    """The catalogue, then whatever else has been pulled."""
    manifests: dict[Path, Manifest] = {}
    for folder in sorted(models_dir().glob("[!.]*")):
        with contextlib.suppress(ModelError):  # One model of a newer format does not hide the others.
            if manifest := read_manifest(folder):
                manifests[folder] = manifest

    def listing(name: str, description: str, folder: Path) -> ModelListing:
        manifest = manifests.pop(folder, None)
        if manifest is None:
            return ModelListing(name, description)
        files = manifest.files_in(folder)
        return ModelListing(name, description, True, sum(manifest.sizes.values()), files.model, files.mmproj)

    known = [listing(entry.name, entry.description, models_dir() / entry.name) for entry in catalogue.entries()]
    others = [listing(item.name, f"Pulled from {item.repo}", folder) for folder, item in list(manifests.items())]
    return known + others


def remove(name: str) -> None:
    """Delete a stored model, and what an interrupted pull of it left."""
    slot = _require_slot(name)
    with explain_write_errors(models_dir()), slot.locked():
        if not (slot.folder.exists() or slot.staging.exists()):
            raise ModelError(f"{slot.name} is not in {models_dir()}. `vlmcli models` lists what is.")
        _delete(slot.folder)
        _delete(slot.staging)


def _slot(name: str) -> _Slot | None:
    if entry := catalogue.lookup(name):
        return _Slot(entry.name, entry.repo, entry.quant)
    match = _REPO_NAME.fullmatch(name)
    # "models/typo.gguf" is a missing file, which should not be looked for on the hub.
    if match is None or (not match["quant"] and name.lower().endswith(".gguf")):
        return None
    return _Slot(name, match["repo"], match["quant"])


def _require_slot(name: str) -> _Slot:
    slot = _slot(name)
    if slot is None:
        raise ModelError(
            f"There is no model named {name!r}. Give a Hugging Face repo as owner/repo[:QUANT], "
            f"or one of: {', '.join(catalogue.names())}."
        )
    return slot


def _install(slot: _Slot, on_progress: Progress | None) -> ModelFiles:
    from vlmcli.models.fetch import fetch_model
    from vlmcli.models.hub import HubRepo

    repo = HubRepo(slot.repo)
    files = fetch_model(repo, slot.quant, slot.staging, on_progress)
    ready = files.model.parent
    sizes = {path.name: path.stat().st_size for path in sorted(ready.iterdir())}
    mmproj = files.mmproj.name if files.mmproj else None
    manifest = Manifest(slot.name, slot.repo, repo.revision, files.model.name, mmproj, sizes)
    write_manifest(ready, manifest)
    _delete(slot.folder)
    ready.rename(slot.folder)
    _delete(slot.staging)
    return manifest.files_in(slot.folder)


def _delete(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
