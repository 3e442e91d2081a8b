"""The program, as a user runs it."""

import io
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from PIL import Image

from benchmarks.measure import watch
from tests.asking import noise
from tests.kit import make_pair
from tests.program import COMMAND, Outcome, engines, is_gone, on_terminal, start, vlmcli, wait_for, without_forecast
from tests.sabotage import ENCODING, LOADING, WRITING, sabotage
from tests.systems import needs_own_memory
from vlmcli.system.units import GIB


def test_the_record_has_the_contracts_fields(scripted, picture):
    record = vlmcli("run", picture(), *scripted("Hi!").flags, "-p", "Well?", "--json").record
    assert (record["version"], record["prompt"], record["text"], record["finish_reason"]) == (1, "Well?", "Hi!", "stop")
    assert (record["notices"], record["attempts"], record["error"]) == ([], 1, None)
    fields = {
        "model": "path mmproj backend gpu_layers",
        "memory": "budget_ram_bytes estimated_ram_bytes peak_ram_bytes "
        "budget_vram_bytes estimated_vram_bytes parts exact",
        "usage": "prompt_tokens completion_tokens context",
        "timings": "load_s encode_s prefill_s decode_s",
    }
    assert all(set(names.split()) <= set(record[group]) for group, names in fields.items())
    (image,) = record["images"]
    assert len(image.pop("sha256")) == 64
    assert image == {
        "source": str(picture()), "page": None, "width": 112, "height": 84, "used_width": 112, "used_height": 84,
        "tokens": 12, "downscaled": False, "limited_by": None,
    }  # fmt: skip


def test_a_llama_mtmd_cli_line(scripted, picture):
    files, images = scripted("Hi!"), f"{picture('a.png')},{picture('b.png')}"
    flags = ["--temp", 0.1, "-c", 4096, "-ngl", 99, "-t", 2, "-n", -1, "-b", 256, "-ub", 128, "--jinja", "--no-warmup"]
    assert vlmcli(*files.flags, "--image", images, "-p", "What?", *flags, "-fa", "on") == Outcome(0, "Hi!\n", "")


def test_stdin_gives_the_same_as_the_file(tiny, tmp_path):
    noise().save(tmp_path / "a.png")
    flags = [*tiny.flags, "-n", 4, "--logprobs", "--json", "--no-cache"]
    piped = vlmcli("run", "-", *flags, stdin=(tmp_path / "a.png").read_bytes()).record
    named = vlmcli("run", tmp_path / "a.png", *flags).record
    assert piped["logprobs"] == named["logprobs"]
    assert piped["images"][0] == named["images"][0] | {"source": "-"}


def test_each_page_and_each_prompt_gets_a_record(tiny, tmp_path):
    noise().save(tmp_path / "a.tiff", save_all=True, append_images=[noise(seed=1), noise(seed=2)])
    records = vlmcli(
        "run", tmp_path / "a.tiff", *tiny.flags, "--pages", "2-", "-p", "A", "-p", "B", "-n", 1, "--json"
    ).records
    assert [(record["images"][0]["page"], record["prompt"]) for record in records] == [
        (2, "A"),
        (2, "B"),
        (3, "A"),
        (3, "B"),
    ]


def test_the_scanned_page_stays_inside_a_gibibyte(tmp_path):
    files = make_pair(tmp_path, vision={"width": 128, "heads": 16, "layers": 1})
    noise((4132, 5858)).save(tmp_path / "page.png", compress_level=1)
    process = start("run", tmp_path / "page.png", *files.flags, "-fa", "off", "--ram", "1G", "-n", 2, "--json")
    peak = watch(process)
    outcome = Outcome(process.returncode, *(stream.decode() for stream in process.communicate()))
    (image,), memory = outcome.record["images"], outcome.record["memory"]
    assert (outcome.code, outcome.record["attempts"], image["limited_by"]) == (0, 1, "memory")
    assert image["tokens"] >= 550
    assert 0.8 * GIB < peak <= GIB
    assert memory["estimated_ram_bytes"] == pytest.approx(peak, rel=0.05)
    assert memory["peak_ram_bytes"] == pytest.approx(peak, rel=0.05)
    assert f"from 4132x5858 to {image['used_width']}x{image['used_height']}" in outcome.err
    assert "memory" in outcome.err


@needs_own_memory
def test_the_budget_that_exit_5_names_works(tiny, picture):
    command = ["run", picture(size=(1400, 1400)), *tiny.flags, "-n", 2, "-fa", "off", "--json"]
    refused = vlmcli(*command, "--ram", "50M", expect=5)
    assert refused.record["error"]["kind"] == "memory"
    assert vlmcli(*command, "--ram", refused.err.split("--ram ")[1].split(",")[0]).record["attempts"] == 1


