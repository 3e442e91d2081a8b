"""One GGUF file to be written: its keys first, then its tensors, quantised piece by piece."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from vlmcli.models.convert.checkpoint import StoredTensor

_PIECE_ELEMENTS = 1 << 18  # 1 MiB as float32, so the quantiser's temporary arrays stay small.


@dataclass(frozen=True)
class _Tensor:
    source: StoredTensor
    type: TensorType
    rotary_head_rows: int | None

    @property
    def data_bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.source.shape, self.type))

    def pieces(self) -> Iterator[bytes]:
        length, *inner = self.source.shape
        step = self.rotary_head_rows or max(1, _PIECE_ELEMENTS // math.prod(inner))
        for first in range(0, length, step):
            rows = self.source.read(first, min(length, first + step))
            if self.rotary_head_rows:
                # Transformers rotates row i of a head with row i + half; the engine rotates neighbouring rows.
                rows = np.stack(np.split(rows, 2), axis=1).reshape(rows.shape)
            yield gguf.quantize(rows, self.type).tobytes()


class GgufFile:
    def __init__(self, architecture: str, kind: str, name: str, weight_type: str) -> None:
        self.weight_type = TensorType[weight_type.upper()]
        self.keys = gguf.GGUFWriter(None, architecture)
        self.keys.add_type(kind)
        self.keys.add_name(name.encode(errors="replace").decode())  # A folder's name need not be valid Unicode.
        file_type = "ALL_F32" if self.weight_type == TensorType.F32 else f"MOSTLY_{self.weight_type.name}"
        self.keys.add_file_type(gguf.LlamaFileType[file_type])
        self.keys.add_quantization_version(gguf.GGML_QUANT_VERSION)
        self._tensors: list[_Tensor] = []

    @property
    def data_bytes(self) -> int:
        return sum(tensor.data_bytes for tensor in self._tensors)

    @property
    def source_names(self) -> set[str]:
        return {tensor.source.name for tensor in self._tensors}

    def add(
        self, name: str, source: StoredTensor, wanted: TensorType | None = None, *, rotary_head_rows: int | None = None
    ) -> None:
        tensor = _Tensor(
            source, _storable_type(source.shape, self.weight_type if wanted is None else wanted), rotary_head_rows
        )
        self.keys.add_tensor_info(name, source.shape, np.dtype(np.float32), tensor.data_bytes, raw_dtype=tensor.type)
        self._tensors.append(tensor)

    def write_header(self, path: Path) -> None:
        self.keys.add_size_label(gguf.size_label(*self.keys.get_total_parameter_count()))
        try:
            self.keys.write_header_to_file(path)
            self.keys.write_kv_data_to_file()
            self.keys.write_ti_data_to_file()
        finally:
            self.keys.close()

    def write_hollow(self, path: Path) -> None:
        """The header, and a hole in place of the weights: enough to plan with."""
        self.write_header(path)
        sizes = [path.stat().st_size, *(tensor.data_bytes for tensor in self._tensors)]
        os.truncate(path, sum(self.keys.ggml_pad(size, self.keys.data_alignment) for size in sizes))

    def write(self, path: Path, on_written: Callable[[int], None]) -> None:
        self.write_header(path)
        # GGUFWriter takes only whole tensors, so the data is appended here.
        with path.open("ab") as file:
            self.keys.write_padding(file, file.tell())
            for tensor in self._tensors:
                for piece in tensor.pieces():
                    on_written(file.write(piece))
                self.keys.write_padding(file, tensor.data_bytes)
            file.flush()
            os.fsync(file.fileno())


def _storable_type(shape: tuple[int, ...], wanted: TensorType) -> TensorType:
    """The engine needs norms and biases in float32, and quantised rows in whole blocks."""
    if len(shape) == 1:
        return TensorType.F32
    block_elements, _ = gguf.GGML_QUANT_SIZES[wanted]
    return TensorType.F16 if shape[-1] % block_elements else wanted
