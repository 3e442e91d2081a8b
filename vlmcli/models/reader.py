"""Read a GGUF header quickly, and refuse a damaged one cleanly.

`gguf.GGUFReader` builds an array for every vocabulary entry, which takes seconds. This reader steps over them.
"""

from __future__ import annotations

import errno
import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vlmcli.errors import DoesNotFitError, ModelError
from vlmcli.families.engine_types import TENSOR_TYPES
from vlmcli.families.header import Array, Header, Tensor, ValueType
from vlmcli.system.heap import allocation_advice

_CODES = dict(zip(ValueType, "BbHhIif?..Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL)
_TOKENS = "tokenizer.ggml.tokens"
# Far above any real model, and low enough that a damaged count costs well under a second.
_MAX_ENTRIES = 1 << 16
_MAX_STRINGS = 1 << 21
_MAX_KEPT_ITEMS = 4096
_MAX_KEPT_TEXT = 1 << 20


def read_header(path: Path) -> Header:
    """The header of a model, named by any of its shards."""
    match = _SHARD.fullmatch(path.name)
    header = _read_file(path)
    count = header.integer("split.count", 0)
    if count <= 1:
        return header
    if match is None or int(match[3]) != count:
        raise ModelError(f"{path} is one of {count} shards. Name each like NAME-00001-of-{count:05}.gguf.")
    shards = tuple(path.with_name(f"{match[1]}-{number:05}-of-{match[3]}.gguf") for number in range(1, count + 1))
    for shard in shards:
        if not shard.exists():
            raise ModelError(f"{shard} is missing: the model has {count} shards. Download it into the same folder.")
    parts = [header if shard == path else _read_file(shard) for shard in shards]
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    return replace(parts[0], tensors=tensors, shards=shards)


def is_later_shard(path: Path) -> bool:
    match = _SHARD.fullmatch(path.name)
    return match is not None and int(match[2]) > 1


def missing_tokens(header: Header, texts: Iterable[str]) -> list[str]:
    tokens = header.values[_TOKENS]
    assert isinstance(tokens, Array)
    entries = {text: _LENGTH.pack(len(text.encode())) + text.encode() for text in texts}
    with _mapped(header.path) as data:
        return [text for text, entry in entries.items() if data.find(entry, tokens.start, tokens.end) < 0]


def token_text(header: Header, key: str) -> str:
    """The spelling of the token whose number `key` holds, or nothing."""
    tokens, number = header.values[_TOKENS], header.values.get(key)
    assert isinstance(tokens, Array)
    if not isinstance(number, int) or not 0 <= number < tokens.length or tokens.item_type is not ValueType.STRING:
        return ""
    with _mapped(header.path) as data:
        cursor = _Cursor(header.path, data, tokens.start)
        cursor.skip_strings(number)
        return cursor.string()


def token_texts(header: Header) -> Iterator[str]:
    tokens = header.values[_TOKENS]
    assert isinstance(tokens, Array)
    with _mapped(header.path) as data:
        cursor = _Cursor(header.path, data, tokens.start)
        yield from (cursor.string() for _ in range(tokens.length * (tokens.item_type is ValueType.STRING)))


def tensor_place(header: Header, name: str) -> tuple[Path, int] | None:
    """The file that holds a tensor's data, and where in it they start."""
    for shard in header.shards:
        with _mapped(shard) as data:
            cursor = _Cursor(shard, data, 4)
            part = _parse(cursor)
        if name in part.tensors:
            alignment = part.integer("general.alignment", 32)
            earlier = list(part.tensors.values())[: list(part.tensors).index(name)]
            return shard, sum(size + -size % alignment for size in (cursor.offset, *(one.size for one in earlier)))
    return None


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is not a file. Give the path of a GGUF file.")
        with path.open("rb") as file:
            _check_magic(path, file.read(256))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield data
    except (OSError, MemoryError) as error:
        if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
            raise DoesNotFitError(f"Memory ran out while reading {path}. {allocation_advice()}") from None
        raise ModelError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None


def _check_magic(path: Path, start: bytes) -> None:
    if start.startswith(b"GGUF"):
        return
    if start.startswith(b"version https://git-lfs"):
        what = "a Git LFS pointer. Run `git lfs pull`, or use `vlmcli pull`"
    elif start.lstrip().startswith(b"<"):
        what = "a web page. Download the file itself, or use `vlmcli pull`"
    elif b"GGUF".startswith(start):
        what = "empty or incomplete. Download it again"
    else:
        what = "of another format. Give a .gguf file; `vlmcli convert` turns a SmolVLM checkpoint into one"
    raise ModelError(f"{path} is not a GGUF file: it is {what}.")


def _read_file(path: Path) -> Header:
    with _mapped(path) as data:
        cursor = _Cursor(path, data, 4)
        try:
            return _parse(cursor)
        except (struct.error, OverflowError):
            raise cursor.incomplete() from None


def _parse(cursor: _Cursor) -> Header:
    version, tensor_count, value_count = cursor.unpack("IQQ")
    if version not in (2, 3):
        raise ModelError(f"{cursor.path} has GGUF version {version}, which is unsupported. Download a newer file.")
    if max(tensor_count, value_count) > _MAX_ENTRIES:
        raise cursor.damaged(f"it declares {tensor_count} tensors and {value_count} keys")
    values: dict[str, object] = {}
    types: dict[str, ValueType] = {}
    for _ in range(value_count):
        key = cursor.string()
        if not key or key in values:
            raise cursor.damaged(f"the key {key[:80]!r} is empty or repeated")
        types[key] = cursor.value_type()
        values[key] = cursor.value(types[key])
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise cursor.damaged("its alignment is not a power of two")

    tensors: dict[str, Tensor] = {}
    next_offset = data_bytes = 0
    for _ in range(tensor_count):
        name = cursor.string()
        if name in tensors or len(name.encode()) >= 64:
            raise cursor.damaged(f"the tensor name {name[:80]!r} is repeated or too long")
        tensors[name] = cursor.tensor(name)
        if cursor.unpack("Q")[0] != next_offset:
            raise cursor.damaged(f"the tensor {name!r} does not start where the one before it ends")
        data_bytes = next_offset + tensors[name].size
        next_offset = data_bytes + -data_bytes % alignment
    needed = cursor.offset + -cursor.offset % alignment + data_bytes
    if tensors and len(cursor.data) < needed:
        raise ModelError(
            f"{cursor.path} is incomplete: it has {len(cursor.data)} of {needed} bytes. Download it again."
        )
    return Header(cursor.path, values, types, tensors, (cursor.path,))


class _Cursor:
    def __init__(self, path: Path, data: mmap.mmap, offset: int) -> None:
        self.path, self.data, self.offset = path, data, offset

    def incomplete(self) -> ModelError:
        return ModelError(f"{self.path} is incomplete: it ends inside its header. Download it again.")

    def damaged(self, fault: str) -> ModelError:
        return ModelError(f"{self.path} is damaged: {fault}. Download it again.")

    def skip(self, size: int) -> None:
        self.offset += size
        if self.offset > len(self.data):
            raise self.incomplete()

    def unpack(self, codes: str) -> tuple[int, ...]:
        items = struct.unpack_from("<" + codes, self.data, self.offset)
        self.offset += struct.calcsize("<" + codes)
        return items

    def string(self) -> str:
        (length,) = self.unpack("Q")
        start = self.offset
        self.skip(length)
        return self.data[start : start + min(length, _MAX_KEPT_TEXT)].decode(errors="replace")

    def skip_strings(self, count: int) -> None:
        data, offset, length_at = self.data, self.offset, _LENGTH.unpack_from
        for _ in range(count):
            offset += 8 + length_at(data, offset)[0]
        self.skip(offset - self.offset)

    def value_type(self) -> ValueType:
        (number,) = self.unpack("I")
        if number not in _CODES:
            raise self.damaged(f"a key has the unknown type {number}")
        return ValueType(number)

    def value(self, kind: ValueType) -> object:
        if kind is ValueType.STRING:
            return self.string()
        if kind is not ValueType.ARRAY:
            return self.unpack(_CODES[kind])[0]
        item_type, (length,) = self.value_type(), self.unpack("Q")
        start, items = self.offset, None
        if item_type is ValueType.ARRAY or (item_type is ValueType.STRING and length > _MAX_STRINGS):
            raise self.damaged(f"it declares an array of {length} {item_type.name} items")
        if item_type is ValueType.STRING:
            self.skip_strings(length)
        elif length <= _MAX_KEPT_ITEMS:
            items = self.unpack(f"{length}{_CODES[item_type]}")
        else:
            self.skip(length * struct.calcsize("<" + _CODES[item_type]))
        return Array(item_type, length, start, self.offset, items)

    def tensor(self, name: str) -> Tensor:
        (rank,) = self.unpack("I")
        if not 1 <= rank <= 4:
            raise self.damaged(f"the tensor {name!r} has {rank} dimensions")
        shape, (number,) = self.unpack(f"{rank}Q"), self.unpack("I")
        if number not in TENSOR_TYPES:
            raise ModelError(
                f"{self.path} stores {name!r} as tensor type {number}, which is unsupported by the engine. "
                "Choose another quantisation."
            )
        if shape[0] % TENSOR_TYPES[number].block_elements or not all(shape):
            raise self.damaged(f"the tensor {name!r} has the shape {list(shape)} as {TENSOR_TYPES[number].name}")
        return Tensor(shape, TENSOR_TYPES[number])
