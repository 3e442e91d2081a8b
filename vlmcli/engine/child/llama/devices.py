"""Devices, from ggml's backend API: one path for CUDA, Metal, Vulkan and RPC."""

from __future__ import annotations

from bisect import bisect_left
from ctypes import CFUNCTYPE, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.child.llama.native import ggml, llama, logged_errors
from vlmcli.engine.protocol import Probe, Probed
from vlmcli.machine.gpus import nvidia_used_bytes, reserved_gpu_bytes
from vlmcli.planning.terms import Device
from vlmcli.system.units import GIB, MIB

_GPU, _INTEGRATED_GPU = 1, 2
_BACKEND_NAMES = {"mtl": "metal"}
_LARGEST_CONTEXT = GIB  # A larger rise in used VRAM came from another program.
_F32, _F32_BYTES = 0, 4


class _Properties(Structure):
    """`ggml_backend_dev_props`."""

    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("free", c_size_t),
        ("total", c_size_t),
        ("kind", c_int),
        ("bus_id", c_char_p),
        ("capabilities", c_bool * 8),
    )


class _ContextParameters(Structure):
    """`ggml_init_params`."""

    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def probe(request: Probe) -> Probed:
    faults = logged_errors()  # A backend that cannot start, for want of a driver say, only logs that.
    faults += [fault for server in request.rpc_servers if (fault := _add_rpc_server(server))]
    count = ggml("ggml_backend_dev_count", c_size_t)
    handles = (c_void_p(ggml("ggml_backend_dev_get", c_void_p, c_size_t(index))) for index in range(count))
    gpus = [handle for handle in handles if ggml("ggml_backend_dev_type", c_int, handle) in (_GPU, _INTEGRATED_GPU)]
    features = llama.llama_print_system_info().decode(errors="replace")
    return Probed(tuple(map(_describe, gpus)), tuple(faults), features)


def by_name(name: str) -> int:
    device: int | None = ggml("ggml_backend_dev_by_name", c_void_p, name.encode())
    if device is None:
        raise FatalError("backend", f"The device {name} is gone")
    return device


def _add_rpc_server(server: str) -> str | None:
    rpc = c_void_p(ggml("ggml_backend_reg_by_name", c_void_p, b"RPC"))
    if not rpc:
        return "the engine was built without -DGGML_RPC=ON"
    add = ggml("ggml_backend_reg_get_proc_address", c_void_p, rpc, b"ggml_backend_rpc_add_server")
    registry = c_void_p(CFUNCTYPE(c_void_p, c_char_p)(add)(server.encode()))
    if not registry:
        logged_errors()
        return f"no RPC server answers at {server}"
    ggml("ggml_backend_register", None, registry)
    return None


def _describe(device: c_void_p) -> Device:
    registry = c_void_p(ggml("ggml_backend_dev_backend_reg", c_void_p, device))
    backend = ggml("ggml_backend_reg_name", c_char_p, registry).decode().lower().split("[")[0]
    backend = _BACKEND_NAMES.get(backend, backend)
    # CUDA makes its context when it is first asked about memory, and has no call that tells its size.
    before = nvidia_used_bytes() if backend == "cuda" else {}
    facts = _Properties()
    ggml("ggml_backend_dev_get_props", None, device, byref(facts))
    bus_id = (facts.bus_id or b"").decode()
    context = nvidia_used_bytes().get(bus_id, 0) - before[bus_id] if bus_id in before else 0
    context = min(max(0, context), _LARGEST_CONTEXT)
    unified = facts.kind == _INTEGRATED_GPU or backend == "metal"
    return Device(
        name=facts.name.decode(),
        backend=backend,
        description=facts.description.decode(errors="replace"),
        free=facts.free + context,
        total=facts.total,
        max_buffer=_largest_vulkan_tensor(device, facts.total) if backend == "vulkan" else _largest_buffer(device),
        unified=unified,
        bus_id=bus_id,
        context_bytes=context,
        dedicated=reserved_gpu_bytes(bus_id) if unified and bus_id else 0,
    )


def _largest_buffer(device: c_void_p) -> int:
    buffer_type = c_void_p(ggml("ggml_backend_dev_buffer_type", c_void_p, device))
    return int(ggml("ggml_backend_buft_get_max_size", c_size_t, buffer_type))


def _largest_vulkan_tensor(device: c_void_p, total: int) -> int:
    """Vulkan's largest buffer is only the size that it pools small tensors in. The limit shows in what it refuses."""
    context = c_void_p(ggml("ggml_init", c_void_p, _ContextParameters(MIB, None, True)))

    def is_refused(mebibytes: int) -> bool:
        shape = c_int64(MIB // _F32_BYTES), c_int64(mebibytes)
        tensor = c_void_p(ggml("ggml_new_tensor_2d", c_void_p, context, _F32, *shape))
        squared = c_void_p(ggml("ggml_sqr", c_void_p, context, tensor))
        return not ggml("ggml_backend_dev_supports_op", c_bool, device, squared)

    largest = bisect_left(range(1, total // MIB + 1), True, key=is_refused)
    ggml("ggml_free", None, context)
    return largest * MIB
