"""What a GGUF file says about itself, without its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from vlmcli.errors import ModelError


class ValueType(IntEnum):
    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12


@dataclass(frozen=True)
class Array:
    """`items` is `None` for strings and long arrays; those are left in the file, between `start` and `end`."""

    item_type: ValueType
    length: int
    start: int
    end: int
    items: tuple[float, ...] | None


@dataclass(frozen=True)
class TensorType:
    name: str
    block_elements: int
    block_bytes: int


@dataclass(frozen=True)
class Tensor:
    """`shape` is in ggml's order: the length of a row comes first."""

    shape: tuple[int, ...]
    type: TensorType

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.type.block_elements * self.type.block_bytes

    def length(self, axis: int) -> int:
        return self.shape[axis] if axis < len(self.shape) else 1


@dataclass(frozen=True, eq=False)
class Header:
    """The header of one file, or of all the shards of one model."""

    path: Path
    values: Mapping[str, object]
    types: Mapping[str, ValueType]
    tensors: Mapping[str, Tensor]
    shards: tuple[Path, ...]

    @cached_property
    def weight_bytes(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())

    @cached_property
    def largest_tensor_bytes(self) -> int:
        return max((tensor.size for tensor in self.tensors.values()), default=0)

    def integer(self, key: str, default: int | None = None) -> int:
        value = self.values.get(key, default)
        if not isinstance(value, int) or value < 0:
            raise self.refusal(f"its key {key} is {'missing' if value is None else 'not a whole number'}")
        return value

    def text(self, key: str) -> str:
        value = self.values.get(key, "")
        if not isinstance(value, str):
            raise self.refusal(f"its key {key} is not text")
        return value

    def integers(self, key: str) -> tuple[int, ...]:
        """The items of an array, a single number as one item, or nothing."""
        value = self.values.get(key, ())
        items = value.items if isinstance(value, Array) else (value,) if isinstance(value, int) else value
        if not isinstance(items, tuple) or not all(isinstance(item, int) for item in items):
            raise self.refusal(f"its key {key} does not hold whole numbers")
        return items

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise self.refusal(f"its tensor {name} is missing")
        return self.tensors[name]

    def refusal(self, fault: str) -> ModelError:
        return ModelError(f"{self.path} cannot be used: {fault}. Download or convert it again.")
