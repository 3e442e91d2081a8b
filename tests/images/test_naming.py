"""What a user types or pipes where an image goes: URLs, questions and stdin."""

import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vlmcli import images
from vlmcli.cli.arguments import images as named
from vlmcli.errors import InputError
from vlmcli.images.download import fetch
from vlmcli.settings import Settings


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        moved = {"/moved": "/picture", "/loop": "/loop", "/local": "file:///picture"}.get(self.path)
        self.send_response(302 if moved else 404 if self.path == "/missing" else 200)
        if moved:
            self.send_header("Location", moved)
        self.end_headers()
        with suppress(OSError):
            while self.path in ("/endless", "/moved"):
                self.wfile.write(bytes(1 << 16))
            while self.path == "/slow" and not self.server.closing.wait(0.02):
                self.wfile.write(b"x")
            self.wfile.write(b"pixels")

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.asked, server.closing, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_url_is_fetched_and_its_password_left_out(host):
    (source,) = named.sources_of([host.url.replace("//", "//me:hunter2@") + "/moved"], Settings())
    assert (source.name, source.data) == (f"{host.url}/moved", b"pixels")


@pytest.mark.parametrize(
    ("path", "reason"),
    [("/missing", "status 404"), ("/endless", "larger than 1"), ("/loop", "redirects"), ("/local", "protocol")],
)
def test_a_bad_url_gets_one_error(path, reason, host, monkeypatch):
    monkeypatch.setattr(named, "MOST_URL_BYTES", 1 << 20)
    with pytest.raises(InputError, match=f"Cannot fetch {host.url}{path}: .*{reason}"):
        named.sources_of([host.url + path], Settings())


def test_a_host_that_trickles_is_given_up(host):
    with pytest.raises(InputError, match=r"took over 0\.2 s|timed out"):
        named.sources_of([host.url + "/slow"], Settings(timeout=0.2))


def test_nothing_is_asked_offline_off_the_command_line_or_past_a_check(host):
    def refuse(url):
        if url.path == "/picture":
            raise PermissionError

    with pytest.raises(InputError, match="--offline"):
        named.sources_of([host.url + "/picture"], Settings(offline=True))
    with pytest.raises(InputError, match="only when it is named on the command line"):
        images.probe(images.as_source(host.url + "/picture"))
    with pytest.raises(PermissionError):
        fetch(host.url + "/moved", 99, seconds=60, check=refuse)
    assert host.asked == ["/moved"]


@pytest.mark.parametrize("question", ["What is this?", "describe it", "Is it 1/2 full?", "Why?", "Is this v1.10 ?"])
def test_a_question_in_place_of_a_file_suggests_the_flag(question):
    with pytest.raises(InputError, match="-p '"):
        named.sources_of([question], Settings())


def test_a_file_name_is_no_question(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my scan").touch()
    assert len(named.sources_of(["my scan", "my photo.jpg", "scans/page one", "missing"], Settings())) == 4


def test_a_pipe_is_noticed_and_left_unread(monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, b"next line")
    os.close(writing)
    with open(reading) as pipe, open(os.devnull) as nothing:
        monkeypatch.setattr("sys.stdin", pipe)
        assert "piped in" in named.unread_pipe_notice([])
        assert named.unread_pipe_notice(["a.png"]) is None
        assert pipe.read() == "next line"
        assert named.unread_pipe_notice([]) is None  # Closed and empty.
        monkeypatch.setattr("sys.stdin", nothing)
        assert named.unread_pipe_notice([]) is None
