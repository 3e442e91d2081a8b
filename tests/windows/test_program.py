"""The real program, in what is particular to Windows."""

import csv
import ctypes
import subprocess
import sys
import threading
from contextlib import contextmanager

import openpyxl
import pytest
from PIL import Image

from tests.batch.driving import names_in, quick, records_in, write_pictures
from tests.program import COMMAND, engines, is_gone, start, vlmcli, wait_for
from tests.sabotage import ENCODING, LOADING, sabotage
from tests.systems import WINDOWS
from vlmcli import kernels
from vlmcli.system.outputs import replacing

pytestmark = pytest.mark.skipif(not WINDOWS, reason="needs Windows, or `make test-windows`")


@contextmanager
def held_open(path):
    """As Excel holds a file: others may only read it."""
    import _winapi

    read_and_write, share_reading = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, 1
    create = ctypes.WinDLL("kernel32").CreateFileW
    handle = create(str(path), ctypes.c_uint32(read_and_write), share_reading, None, _winapi.OPEN_EXISTING, 0, None)
    assert handle > 0
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


def test_a_real_model_reads_a_pdf_with_our_kernels(smolvlm, sign, tmp_path):
    Image.open(sign).save(tmp_path / "Straße 招牌.pdf")
    line = ["run", "*.PDF", *smolvlm.flags, "-p", "What does the sign say?", "--detail", "low", "--json"]
    record = vlmcli(*line, cwd=tmp_path).record
    assert "open" in record["text"].lower()
    assert record["images"][0]["source"] == "Straße 招牌.pdf"
    assert record["model"]["kernels"] == kernels.instruction_sets()[0]


def test_a_killed_batch_resumes_and_loses_and_doubles_nothing(tmp_path, tiny, monkeypatch):
    names, out = write_pictures(tmp_path / "照片", 12), tmp_path / "o.jsonl"
    calls = sabotage(tmp_path, monkeypatch, ENCODING, "if calls == 8: time.sleep(600)")
    line = ["batch", "照片", "-o", out, "--sidecar", "--parallel", "1", "--no-cache", *quick(tiny)]
    process = start(*line, cwd=tmp_path)
    wait_for(lambda: calls() == 8 and out.exists() and out.stat().st_size)
    assert "Another vlmcli is writing" in vlmcli(*line, cwd=tmp_path, expect=2).err
    (engine,) = engines(process.pid)
    process.kill()
    process.communicate()
    wait_for(lambda: is_gone(engine))
    before = out.read_bytes()

    vlmcli(*line, cwd=tmp_path)
    assert out.read_bytes().startswith(before)
    assert names_in(out) == names
    assert calls() == 8 + len(names) - before.count(b"\n")
    for record in records_in(out):
        sidecar = (tmp_path / record["images"][0]["source"]).with_suffix(".txt")
        assert sidecar.read_bytes().decode() == record["text"].strip() + "\n"


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx"])
def test_results_that_excel_has_open_are_named_and_nothing_is_lost(tmp_path, scripted, name):
    line, out = ["batch", "p", "-o", name, *scripted("Hi€").flags], tmp_path / name
    write_pictures(tmp_path / "p", 1)
    vlmcli(*line, cwd=tmp_path)
    write_pictures(tmp_path / "p", 2)
    before = out.read_bytes()
    with held_open(out):
        assert f"Cannot write {name}: another program has it open" in vlmcli(*line, cwd=tmp_path, expect=3).err
    assert out.read_bytes() == before

    vlmcli(*line, cwd=tmp_path)
    is_csv = name.endswith(".csv")
    rows = csv.reader(out.read_text().splitlines()) if is_csv else openpyxl.load_workbook(out).active.values
    assert ["Hi€" in row for row in rows] == [False, True, True]


def test_a_list_that_dir_pipes_in_names_its_files(tmp_path, scripted, picture):
    picture("größe.png")
    listed = "größe.png\r\n".encode("oem")
    assert vlmcli("batch", "-", *scripted("Hi").flags, stdin=listed, cwd=tmp_path).record["text"] == "Hi"


