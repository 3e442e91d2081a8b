"""Brings one model from a hub repo into a staging folder, as GGUF files."""

from __future__ import annotations

import shutil
from pathlib import Path, PurePosixPath

from vlmcli.errors import ModelError
from vlmcli.models.convert import DEFAULT_TEXT_TYPE, WEIGHT_TYPES, convert_checkpoint
from vlmcli.models.convert.config import read_model_config
from vlmcli.models.files import ModelFiles, Progress
from vlmcli.models.hub import HubRepo
from vlmcli.models.repo_files import checkpoint_files, choose_gguf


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


def _convert(repo: HubRepo, quant: str | None, staging: Path, ready: Path, on_progress: Progress | None) -> ModelFiles:
    names = checkpoint_files(repo.files)
    if not names:
        raise ModelError(f"{repo.name} holds neither a GGUF model nor a safetensors checkpoint. Choose a GGUF repo.")
    text_type = (quant or DEFAULT_TEXT_TYPE).lower()
    if text_type not in WEIGHT_TYPES:
        raise ModelError(f"{repo.name} cannot be converted to {quant}. Available: {', '.join(WEIGHT_TYPES).upper()}.")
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
