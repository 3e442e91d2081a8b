"""The process that decodes PDF and HEIF: its failures, and its lifetime."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from vlmcli import images
from vlmcli.errors import InputError
from vlmcli.images import reader
from vlmcli.images.decoders import helper

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def helpers_of(pid):
    return [child for child in psutil.Process(pid).children() if "helper_main" in " ".join(child.cmdline())]


def ends(process):
    for _ in range(1000):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


@pytest.fixture
def page(quadrants, encode, monkeypatch):
    """A probed page, and the helper that probed it."""
    monkeypatch.setattr(helper, "IDLE_SECONDS", 60)
    (info,) = images.probe(images.as_source(encode(quadrants, "PDF"), "scan.pdf"))
    (process,) = helpers_of(os.getpid())
    yield info, process
    images.release_memory()


def kill_in_next_request(process):
    process.suspend()
    threading.Timer(0.3, process.kill).start()


@posix_only
def test_a_crash_costs_one_item(page):
    info, process = page
    kill_in_next_request(process)
    with pytest.raises(InputError, match=r"scan\.pdf page 1: the PDF decoder crashed \(SIGKILL\)"):
        images.render(info, (8, 8))
    assert images.render(info, (8, 8)).size == (8, 8)


@posix_only
def test_a_crash_while_listing_pages_does_not_cost_the_document(page, quadrants, encode, monkeypatch):
    source = images.as_source(encode(quadrants, "PDF", save_all=True, append_images=[quadrants] * 2), "three.pdf")
    monkeypatch.setattr(reader, "page_count", lambda source: 3)
    kill_in_next_request(page[1])
    first, *others = images.probe(source)
    with pytest.raises(InputError, match=r"three\.pdf page 1: the PDF decoder crashed"):
        images.render(first, (8, 8))
    assert [images.render(info, (8, 8)).size for info in others] == [(8, 8)] * 2


def test_a_hang_costs_one_item(page, monkeypatch):
    info, process = page
    process.suspend()
    with monkeypatch.context() as patch:
        patch.setattr(helper, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(InputError, match="hung"):
            images.render(info, (8, 8))
    assert ends(process)
    assert images.render(info, (8, 8)).size == (8, 8)


def test_one_helper_serves_many_pages_until_memory_is_released(page):
    info, process = page
    for _ in range(3):
        images.render(info, (8, 8))
    assert helpers_of(os.getpid()) == [process]
    images.release_memory()
    assert helpers_of(os.getpid()) == []


def test_an_idle_helper_leaves(page, monkeypatch):
    info, process = page
    monkeypatch.setattr(helper, "IDLE_SECONDS", 0.01)
    images.render(info, (8, 8))
    assert ends(process)


@posix_only
def test_the_helper_of_an_unguarded_script_dies_with_it(quadrants, encode, tmp_path):
    code = (
        "import sys, time; from vlmcli import images; from vlmcli.images.decoders import helper\n"
        "helper.IDLE_SECONDS = 60\n"
        "print(images.probe(images.as_source('/dev/stdin'))[0].format, flush=True); time.sleep(60)"
    )
    path = tmp_path / "a.heic"
    path.write_bytes(encode(quadrants, "HEIF"))
    with (
        path.open() as file,
        subprocess.Popen([sys.executable, "-c", code], stdin=file, stdout=subprocess.PIPE) as host,
    ):
        try:
            assert host.stdout.readline() == b"HEIF\n"
            (process,) = helpers_of(host.pid)
        finally:
            host.send_signal(signal.SIGKILL)
    assert ends(process)


@pytest.mark.parametrize(
    ("format_name", "module", "package"), [("PDF", "pypdfium2", "pypdfium2"), ("HEIF", "pillow_heif", "pillow-heif")]
)
def test_a_missing_decoder_comes_with_its_command(
    format_name, module, package, quadrants, encode, tmp_path, monkeypatch
):
    source = images.as_source(encode(quadrants, format_name))
    (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError")
    images.release_memory()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=f"pip install {package}"):
        images.probe(source)
