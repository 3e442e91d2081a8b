"""The model store: one folder per model, which counts only when all the files in its manifest are whole."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vlmcli.errors import ModelError, UsageError
from vlmcli.models import catalogue
from vlmcli.models.copies import Copy, find_copy
from vlmcli.models.disk import exclusive, explain_disk_errors
from vlmcli.models.files import ModelFiles, Progress
from vlmcli.models.manifest import MANIFEST_NAME, Manifest, listed_files, read_manifest, write_manifest
from vlmcli.system import ollama
from vlmcli.system.outputs import free_name
from vlmcli.system.paths import models_dir

__all__ = ["ModelFiles", "add", "find_stored", "is_model_name", "pull", "remove"]

# The hub allows neither ".." nor "--" in a repo's name, so "--" can join the parts into one folder name.
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_REPO_NAME = re.compile(rf"(?!.*(?:--|\.\.))(?P<repo>{_PART}/{_PART})(?::(?P<quant>{_PART}))?", re.ASCII)
_SHORT_NAME = re.compile(rf"(?!.*(?:--|\.gguf$)){_PART}", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class _Slot:
    """Where a model comes from, and its places in the store. One that was added from the disk has no repo."""

    name: str
    repo: str | None = None
    quant: str | None = None

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    @property
    def staging(self) -> Path:
        return models_dir() / ".partial" / self.folder.name

    def stored(self) -> tuple[Path, Manifest] | None:
        """An earlier release may have stored it under its repo's name, or under a name that now has another repo."""
        if manifest := read_manifest(self.folder):
            return self.folder, manifest
        entry = catalogue.lookup(self.name)
        folder = folder_of(entry.source if entry else catalogue.canonical_name(self.name))
        manifest = read_manifest(folder)
        return (folder, manifest) if manifest and manifest.repo.lower() == str(self.repo).lower() else None

    def locked(self, on_progress: Progress | None = None) -> contextlib.AbstractContextManager[None]:
        lock_file = models_dir() / ".locks" / f"{self.folder.name}.lock"
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        return exclusive(lock_file, f"Waiting for another pull of {self.name}", on_progress)


def is_model_name(text: str) -> bool:
    """Whether this is a catalogue name, one given to a stored model, or has the shape `owner/repo[:QUANT]`."""
    return _slot(text) is not None


def find_stored(name: str) -> ModelFiles | None:
    """The files of a model that has been pulled. Never uses the network."""
    slot = _slot(name)
    stored = slot.stored() if slot else None
    return stored[1].files_in(stored[0]) if stored else None


def find_elsewhere(name: str, *, needs_projector: bool = True) -> Copy | None:
    """Another tool's copy of what `pull` would download for this name."""
    slot = _slot(name)
    return find_copy(slot.repo, slot.quant, needs_projector=needs_projector) if slot and slot.repo else None


def pull(name: str, *, offline: bool = False, on_progress: Progress | None = None) -> ModelFiles:
    """The model's files, which are downloaded (and converted, if need be) unless they are stored already."""
    slot = _require_slot(name)
    if stored := find_stored(name):
        return stored
    _require_download(slot, offline)
    with explain_disk_errors(models_dir()), slot.locked(on_progress):
        return find_stored(name) or _download(slot, on_progress)


@contextlib.contextmanager
def preview(
    name: str, *, offline: bool = False, on_progress: Progress | None = None
) -> Iterator[tuple[ModelFiles, int]]:
    """Files that are good for planning only, and the bytes that `pull` would download. The store is left as it is."""
    slot = _require_slot(name)
    if stored := find_stored(name):
        yield stored, 0
        return
    _require_download(slot, offline)
    from vlmcli.models.fetch import fetch_headers
    from vlmcli.models.hub import HubRepo

    with tempfile.TemporaryDirectory(prefix="vlmcli-headers-") as folder:
        with explain_disk_errors(Path(folder)):
            fetched = fetch_headers(HubRepo(str(slot.repo), on_progress), slot.quant, Path(folder))
        yield fetched


def add(name: str, origin: str, write: Callable[[Path], ModelFiles], *, overwrite: bool = False) -> ModelFiles:
    """Store under a short name the files that `write` puts into the folder that it is given."""
    if catalogue.lookup(name):
        raise UsageError(f"{name} is a name in the catalogue. Choose another --name.")
    if not _SHORT_NAME.fullmatch(name):
        raise UsageError(f"--name must be a word of letters, digits, dots and hyphens such as my-model, not {name!r}.")
    slot = _Slot(name)
    with explain_disk_errors(models_dir()), slot.locked():
        if not listed_files(slot.folder) and any(slot.folder.glob("*")):
            raise UsageError(f"{slot.folder} holds files that vlmcli did not store. Choose another --name.")
        if listed_files(slot.folder) and not overwrite:
            raise UsageError(f"A model named {name} is stored already. Give --overwrite, or another --name.")
        _delete(slot.staging)
        ready = slot.staging / "ready"
        ready.mkdir(parents=True)
        try:
            return _install(slot, write(ready), origin, "")
        finally:
            _delete(slot.staging)


