"""Models that are on the disk already: checkpoints to convert, and GGUF files to store under a name."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.models.disk import require_space
from vlmcli.models.files import ModelFiles


def checkpoint_at(path: Path) -> Path | None:
    """The checkpoint's folder, if this is it or its weights."""
    if os.path.isfile(path) and path.suffix.lower() == ".safetensors":
        return path.parent
    return path if os.path.isdir(path) and any(path.glob("*.safetensors")) else None


def holds_gguf(path: Path) -> bool:
    return any(path.glob("*.gguf")) if os.path.isdir(path) else path.suffix.lower() == ".gguf" and os.path.isfile(path)


def refuse_checkpoint(path: Path) -> None:
    """Names `convert` only for what it can convert, so that the user is not sent there and back."""
    folder = checkpoint_at(path)
    if folder is None or holds_gguf(path):
        return
    from vlmcli.models.convert.config import read_model_config

    quoted = shlex.quote(str(folder))
    if (folder / "model.gguf").exists():
        raise ModelError(f"{path} is not a GGUF file. It has been converted: give -m {quoted}.")
    read_model_config(folder)
    raise ModelError(f"{folder} holds a checkpoint and no GGUF model. Run `vlmcli convert {quoted}` first.")


def copy_pair(source: Path, destination: Path) -> ModelFiles:
    """Copies, and not links, so that the stored model stays whole whatever happens to the original."""
    from vlmcli.models.pairing import open_pair

    pair = open_pair(source, None)
    shards, projector = pair.text.header.shards, pair.family.header.path
    require_space(destination, sum(path.stat().st_size for path in (*shards, projector)))
    for path in (*shards, projector):
        shutil.copyfile(path, destination / path.name)
    return ModelFiles(destination / shards[0].name, destination / projector.name)
