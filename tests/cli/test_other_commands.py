import os
import subprocess
import sys

import pytest

from tests.asking import ask, noise
from tests.kit import make_pair, projector
from tests.program import vlmcli
from vlmcli.engine.install import gpu_backends


def test_plan_says_what_run_then_does(tiny, picture):
    arguments = [picture(size=(1400, 900)), *tiny.flags, "--image-max-tokens", 200, "-n", 2, "--json"]
    planned, done = vlmcli("plan", *arguments).record, vlmcli("run", *arguments).record
    assert set(done) - set(planned) == {"text", "finish_reason", "timings"}
    assert "peak_ram_bytes" not in planned["memory"]
    assert planned["images"][0] == done["images"][0] | {"sha256": None}
    assert planned["usage"]["prompt_tokens"] >= done["usage"]["prompt_tokens"]


def test_plan_draws_bars_against_the_budgets(tiny):
    table = vlmcli("plan", "--size", "4132x5858", *tiny.flags, "--ram", "1G", "--vram", "2G").out
    assert "4132x5858 -> 1484x2128, 4028 tokens, limited by model" in table
    assert [line.split()[0] for line in table.splitlines() if "█" in line] == ["RAM", "VRAM"]


def test_plan_downloads_nothing(home):
    assert "vlmcli pull smolvlm-500m" in vlmcli("plan", "--size", "9x9", expect=4).err
    assert list(home.iterdir()) == []


def test_inspect_describes_a_pair_and_refuses_what_run_refuses(tmp_path):
    files = make_pair(tmp_path, "moondream")
    facts = vlmcli("inspect", files.model, "--json").record
    assert (facts["architecture"], facts["family"], facts["most_image_tokens"]) == ("phi2", "moondream2", 729)
    assert "moondream2" in vlmcli("inspect", tmp_path).out
    short = projector("moondream")
    short.floats("v.position_embd.weight", 32, 728)
    short.write(files.mmproj)
    noise().save(tmp_path / "a.png")
    refusals = [
        vlmcli(*command, expect=4).err
        for command in (["inspect", files.model], ["run", tmp_path / "a.png", "-m", files.model])
    ]
    assert refusals[0] == refusals[1]
    assert "728 rows" in refusals[0]


def test_cache_shows_and_clears(tiny):
    ask(tiny, [noise()])
    assert vlmcli("cache", "--json").record["entries"] == 2
    assert ": 0 entries" in vlmcli("cache", "clear").out


def test_models_lists_the_catalogue():
    listed = {entry["name"]: entry for entry in vlmcli("models", "--json").record}
    assert (listed["smolvlm-500m"]["model"], listed["smolvlm-500m"]["mmproj"]) == (None, None)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.skipif(bool(gpu_backends()), reason="the engine is built for a GPU")
def test_doctor_gives_the_command_that_fixes_a_cpu_build_beside_a_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA Example 9000'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    report = vlmcli("doctor", env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}).out
    assert f'CMAKE_ARGS="-DGGML_CUDA=ON" {sys.executable} -m pip install --force-reinstall' in report


def test_doctor_reports_an_engine_that_does_not_load(tmp_path):
    facts = vlmcli("doctor", "--json", env={"LLAMA_CPP_LIB_PATH": str(tmp_path)}, expect=6).record
    assert "pip install" in facts["problems"][0]["fix"]


def test_help_imports_nothing_heavy():
    log = subprocess.run([sys.executable, "-X", "importtime", "-m", "vlmcli", "--help"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in log.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"PIL", "numpy", "jinja2", "rich", "llama_cpp", "huggingface_hub", "vlmcli.session"}
    assert "Examples:" in log.stdout
