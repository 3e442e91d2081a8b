"""What a GPU backend takes beside the buffers that the engine reports, and which devices are worth using."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from vlmcli.families.header import Header
from vlmcli.planning.terms import Device
from vlmcli.system.units import MIB


@dataclass(frozen=True)
class _Backend:
    driver_ram: int = 0  # Its libraries and their state, in the engine's process.
    kernels: int = 0  # On the device: code that is loaded on first use, and library workspaces.
    converts_operands: bool = False  # A matrix product works on half-precision copies, from a pool of its own.


_CUDA = _Backend(driver_ram=768 * MIB, kernels=256 * MIB, converts_operands=True)
_BACKENDS = {
    "cuda": _CUDA,
    "rocm": _CUDA,  # ROCm and MUSA are the CUDA backend's code, and SYCL is a port of it.
    "musa": _CUDA,
    "sycl": _CUDA,
    "vulkan": _Backend(driver_ram=320 * MIB, kernels=64 * MIB, converts_operands=True),
    "metal": _Backend(driver_ram=64 * MIB, kernels=64 * MIB),
    "rpc": _Backend(),
}
_F16_BYTES = 2


def _backend(device: Device) -> _Backend:
    return _BACKENDS.get(device.backend, _CUDA)


def usable_devices(found: Sequence[Device], backend: str | None) -> list[Device]:
    """The engine's own choice: each card once, and an integrated GPU only where there is no local card."""
    devices: list[Device] = []
    for device in found:
        is_twin = bool(device.bus_id) and any(device.bus_id == other.bus_id for other in devices)
        if backend in (None, device.backend) and not is_twin:
            devices.append(device)
    has_card = any(not device.unified and device.backend != "rpc" for device in devices)
    # Two backends can see one integrated GPU, with no address to tell it by.
    shared = None if has_card else next((device.backend for device in devices if device.unified), None)
    return [device for device in devices if not device.unified or device.backend == shared]


def driver_ram_bytes(devices: Iterable[Device]) -> int:
    return sum({device.backend: _backend(device).driver_ram for device in devices}.values())


def driver_vram_bytes(device: Device) -> int:
    """Taken once on a device that is used at all."""
    return device.context_bytes + _backend(device).kernels


def scratch_bytes(device: Device, header: Header, rows: int) -> int:
    """The pool of the encoder or the language model, for a batch of this many patches or tokens."""
    return rows * _widest_product(header) * _F16_BYTES if _backend(device).converts_operands else 0


@lru_cache(maxsize=64)
def _widest_product(header: Header) -> int:
    """The most inputs and outputs of a layer's matrix."""
    matrices = (tensor.shape for name, tensor in header.tensors.items() if "blk." in name and len(tensor.shape) > 1)
    return max((shape[0] + shape[1] for shape in matrices), default=0)


def ram_share(device: Device, terms: Mapping[str, int]) -> Counter[str]:
    """What these terms on a device take of RAM. An integrated GPU first fills the memory that is set aside for it."""
    total = sum(terms.values())
    if not device.unified or total <= device.dedicated:
        return Counter()
    return Counter({name: -(-size * (total - device.dedicated) // total) for name, size in terms.items()})
