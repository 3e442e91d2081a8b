"""Devices, from ggml's backend API: one path for CUDA, Metal, Vulkan and RPC."""

from __future__ import annotations

from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_void_p

from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.child.native import ggml, llama, logged_errors
from vlmcli.engine.protocol import DeviceInfo, Probe, Probed

_GPU, _INTEGRATED_GPU = 1, 2
_BACKEND_NAMES = {"mtl": "metal"}


def probe(request: Probe) -> Probed:
    faults = [fault for server in request.rpc_servers if (fault := _add_rpc_server(server))]
    faults += logged_errors()  # A backend that cannot start, for want of a driver say, only logs that.
    devices = []
    for index in range(ggml("ggml_backend_dev_count", c_size_t)):
        device = c_void_p(ggml("ggml_backend_dev_get", c_void_p, c_size_t(index)))
        kind = ggml("ggml_backend_dev_type", c_int, device)
        if kind in (_GPU, _INTEGRATED_GPU):
            devices.append(_describe(device, kind))
    # Beside a real GPU, an integrated one would only slow the model down.
    devices = [device for device in devices if not device.unified] or devices
    return Probed(tuple(devices), tuple(faults), llama.llama_print_system_info().decode(errors="replace"))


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


def _describe(device: c_void_p, kind: int) -> DeviceInfo:
    free, total = c_size_t(0), c_size_t(0)
    ggml("ggml_backend_dev_memory", None, device, byref(free), byref(total))
    buffer_type = c_void_p(ggml("ggml_backend_dev_buffer_type", c_void_p, device))
    registry = c_void_p(ggml("ggml_backend_dev_backend_reg", c_void_p, device))
    backend = ggml("ggml_backend_reg_name", c_char_p, registry).decode().lower().split("[")[0]
    backend = _BACKEND_NAMES.get(backend, backend)
    return DeviceInfo(
        name=ggml("ggml_backend_dev_name", c_char_p, device).decode(),
        backend=backend,
        description=ggml("ggml_backend_dev_description", c_char_p, device).decode(errors="replace"),
        free=free.value,
        total=total.value,
        max_buffer=ggml("ggml_backend_buft_get_max_size", c_size_t, buffer_type),
        unified=kind == _INTEGRATED_GPU or backend == "metal",
    )
