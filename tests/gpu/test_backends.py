"""What needs no GPU: which devices are used, what they take, and the words of a failed allocation."""

import json
import sys

import pytest

from vlmcli.engine import install
from vlmcli.engine.allocation import failed_allocation
from vlmcli.machine.gpus import reserved_gpu_bytes
from vlmcli.planning.backends import driver_ram_bytes, driver_vram_bytes, ram_share, usable_devices
from vlmcli.planning.terms import Device
from vlmcli.system.units import GIB


def device(name, **facts):
    return Device(name, name.rstrip("0123456789"), 8 * GIB, 8 * GIB, 8 * GIB, **facts)


CARD, TWIN = (device(name, bus_id="0000:01:00.0") for name in ("cuda0", "vulkan0"))
BUILT_IN, METAL, REMOTE = device("vulkan1", unified=True), device("metal0", unified=True), device("rpc0")


@pytest.mark.parametrize(
    ("found", "backend", "used"),
    [
        ([CARD, TWIN, BUILT_IN], None, [CARD]),
        ([CARD, TWIN, BUILT_IN], "vulkan", [TWIN]),
        ([CARD, BUILT_IN], "vulkan", [BUILT_IN]),
        ([METAL, REMOTE], None, [METAL, REMOTE]),
        ([REMOTE, device("rpc1")], None, [REMOTE, device("rpc1")]),
        ([device("rocm0", unified=True), BUILT_IN], None, [device("rocm0", unified=True)]),
    ],
)
def test_devices_are_chosen_as_the_engine_chooses_them(found, backend, used):
    assert usable_devices(found, backend) == used


@pytest.mark.parametrize("name", ["rocm0", "musa0", "sycl0", "unheard0"])
def test_every_local_backend_has_an_allowance(name):
    assert driver_ram_bytes([device(name)]) == driver_ram_bytes([CARD, device("cuda1")]) > 0
    assert driver_vram_bytes(device(name)) > 0


def test_an_integrated_gpu_fills_its_own_memory_before_ram(tmp_path):
    folder = tmp_path / "sys/bus/pci/devices/0000:c5:00.0"
    folder.mkdir(parents=True)
    (folder / "mem_info_vram_total").write_text(f"{4 * GIB}\n")
    (folder / "mem_info_vram_used").write_text(f"{GIB}\n")
    apu = device("vulkan0", unified=True, dedicated=reserved_gpu_bytes("0000:c5:00.0", tmp_path))
    terms = {"model_weights": 3 * GIB, "kv_cache": GIB}
    assert [ram_share(one, terms).total() for one in (apu, METAL, CARD)] == [GIB, 4 * GIB, 0]
    assert not ram_share(apu, {"kv_cache": GIB})


@pytest.mark.parametrize(
    "line",
    [
        "CUDA error: out of memory",
        "ROCm error: CUBLAS_STATUS_ALLOC_FAILED",
        "CUDA error: the resource allocation failed",
        "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9.00 MiB on device 0: cudaMalloc failed: out of memory",
        "ggml_vulkan: Device memory allocation of size 1073741824 failed.",
        "  what():  vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)",
        "terminate called after throwing an instance of 'std::bad_alloc'",
    ],
)
def test_a_failed_allocation_is_found_before_the_abort(line):
    assert failed_allocation([line, "  current device: 0, in function alloc", "ggml-cuda.cu:119: CUDA error"]) == line


def test_other_failures_are_no_lack_of_memory():
    log = ["WARNING: failed to allocate 64.00 MB of pinned memory", "CUDA error: misaligned address", "in alloc()"]
    assert failed_allocation(log) is None


def test_a_new_engine_keeps_the_gpu_that_the_old_one_had(tmp_path, monkeypatch):
    for name in ("libggml-base.so", "libggml-cpu-haswell.so", "libggml-rpc.so", "libggml-hip.so", "libggml-hip.so.0"):
        (tmp_path / name).touch()
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    assert install.gpu_backends() == ["rocm"]
    assert "-DGGML_HIP=ON" in install.rebuild_command()


@pytest.mark.skipif(sys.platform != "linux", reason="the wheels' names are Linux's")
def test_a_wheel_at_hand_comes_before_a_compile(tmp_path, monkeypatch):
    about = tmp_path / "site" / "vlmcli-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: vlmcli\nVersion: 1.0\n")
    (about / "direct_url.json").write_text(json.dumps({"url": (tmp_path / "vlmcli-1.0-py3-none-any.whl").as_uri()}))
    monkeypatch.syspath_prepend(about.parent)
    assert "CMAKE_ARGS" in install.rebuild_command("cpu")
    for machine in ("x86_64", "aarch64"):
        (tmp_path / f"llama_cpp_python-0.3.38-py3-none-manylinux_2_28_{machine}.whl").touch()
    assert f"--no-deps {tmp_path}/llama_cpp_python-0.3.38-" in install.rebuild_command("cpu")
    assert "-DGGML_VULKAN=ON" in install.rebuild_command("vulkan")
