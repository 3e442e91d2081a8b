"""Allocations that really fail on a real GPU."""

import pytest

from tests.asking import ask, noise
from tests.kit import make_pair
from tests.sabotage import sabotage

LOADING, DECODING = "llama.native.llama.llama_model_load_from_file", "llama.native.llama.llama_process"
# As another program would, after the plan was made.
TAKE_ALL_BUT = """
from ctypes import byref, c_size_t, c_void_p
from vlmcli.engine.child.llama.native import ggml
device = c_void_p(ggml("ggml_backend_dev_by_name", c_void_p, {name!r}.encode()))
kind, free = c_void_p(ggml("ggml_backend_dev_buffer_type", c_void_p, device)), c_size_t()
while {condition}:
    ggml("ggml_backend_dev_memory", None, device, byref(free), byref(c_size_t()))
    spare = free.value - ({mib} << 20)
    if spare < 2 << 20:
        break
    assert ggml("ggml_backend_buft_alloc_buffer", c_void_p, kind, c_size_t(max(spare // 2, 2 << 20)))
"""


@pytest.fixture(scope="module")
def two_gigabytes(gpu, tmp_path_factory):
    if gpu["backend"] not in ("cuda", "rocm", "musa") or gpu["unified"]:
        pytest.skip("this backend would go on into the machine's RAM")
    shape = {"width": 2048, "heads": 16, "layers": 16, "feed_forward": 8192}
    return make_pair(tmp_path_factory.mktemp("large"), text=shape)


def assert_planned_smaller(record, gpu):
    assert record.attempts > 1
    assert "smaller plan" in " ".join(record.notices)
    assert (record.model.backend, record.usage.completion_tokens) == (gpu["backend"], 6)


def test_weights_that_no_longer_fit_are_split_with_the_cpu(gpu, two_gigabytes, tmp_path, monkeypatch):
    take = TAKE_ALL_BUT.format(name=gpu["name"], mib=1400, condition="not args[0].no_alloc")
    sabotage(tmp_path, monkeypatch, LOADING, take)
    record = ask(two_gigabytes, [noise()], ignore_eos=True, threads=4)
    assert_planned_smaller(record, gpu)
    assert 0 < record.model.gpu_layers < 17


def test_an_abort_inside_a_kernel_is_a_lack_of_memory(gpu, two_gigabytes, tmp_path, monkeypatch):
    sabotage(tmp_path, monkeypatch, DECODING, TAKE_ALL_BUT.format(name=gpu["name"], mib=8, condition="calls == 1"))
    record = ask(two_gigabytes, prompt="Why? " * 100, ignore_eos=True, threads=4)
    assert_planned_smaller(record, gpu)
    assert "SIGABRT" in " ".join(record.notices)


def test_a_buffer_that_vulkan_refuses_is_a_lack_of_memory(gpu, tmp_path, monkeypatch):
    if gpu["backend"] != "vulkan":
        pytest.skip("only Vulkan can be told to refuse")
    files = make_pair(tmp_path, text={"width": 512, "heads": 8, "layers": 12, "feed_forward": 4096})
    monkeypatch.setenv("GGML_VK_FORCE_MAX_BUFFER_SIZE", str(128 << 20))
    assert_planned_smaller(ask(files, ignore_eos=True), gpu)