def test_tiles_are_in_the_upright_originals_pixels(scripted, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise((600, 400)).save(tmp_path / "turned.jpg", exif=exif)
    flags = ["--fit", "tile", "--image-max-tokens", 100, "--json"]
    record = vlmcli("run", tmp_path / "turned.jpg", *scripted("Hi").flags, *flags).record
    (image,), boxes = record["images"], [tile["box"] for tile in record["tiles"]]
    assert (image["width"], image["height"], image["used_width"], image["downscaled"]) == (400, 600, 400, False)
    assert (boxes[0][:2], boxes[-1][2:], len(boxes)) == ([0, 0], [400, 600], 4)
    assert {tile["text"] for tile in record["tiles"]} == {"Hi"}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--frobnicate"], 2, "--frobnicate"),
        (["-p", "a", "--ram", "lots"], 2, "--ram must be a size"),
        (["-p", "a", "--choices", "a,b", "--schema", "{}"], 2, "--schema and --choices"),
        ([], 2, "nothing to answer"),
        (["absent.png"], 3, "absent.png"),
        (["http://127.0.0.1/a.png", "--offline"], 3, "--offline is set"),
        (["-f", "absent.txt"], 3, "absent.txt"),
        (["-p", "a", "-m", "absent.gguf"], 4, "absent.gguf"),
        (["-p", "a", "-m", "smolvlm-500m", "--offline"], 4, "smolvlm-500m"),
        (["-p", "word " * 200, "-c", 256], 5, "1019 for the text"),
    ],
)
def test_an_error_is_one_line_and_its_exit_code(tiny, arguments, code, words):
    outcome = vlmcli("run", *tiny.flags, *arguments, expect=code)
    assert outcome.out == ""
    (line,) = outcome.err.splitlines()
    assert words in line


def test_with_json_a_failure_is_a_record(tiny, tmp_path):
    data = io.BytesIO()
    noise((600, 400)).save(data, "JPEG")
    (tmp_path / "half.jpg").write_bytes(data.getvalue()[:3000])
    record = vlmcli("run", tmp_path / "half.jpg", *tiny.flags, "--json", expect=3).record
    assert (record["error"]["kind"], record["text"]) == ("input", None)
    assert record["images"][0]["source"].endswith("half.jpg")


def test_only_the_answer_is_on_stdout(scripted, picture):
    command = ["run", picture(size=(900, 900)), *scripted("Hi").flags, "-c", 256, "-n", 8]
    quiet, verbose = vlmcli(*command, "-q"), vlmcli(*command, "-v")
    assert (quiet.out, quiet.err, verbose.out) == ("Hi\n", "", "Hi\n")
    assert "downscaled" in verbose.err
    assert "llama_context" in verbose.err


def test_unusual_paths_in_the_c_locale(scripted, tmp_path, picture):
    folder = shutil.copytree(scripted("中文").model.parent, tmp_path / "Mödel 模型")
    image = picture("größe 图.png")
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert vlmcli("run", image, "-m", folder, env=env).out == "中文\n"
    record = vlmcli("run", image, "-m", folder, "-p", "Wie groß?", "--json", env=env).record
    assert (record["images"][0]["source"], record["prompt"]) == (str(image), "Wie groß?")


def test_a_terminal_gets_progress_and_no_escape_from_the_model(scripted, picture):
    screen = on_terminal("run", picture(), *scripted("\x1b]0;x\x07").flags)
    assert b"]0;x" in screen
    assert b"\x1b]0;x" not in screen
    assert b"Loading" in screen or b"Encoding" in screen


@pytest.mark.skipif(os.name == "nt", reason="needs process groups; tests/windows presses Ctrl-C in a console")
@pytest.mark.parametrize("target", [LOADING, ENCODING, WRITING])
def test_ctrl_c_leaves_no_child_and_no_record(tiny, picture, tmp_path, monkeypatch, target):
    calls = sabotage(tmp_path, monkeypatch, target, "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)")
    process = start("run", picture(), *tiny.flags, "--json", start_new_session=True)
    wait_for(calls)
    (child,) = engines(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130
    assert is_gone(child)


def test_a_killed_parent_leaves_no_child(tiny, picture, tmp_path, monkeypatch):
    calls = sabotage(tmp_path, monkeypatch, ENCODING, "time.sleep(600)")
    process = start("run", picture(), *tiny.flags)
    wait_for(calls)
    (child,) = engines(process.pid)
    process.kill()
    process.communicate()
    wait_for(lambda: is_gone(child), seconds=30)


def test_a_closed_pipe_ends_quietly(scripted):
    process = start("run", "-p", "Go", *scripted("abc", then=None).flags, "-n", 30000, "--ignore-eos")
    assert process.stdout.read(2) == b"ab"
    process.stdout.close()
    assert (without_forecast(process.stderr.read().decode()), process.wait(timeout=60)) == ("", 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "code", "words"), [(">&-", 0, ""), (">/dev/full", 3, "Cannot write")])
def test_stdout_that_cannot_be_written(scripted, redirection, code, words):
    command = shlex.join([*COMMAND, "run", "-p", "a", *scripted("Hi").flags])
    done = subprocess.run(f"{command} {redirection}", shell=True, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, bool(words))
    assert words in done.stderr