def stored_models() -> dict[Path, Manifest]:
    stored = {}
    for folder in sorted(models_dir().glob("[!.]*")):
        with contextlib.suppress(ModelError):  # One model of a newer format does not hide the others.
            if manifest := read_manifest(folder):
                stored[folder] = manifest
    return stored


def remove(name: str) -> None:
    """Delete a stored model, and what an interrupted pull of it left. Other files in its folder stay."""
    slot = _require_slot(name)
    with explain_disk_errors(models_dir()), slot.locked():
        stored = None if slot.folder.exists() else slot.stored()
        folder = stored[0] if stored else slot.folder
        if not (folder.exists() or slot.staging.exists()):
            if copy := find_elsewhere(name):
                raise ModelError(f"{name} is in {copy.place}, where vlmcli removes nothing. Remove it with that tool.")
            raise ModelError(f"{slot.name} is not in {models_dir()}. `vlmcli models` lists what is.")
        if not (listed_files(folder) or slot.staging.exists()):
            raise ModelError(f"{folder} holds no model that this vlmcli stored, so it is left. Delete it yourself.")
        _delete_stored(folder)
        _delete(slot.staging)


def folder_of(name: str) -> Path:
    return models_dir() / re.sub("[/:]", "--", name.lower())


def _slot(name: str) -> _Slot | None:
    if entry := catalogue.lookup(name):
        return _Slot(entry.name, entry.repo, entry.quant)
    if _SHORT_NAME.fullmatch(name) and os.path.isdir(folder_of(name)):
        return _Slot(name)
    match = _REPO_NAME.fullmatch(name)
    # "models/typo.gguf" is a missing file, which should not be looked for on the hub.
    if match is None or (not match["quant"] and name.lower().endswith(".gguf")):
        return None
    return _Slot(name, match["repo"], match["quant"])


def _require_slot(name: str) -> _Slot:
    slot = _slot(name)
    if ollama.is_name(name):
        raise ModelError(f"{name} is Ollama's to pull and to remove. vlmcli only runs it, with -m {name}.")
    if slot is None:
        raise ModelError(
            f"There is no model named {name!r}. Give a Hugging Face repo as owner/repo[:QUANT], "
            f"or one of: {', '.join(catalogue.names())}."
        )
    return slot


def missing(name: str) -> ModelError:
    """Why a name has no files in the store, and the way to get them."""
    slot = _require_slot(name)
    if slot.repo:
        return ModelError(
            f"The model {name} is not downloaded yet. `vlmcli pull {name} --dry-run` gives its plan from the headers "
            f"alone, with --size and --ram, and `vlmcli pull {name}` downloads it."
        )
    if not listed_files(slot.folder):
        return ModelError(f"vlmcli did not store {slot.folder}. Give that path with -m.")
    way_out = f"Store them again with `vlmcli convert --name {name} --overwrite DIR`."
    return ModelError(f"The files in {slot.folder} are incomplete. {way_out}")


def _require_download(slot: _Slot, offline: bool) -> None:
    if slot.repo is None:
        raise missing(slot.name)
    if offline:
        raise ModelError(
            f"{slot.name} is not in {models_dir()}, and downloads are off. "
            f"Run `vlmcli pull {slot.name}` with a connection and without --offline."
        )


def _download(slot: _Slot, on_progress: Progress | None) -> ModelFiles:
    from vlmcli.models.fetch import fetch_model
    from vlmcli.models.hub import HubRepo

    repo = HubRepo(str(slot.repo), on_progress)
    return _install(slot, fetch_model(repo, slot.quant, slot.staging, on_progress), repo.name, repo.revision)


def _install(slot: _Slot, files: ModelFiles, origin: str, revision: str) -> ModelFiles:
    ready = files.model.parent
    sizes = {path.name: path.stat().st_size for path in sorted(ready.iterdir())}
    mmproj = files.mmproj.name if files.mmproj else None
    manifest = Manifest(slot.name, origin, revision, files.model.name, mmproj, sizes)
    write_manifest(ready, manifest)
    _delete_stored(slot.folder)
    slot.folder.mkdir(exist_ok=True)
    names = MANIFEST_NAME, *sizes  # The manifest first, so that each file is known as ours once it is there.
    for name in names:
        path = slot.folder / name
        if path.exists() and not filecmp.cmp(path, ready / name, shallow=False):
            path.rename(free_name(path, "old"))
    for name in names:
        shutil.move(ready / name, slot.folder / name)
    _delete(slot.staging)
    return manifest.files_in(slot.folder)


def _delete_stored(folder: Path) -> None:
    """Of a folder that is a link, only the link."""
    if folder.is_symlink():
        folder.unlink()
    for name in listed_files(folder):
        (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # It holds something else too.
        folder.rmdir()


def _delete(staging: Path) -> None:
    if staging.exists():
        shutil.rmtree(staging)
