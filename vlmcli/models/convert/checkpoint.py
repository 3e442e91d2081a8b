"""Reads a checkpoint's safetensors files a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # Teaches numpy bfloat16, which is how these checkpoints are stored.
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from vlmcli.errors import ModelError
from vlmcli.models.convert.config import Config, damaged, read_model_config, unreadable, unsupported

_FLOAT_TYPES = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class StoredTensor:
    name: str
    path: Path
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """A range of the first dimension. The file is mapped anew each time, so what was read does not stay in RAM."""
        with _opened(self.path) as file:
            rows: NDArray[np.float32] = file.get_slice(self.name)[start:stop].astype(np.float32)
        if not np.isfinite(rows).all():
            raise damaged(self.path, f"{self.name} holds values that are not finite")
        return rows


class Checkpoint:
    """A folder with `config.json` and safetensors weights."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ModelError(f"{folder} is not a folder. Give the folder with config.json and the safetensors files.")
        self.folder = folder
        self.config = read_model_config(folder)
        self.tensors = {tensor.name: tensor for path in _weight_files(folder) for tensor in _tensors_in(path)}

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> StoredTensor:
        """The named tensor, which must have the shape that the configuration implies."""
        tensor = self.tensors.get(name)
        if tensor is None:
            raise damaged(self.folder, f"it lacks the tensor {name}")
        if shape is not None and tensor.shape != shape:
            raise damaged(tensor.path, f"{name} has the shape {tensor.shape}, but config.json implies {shape}")
        return tensor

    def require_all_used(self, prefix: str, used: set[str]) -> None:
        """A tensor left behind would give a model that loads and answers wrongly."""
        for name in self.tensors:
            if name.startswith(prefix) and name not in used and not name.endswith(".inv_freq"):
                raise unsupported(f"a model with the extra tensor {name}")


def _weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or not index.exists():
        return [single]
    names = {Path(str(name)).name for name in Config.read(index).section("weight_map").values.values()}
    return [folder / name for name in sorted(names)]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from error
    except SafetensorError as error:
        raise damaged(path, f"it is not a whole safetensors file, and may be a Git LFS pointer ({error})") from error


def _tensors_in(path: Path) -> Iterator[StoredTensor]:
    with _opened(path) as file:
        for name in file.offset_keys():
            part = file.get_slice(name)
            if part.get_dtype() not in _FLOAT_TYPES or min(part.get_shape(), default=0) < 1:
                raise unsupported(f"{name}, which is stored as {part.get_dtype()} of the shape {part.get_shape()}")
            yield StoredTensor(name, path, tuple(part.get_shape()))
