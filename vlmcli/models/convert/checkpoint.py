"""Reads a checkpoint's safetensors files a few rows at a time.

The safetensors package is not used: its numpy side cannot read bfloat16, which is how SmolVLM is stored.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlmcli.errors import ModelError
from vlmcli.models.convert.config import Config, damaged, read_model_config, unreadable, unsupported

_STORAGE: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype("<u2")}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


@dataclass(frozen=True)
class StoredTensor:
    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read_rows(self, first: int, count: int) -> NDArray[np.float32]:
        """Rows of the last dimension, as float32."""
        storage, width = _STORAGE[self.dtype], self.shape[-1]
        row_bytes = width * storage.itemsize
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset + first * row_bytes)
                data = file.read(count * row_bytes)
        except OSError as error:
            raise unreadable(self.path, error) from error
        if len(data) < count * row_bytes:
            raise damaged(self.path, f"it ends inside {self.name}")
        stored = np.frombuffer(data, storage).reshape(count, width)
        # A bfloat16 is the upper half of a float32.
        rows = (stored.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else stored.astype(np.float32)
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
        self.tensors = {tensor.name: tensor for path in _weight_files(folder) for tensor in _read_header(path)}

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


def _read_header(path: Path) -> list[StoredTensor]:
    try:
        file_bytes = path.stat().st_size
        with path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if header_bytes > min(file_bytes - _LENGTH_BYTES, _MAX_HEADER_BYTES):
                raise damaged(path, "it has no whole safetensors header (it may be a Git LFS pointer)")
            header = file.read(header_bytes)
    except OSError as error:
        raise unreadable(path, error) from error
    try:
        entries = {name: entry for name, entry in json.loads(header).items() if name != "__metadata__"}
        return [_locate(path, _LENGTH_BYTES + header_bytes, file_bytes, name, entry) for name, entry in entries.items()]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, "its safetensors header is malformed") from error


def _locate(path: Path, data_start: int, file_bytes: int, name: str, entry: dict[str, Any]) -> StoredTensor:
    dtype, shape = str(entry["dtype"]), tuple(map(int, entry["shape"]))
    begin, end = map(int, entry["data_offsets"])
    if dtype not in _STORAGE:
        raise unsupported(f"{name}, which is stored as {dtype}")
    if begin < 0 or min(shape, default=0) < 1 or end - begin != math.prod(shape) * _STORAGE[dtype].itemsize:
        raise damaged(path, f"the size of {name} does not match its shape")
    if data_start + end > file_bytes:
        raise damaged(path, f"it has {file_bytes} bytes, and {name} ends at byte {data_start + end}")
    return StoredTensor(name, path, data_start + begin, dtype, shape)
