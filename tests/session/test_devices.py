"""Placement on real devices that are not the CPU backend: ggml's RPC servers, on loopback."""

import re
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.asking import ask, noise, scores
from tests.kit import make_pair
from tests.kit.oracle import logged_bytes
from tests.program import vlmcli, wait_for
from tests.sabotage import LOADING, sabotage
from vlmcli.system.units import MIB

SERVER = """
import sys
from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_void_p
from vlmcli.engine.child.llama.native import ggml, start
start(False)
rpc = c_void_p(ggml("ggml_backend_reg_by_name", c_void_p, b"RPC"))
assert rpc, "the engine was built without -DGGML_RPC=ON; `make setup` builds it with"
serve = ggml("ggml_backend_reg_get_proc_address", c_void_p, rpc, b"ggml_backend_rpc_start_server")
cpu = (c_void_p * 1)(ggml("ggml_backend_dev_by_name", c_void_p, b"CPU"))
CFUNCTYPE(None, c_char_p, c_char_p, c_size_t, c_size_t, c_void_p)(serve)(sys.argv[1].encode(), None, 1, 1, cpu)
"""


def free_port():
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def servers():
    ports = [free_port(), free_port()]
    started = [
        subprocess.Popen([sys.executable, "-c", SERVER, f"127.0.0.1:{port}"], stdout=subprocess.DEVNULL)
        for port in ports
    ]

    def listens(process, port):
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(lambda: all(map(listens, started, ports)))
        yield [f"127.0.0.1:{port}" for port in ports]
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("rpc"), text={"width": 512, "layers": 6, "feed_forward": 1024})


@pytest.mark.parametrize(("count", "vram", "all_fit"), [(1, "200M", True), (1, "20M", False), (2, "50M", True)])
def test_the_estimate_matches_the_buffers_on_the_devices(servers, files, tmp_path, count, vram, all_fit):
    noise().save(tmp_path / "a.png")
    flags = ["--rpc", ",".join(servers[:count]), "--vram", vram, "-n", 2, "-t", 1, "--top-logprobs", 5, "-c", 1024]
    outcome = vlmcli("run", tmp_path / "a.png", "-p", "What?", *files.flags, *flags, "--json", "-v")
    model, parts = outcome.record["model"], outcome.record["memory"]["vram_parts"]
    assert (model["backend"], model["mmproj_backend"], outcome.record["attempts"]) == ("rpc", "rpc", 1)
    assert (model["gpu_layers"] == 7) == all_fit
    assert f"offloaded {model['gpu_layers']}/7 layers" in outcome.err

    lines = [line for line in outcome.err.splitlines() if re.search(r"RPC\d\S* +\w+ buffer size", line)]
    log = "\n".join(line for line in lines if "~llama_context" not in line)
    assert len(set(re.findall(r"RPC\d\S*", log))) == count
    assert parts["model_weights"] == pytest.approx(logged_bytes(log, "model"), abs=0.1 * MIB)
    assert parts["kv_cache"] == pytest.approx(logged_bytes(log, "KV"), abs=0.1 * MIB)
    # The plan lets a GPU borrow a CPU layer's largest matrix, its cache and three hidden states.
    borrowed = 0 if all_fit else (1 + 1 + 3) * MIB
    assert logged_bytes(log, "compute") <= parts["model_buffers"] <= 1.5 * logged_bytes(log, "compute") + borrowed

    on_cpu = scores(ask(files, [noise()], top_logprobs=5))
    assert [entry["logprob"] for entry in outcome.record["logprobs"][0]["top"]] == pytest.approx(on_cpu, abs=0.01)


def test_a_backend_that_does_not_start_leaves_the_work_to_the_cpu(tiny):
    record = ask(tiny, [noise()], rpc=f"127.0.0.1:{free_port()}")
    assert record.model.backend == "cpu"
    assert "failed to start" in record.notices[0]


def test_a_backend_that_crashes_on_load_leaves_the_work_to_the_cpu(servers, tiny, tmp_path, monkeypatch):
    sabotage(tmp_path, monkeypatch, LOADING, "if args[1:] and args[1].layers: os.abort()")
    record = ask(tiny, rpc=servers[0])
    assert (record.model.backend, record.attempts) == ("cpu", 2)
    assert "falling back to the CPU" in record.notices[0]


def test_doctor_lists_the_device(servers):
    (device,) = vlmcli("doctor", "--rpc", servers[0], "--json").record["devices"]
    assert device["backend"] == "rpc"
    assert device["free"] > 0


def test_experts_stay_on_the_cpu_as_planned(servers, pairs, tmp_path):
    files = pairs("qwen3moe")
    noise().save(tmp_path / "a.png")
    flags = ["--rpc", servers[0], "--n-cpu-moe", 1, "-n", 1, "-t", 1, "--top-logprobs", 5, "--json", "-v"]
    outcome = vlmcli("run", tmp_path / "a.png", "-p", "What?", *files.flags, *flags)
    assert set(re.findall(r"tensor blk\.(\d)\.ffn_\w+_exps.* overridden to CPU", outcome.err)) == {"0"}
    on_device = logged_bytes("\n".join(re.findall(r"RPC\d\S* +model buffer.*", outcome.err)), "model")
    assert outcome.record["memory"]["vram_parts"]["model_weights"] == pytest.approx(on_device, abs=0.02 * MIB)
    on_cpu = scores(ask(files, [noise()], top_logprobs=5))
    assert [entry["logprob"] for entry in outcome.record["logprobs"][0]["top"]] == pytest.approx(on_cpu, abs=0.02)
