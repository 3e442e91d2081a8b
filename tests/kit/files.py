"""A GGUF file in the making: keys and tensor shapes that a test may change before it is written."""

import math
import zlib
from dataclasses import dataclass, field

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
_POOL_ELEMENTS = 1 << 18
# The gguf package cannot quantise to these, but any bits are valid. Each has the place of a block's f16 scales, and
# what those are divided by, so that random bits give weights around zero, of about the wanted size.
_SUPER_BLOCKS = {
    "Q2_K": (80, (12, 8)),
    "Q3_K": (108, (43,)),
    "Q4_K": (0, (150, 20)),
    "Q5_K": (0, (465, 30)),
    "Q6_K": (208, (1400,)),
    "IQ4_XS": (0, (1250,)),
}


@dataclass
class Draft:
    """Shapes are in ggml's order. A key's value is a plain Python value, or a pair of it and its GGUF type."""

    architecture: str
    keys: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)
    contents: dict = field(default_factory=dict)  # Float32 arrays that take the place of random weights.
    weights: str = "F16"
    seed: int = 0
    constants: dict = field(default_factory=dict)  # Float32 tensors that hold one value.

    def matrix(self, stem, inputs, outputs, bias=False):
        block = gguf.GGML_QUANT_SIZES[Type[self.weights]][0]
        self.tensors[f"{stem}.weight"] = ((inputs, outputs), "F16" if inputs % block else self.weights)
        if bias:
            self.floats(f"{stem}.bias", outputs)

    def norm(self, stem, width, bias=True):
        self.floats(f"{stem}.weight", width)
        if bias:
            self.floats(f"{stem}.bias", width)

    def floats(self, name, *shape):
        self.tensors[name] = (shape, "F32")

    def write(self, path, sparse=False):
        """A `sparse` file has its full size, but only the header takes up disk."""
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            _add_key(writer, key, value)
        sizes = {name: _size(shape, kind) for name, (shape, kind) in self.tensors.items()}
        for name, (shape, kind) in self.tensors.items():
            writer.add_tensor_info(name, shape[::-1], np.dtype(np.float32), sizes[name], raw_dtype=Type[kind])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        with open(path, "r+b") as file:
            file.seek(0, 2)
            for name, size in sizes.items():
                file.seek(-file.tell() % 32, 1)
                if sparse:
                    file.seek(size, 1)
                    continue
                pool = self._pool(name)
                for start in range(0, size, len(pool)):
                    file.write(pool[: size - start])
            file.truncate(file.tell() + -file.tell() % 32)
        return path

    def write_shards(self, path, count):
        names, paths = list(self.tensors), []
        for index in range(count):
            keys = {
                "split.no": (index, gguf.GGUFValueType.UINT16),
                "split.count": (count, gguf.GGUFValueType.UINT16),
                "split.tensors.count": (len(names), gguf.GGUFValueType.INT32),
            }
            tensors = {name: self.tensors[name] for name in names[index::count]}
            shard = Draft(self.architecture, (self.keys if index == 0 else {}) | keys, tensors, self.contents)
            paths.append(shard.write(path.with_name(f"{path.stem}-{index + 1:05}-of-{count:05}.gguf")))
        return paths

    def _pool(self, name):
        """Bytes that are repeated to fill the tensor, scaled so that activations keep their size."""
        shape, kind = self.tensors[name]
        if name in self.contents:
            return self.contents[name].astype(np.float32).tobytes()
        if name in self.constants:
            return np.full(shape, self.constants[name], np.float32).tobytes()
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        count = min(math.prod(shape), _POOL_ELEMENTS)
        scale = 1 / math.sqrt(math.prod(shape[:-1])) if len(shape) > 1 else 0.1
        if kind in _SUPER_BLOCKS:
            place, spreads = _SUPER_BLOCKS[kind]
            blocks = random.integers(0, 256, (count // 256, _size((256,), kind)), np.uint8)
            blocks[:, place : place + 2 * len(spreads)] = (scale / np.array(spreads)).astype(np.float16).view(np.uint8)
            return blocks.tobytes()
        values = random.standard_normal(count, np.float32) * np.float32(scale)
        if len(shape) == 1 and name.endswith("weight"):
            values += 1
        return gguf.quantize(values, Type[kind]).tobytes()


def _size(shape, kind):
    elements, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    return math.prod(shape) // elements * size


def _add_key(writer, key, value):
    if isinstance(value, tuple):
        writer.add_key_value(key, *value)
    elif isinstance(value, list):
        writer.add_array(key, value)
    else:
        adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        adders[type(value)](key, value)