def test_a_file_that_a_virus_scanner_holds_for_a_moment_is_replaced(tmp_path):
    (path := tmp_path / "a.md").write_text("old")
    scanner = path.open()
    with replacing(path) as file:
        file.write(b"new")
        threading.Timer(0.1, scanner.close).start()
    assert [one.read_text() for one in tmp_path.iterdir()] == ["new"]


def test_wildcards_and_redirection_in_cmd(tmp_path, scripted, picture):
    for name in ("größe.jpg", "图.JPG", "other.png"):
        picture(f"Fotos [1]/{name}")
    program, flags = subprocess.list2cmdline(COMMAND), subprocess.list2cmdline(scripted("Hi€").flags)
    for line in (
        f'run "Fotos [1]\\*.jpg" --json {flags} > run.jsonl',
        f'batch "Fotos [1]\\*.jpg" {flags} > "Fotos [1]\\part-1.jsonl"',
        'merge "Fotos [1]\\part-*.jsonl" -o merged.jsonl',
    ):
        subprocess.run(f"{program} {line}", shell=True, cwd=tmp_path, check=True)
    (together,) = records_in(tmp_path / "run.jsonl")
    assert [image["source"][10:] for image in together["images"]] == ["größe.jpg", "图.JPG"]
    assert together["text"] == "Hi€"
    assert [name[10:] for name in names_in(tmp_path / "merged.jsonl")] == ["größe.jpg", "图.JPG"]


@pytest.mark.parametrize(("command", "target"), [("run", LOADING), ("run", ENCODING), ("batch", ENCODING)])
def test_ctrl_c_ends_a_wait_for_the_engine(tiny, picture, tmp_path, monkeypatch, command, target):
    press = "import ctypes; time.sleep(1); ctypes.windll.kernel32.GenerateConsoleCtrlEvent(0, 0); time.sleep(600)"
    calls = sabotage(tmp_path, monkeypatch, target, press)
    monkeypatch.setenv("VLMCLI_HANG_SECONDS", "600")
    process = start(command, picture(), *tiny.flags, creationflags=subprocess.CREATE_NO_WINDOW)  # Its own console.
    try:
        wait_for(calls)
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert (process.returncode, out, b"Traceback" in err) == (130, b"", False)


def test_an_instruction_that_the_cpu_lacks_is_named(tiny, tmp_path, monkeypatch):
    """ctypes turns it into an OSError there."""
    undefined_instruction = """
import ctypes
allocate = ctypes.windll.kernel32.VirtualAlloc
allocate.restype = ctypes.c_void_p
address = allocate(None, 2, 0x3000, 0x40)  # Committed, and executable.
ctypes.memmove(address, bytes([0x0F, 0x0B]), 2)
ctypes.CFUNCTYPE(None)(address)()
"""
    calls = sabotage(tmp_path, monkeypatch, LOADING, undefined_instruction)
    assert "does not suit this CPU" in vlmcli("run", "-p", "Hi", *tiny.flags, expect=6).err
    assert calls() == 1


def test_in_a_virtual_environment_the_engine_is_measured_and_not_its_launcher(tiny, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (tmp_path / "venv/Lib/site-packages/ours.pth").write_text(
        "\n".join(f"import sys; sys.path.append({path!a})" for path in libraries)
    )
    monkeypatch.setattr("tests.program.COMMAND", [tmp_path / "venv/Scripts/python.exe", "-m", "vlmcli"])
    assert vlmcli("run", "-p", "Hi", *quick(tiny), "--json").record["usage"]["completion_tokens"] == 4
    sabotage(tmp_path, monkeypatch, LOADING, "held = b'x' * (300 << 20); time.sleep(600)")
    assert "outgrew" in vlmcli("run", "-p", "Hi", *quick(tiny), "--ram", "250M", expect=None).err


def test_keep_alive_answers_and_says_what_keeps_a_model(scripted):
    outcome = vlmcli("run", "-p", "Go", *scripted("Hi").flags, "--keep-alive", "5m")
    assert (outcome.out, "`vlmcli serve` keeps a model loaded" in outcome.err) == ("Hi\n", True)
