"""Brings one model from a hub repo into a folder, as GGUF files: whole, or hollow with only their headers."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from vlmcli.errors import ModelError
from vlmcli.models.convert import DEFAULT_TEXT_TYPE, WEIGHT_TYPES, convert_checkpoint
from vlmcli.models.convert.config import read_model_config
from vlmcli.models.files import ModelFiles, Progress
from vlmcli.models.hub import HubRepo
from vlmcli.models.reader import read_header
from vlmcli.models.repo_files import checkpoint_files, choose_gguf
from vlmcli.system.units import MIB

_HEADER_GUESSES_BYTES = tuple(size * MIB for size in (1, 4, 8, 12, 16, 32, 128))  # The vocabulary decides.
_LENGTH_BYTES, _LONGEST_SAFETENSORS_HEADER = 8, 100_000_000


def fetch_model(repo: HubRepo, quant: str | None, staging: Path, on_progress: Progress | None) -> ModelFiles:
    """The model's files, alone in a folder inside `staging`. Downloads that an earlier try left there are resumed."""
    ready = staging / "ready"
    shutil.rmtree(ready, ignore_errors=True)
    if choice := choose_gguf(repo.name, repo.files, quant):
        shards, projector = choice
        downloaded = repo.download(shards + projector, staging / "downloads", on_progress)
        ready.mkdir()
        paths = [path.rename(ready / PurePosixPath(name).name) for name, path in downloaded.items()]
        return ModelFiles(paths[0], paths[len(shards)] if projector else None)
    return _convert(repo, quant, staging, ready, on_progress)


def fetch_headers(repo: HubRepo, quant: str | None, folder: Path) -> tuple[ModelFiles, int]:
    """Files that can be planned with, though their weights are holes, and the bytes that a pull would download."""
    if choice := choose_gguf(repo.name, repo.files, quant):
        sizes = {name: repo.size_of(name) for names in choice for name in names}
        model, projector = (_gguf_header(repo, names, sizes, folder) if names else None for names in choice)
        assert model
        return ModelFiles(model, projector), sum(sizes.values())
    names, text_type = _conversion(repo, quant)
    checkpoint = folder / PurePosixPath(repo.name).name
    checkpoint.mkdir()
    sizes = {name: repo.size_of(name) for name in names}
    for name in sorted(names, key=lambda name: name != "config.json"):
        wanted_bytes = sizes[name]
        if name.endswith(".safetensors"):
            length = int.from_bytes(repo.read(name, 0, _LENGTH_BYTES), "little")
            wanted_bytes = _LENGTH_BYTES + min(length, _LONGEST_SAFETENSORS_HEADER)
        _fill(repo, name, checkpoint / name, sizes[name], 0, wanted_bytes)
        read_model_config(checkpoint)
    return convert_checkpoint(checkpoint, checkpoint, text_type=text_type, hollow=True), sum(sizes.values())


def _gguf_header(repo: HubRepo, shards: list[str], sizes: dict[str, int], folder: Path) -> Path:
    """A header does not state its length, so more is read until it parses. Only the first shard's is long."""
    first, *later = shards
    for name in later:
        _fill(repo, name, folder / PurePosixPath(name).name, sizes[name], 0, _HEADER_GUESSES_BYTES[0])
    path, done_bytes = folder / PurePosixPath(first).name, 0
    for wanted_bytes in _HEADER_GUESSES_BYTES:
        _fill(repo, first, path, sizes[first], done_bytes, wanted_bytes)
        done_bytes = wanted_bytes
        with suppress(ModelError):
            read_header(path)
            break
    return path


def _fill(repo: HubRepo, name: str, path: Path, size: int, start: int, stop: int) -> None:
    path.touch()
    os.truncate(path, size)
    if start < min(stop, size):
        with path.open("r+b") as file:
            file.seek(start)
            file.write(repo.read(name, start, min(stop, size)))


def _conversion(repo: HubRepo, quant: str | None) -> tuple[list[str], str]:
    """The checkpoint's files, and the type to convert them to."""
    names = checkpoint_files(repo.files)
    if not names:
        raise ModelError(f"{repo.name} holds neither a GGUF model nor a safetensors checkpoint. Choose a GGUF repo.")
    text_type = (quant or DEFAULT_TEXT_TYPE).lower()
    if text_type not in WEIGHT_TYPES:
        raise ModelError(f"{repo.name} cannot be converted to {quant}. Available: {', '.join(WEIGHT_TYPES).upper()}.")
    return names, text_type


def _convert(repo: HubRepo, quant: str | None, staging: Path, ready: Path, on_progress: Progress | None) -> ModelFiles:
    names, text_type = _conversion(repo, quant)
    checkpoint = staging / "checkpoint" / PurePosixPath(repo.name).name
    shutil.rmtree(checkpoint, ignore_errors=True)
    checkpoint.mkdir(parents=True)

    def gather(wanted: list[str], progress: Progress | None) -> None:
        for name, path in repo.download(wanted, staging / "downloads", progress).items():
            _link(path, checkpoint / name)

    # The configuration comes first, so that another kind of model is refused before its weights are fetched.
    gather(["config.json"], None)
    try:
        read_model_config(checkpoint)
    except ModelError:
        shutil.rmtree(staging)
        raise
    gather([name for name in names if name != "config.json"], on_progress)
    return convert_checkpoint(checkpoint, ready, text_type=text_type, on_progress=on_progress)


def _link(download: Path, path: Path) -> None:
    """Give a download its real name as well, so that an interrupted conversion need not fetch it again."""
    try:
        path.hardlink_to(download)
    except OSError:  # FAT and some network disks have no hard links.
        download.rename(path)
