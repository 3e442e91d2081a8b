"""Checks of a projector's keys and tensors. Each prevents an assertion that would abort the engine."""

from __future__ import annotations

from vlmcli.families.header import Array, Header, Tensor, ValueType

FLOATS = ("F32", "F16", "BF16")
_NOT_MULTIPLIED = ("I8", "I16", "I32", "I64", "F64", "Q8_1", "Q8_K")

_REQUIRED_KEYS = {
    "clip.vision.embedding_length": ValueType.UINT32,
    "clip.vision.attention.head_count": ValueType.UINT32,
    "clip.vision.feed_forward_length": ValueType.UINT32,
    "clip.vision.block_count": ValueType.UINT32,
    "clip.vision.projection_dim": ValueType.UINT32,
    "clip.vision.image_size": ValueType.UINT32,
    "clip.vision.patch_size": ValueType.UINT32,
    "clip.vision.attention.layer_norm_epsilon": ValueType.FLOAT32,
    "clip.vision.image_mean": ValueType.ARRAY,
    "clip.vision.image_std": ValueType.ARRAY,
}
_OPTIONAL_KEYS = {
    "clip.has_vision_encoder": ValueType.BOOL,
    "clip.has_audio_encoder": ValueType.BOOL,
    "clip.use_gelu": ValueType.BOOL,
    "clip.use_silu": ValueType.BOOL,
    "clip.minicpmv_version": ValueType.INT32,
    "clip.minicpmv_query_num": ValueType.UINT32,
    "clip.vision.attention.head_count_kv": ValueType.UINT32,
    "clip.vision.attention.head_dim": ValueType.UINT32,
    "clip.vision.mm_patch_merge_type": ValueType.STRING,
    "clip.vision.image_grid_pinpoints": ValueType.ARRAY,
    "clip.vision.feature_layer": ValueType.ARRAY,
}
_ITEM_TYPES = {
    "clip.vision.image_mean": ValueType.FLOAT32,
    "clip.vision.image_std": ValueType.FLOAT32,
    "clip.vision.image_grid_pinpoints": ValueType.INT32,
    "clip.vision.feature_layer": ValueType.INT32,
}


class Vit:
    """The shape of the vision transformer."""

    def __init__(self, header: Header) -> None:
        _check_keys(header)
        self.header = header
        self.width = header.integer("clip.vision.embedding_length")
        self.heads = header.integer("clip.vision.attention.head_count")
        self.layers = header.integer("clip.vision.block_count")
        self.patch = header.integer("clip.vision.patch_size")
        self.image_size = header.integer("clip.vision.image_size")
        self.head_length = header.integer("clip.vision.attention.head_dim", 0) or self.width // max(1, self.heads)
        if not self.width or not 0 < self.patch < 65536 or self.image_size > 8192:
            raise header.refusal(
                f"its width ({self.width}), patch size ({self.patch}) or image size ({self.image_size}) is out of range"
            )

    def feed_forward_names(self, layer: int) -> tuple[str, str]:
        """The stems of the up and the down projection. Older converters wrote each under the other's name."""
        up, down = f"v.blk.{layer}.ffn_up", f"v.blk.{layer}.ffn_down"
        return (down, up) if self.header.tensor(f"{down}.weight").length(0) == self.width else (up, down)

    def patches_per_side(self, merge: int = 1) -> int:
        """For an encoder with a fixed input size, which `merge` patches a side must divide."""
        side = self.image_size // self.patch
        if not side or side % merge:
            raise self.header.refusal(
                f"its image size of {self.image_size} gives {side} patches a side, which do not merge by {merge}"
            )
        return side


def _check_keys(header: Header) -> None:
    for key in _REQUIRED_KEYS:
        if key not in header.values:
            raise header.refusal(f"its key {key} is missing")
    for key, expected in (_REQUIRED_KEYS | _OPTIONAL_KEYS).items():
        _check_type(header, key, expected)
    for key, expected in _ITEM_TYPES.items():
        array = header.values.get(key)
        if isinstance(array, Array) and array.item_type is not expected:
            raise header.refusal(f"its key {key} holds {array.item_type.name} items, not {expected.name}")
        if isinstance(array, Array) and expected is ValueType.FLOAT32 and array.length < 3:
            raise header.refusal(f"its key {key} has {array.length} values, not 3")


def _check_type(header: Header, key: str, expected: ValueType) -> None:
    found = header.types.get(key, expected)
    if found is not expected:
        raise header.refusal(f"its key {key} has the type {found.name}, not {expected.name}")


def unsigned(header: Header, key: str, default: int | None = None, least: int = 0, most: int = 2**31 - 1) -> int:
    """A key that the engine reads as UINT32, and as nothing else."""
    _check_type(header, key, ValueType.UINT32)
    value = header.integer(key, default)
    if not least <= value <= most:
        raise header.refusal(f"its key {key} is {value}, outside {least} to {most}")
    return value


def expect(header: Header, name: str, *shape: int | None, types: tuple[str, ...] | None = None) -> Tensor:
    """The tensor, if it has this shape (`None` is any length) and one of these types."""
    tensor = header.tensor(name)
    wanted = shape + (1,) * (len(tensor.shape) - len(shape))
    if any(length not in (None, tensor.length(axis)) for axis, length in enumerate(wanted)):
        needed = ", ".join("any" if length is None else str(length) for length in shape)
        raise header.refusal(f"its tensor {name} has the shape {list(tensor.shape)}, but must be [{needed}]")
    if tensor.type.name not in types if types else tensor.type.name in _NOT_MULTIPLIED:
        needed = " or ".join(types or ("a weight type",))
        raise header.refusal(f"its tensor {name} has the type {tensor.type.name}, but must be {needed}")
    return tensor


def vector(header: Header, name: str, length: int, required: bool = True) -> None:
    if required or name in header.tensors:
        expect(header, name, length, types=("F32",))


def norm(header: Header, stem: str, length: int, required: bool = False) -> None:
    vector(header, f"{stem}.weight", length, required)
    vector(header, f"{stem}.bias", length, required)


def linear(header: Header, stem: str, inputs: int, outputs: int | None = None, bias: bool = False) -> int:
    """Check a weight matrix and its bias, required or not, and return its output width."""
    width = expect(header, f"{stem}.weight", inputs, outputs).length(1)
    vector(header, f"{stem}.bias", width, bias)
    return width


def forbid(header: Header, name: str) -> None:
    if name in header.tensors:
        raise header.refusal(f"it has the tensor {name}, which this kind of projector must not have")


def positions(vit: Vit, rows: int, why: str, looked_up: bool = False) -> None:
    """A table that is `looked_up` may be longer, and of any type; one that is added must match exactly."""
    name = "v.position_embd.weight"
    found = expect(vit.header, name, vit.width, None, types=None if looked_up else ("F32",)).length(1)
    if found < rows or (found > rows and not looked_up):
        raise vit.header.refusal(f"its tensor {name} has {found} rows, but {why} needs {rows}")


def rotary(vit: Vit) -> None:
    if vit.heads and vit.head_length % 4:
        raise vit.header.refusal(f"its heads are {vit.head_length} wide, but rotary positions need a multiple of 4")


def transformer(vit: Vit, *, biases: bool = False, fused: bool | None = None, swappable: bool = True) -> None:
    """The patch embedding and every block. `fused` demands one QKV matrix, or three; `None` allows either."""
    header, width = vit.header, vit.width
    if not vit.heads or not vit.head_length:
        raise header.refusal(f"its {vit.heads} heads do not fit its width of {width}")
    unsigned(header, "clip.vision.attention.head_count_kv", vit.heads, vit.heads, vit.heads)
    inner = vit.heads * vit.head_length
    expect(header, "v.patch_embd.weight", vit.patch, vit.patch, 3, width, types=FLOATS)
    vector(header, "v.patch_embd.bias", width, required=False)
    norm(header, "v.pre_ln", width)
    norm(header, "v.post_ln", width)
    for layer in range(vit.layers):
        stem = f"v.blk.{layer}"
        if fused or (fused is None and f"{stem}.attn_qkv.weight" in header.tensors):
            linear(header, f"{stem}.attn_qkv", width, 3 * inner, biases)
        else:
            for part in "qkv":
                linear(header, f"{stem}.attn_{part}", width, inner, biases)
        linear(header, f"{stem}.attn_out", inner, width)
        up, down = vit.feed_forward_names(layer) if swappable else (f"{stem}.ffn_up", f"{stem}.ffn_down")
        raised = linear(header, up, width)
        linear(header, down, raised, width)
        if f"{stem}.ffn_gate.weight" in header.tensors:
            linear(header, f"{stem}.ffn_gate", width, raised)
        for name in ("ln1", "ln2", "ls1", "ls2"):
            norm(header, f"{stem}.{name}", width)
