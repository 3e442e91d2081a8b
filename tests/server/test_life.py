"""Starting, stopping, crowds, clients that leave and engines that die."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import openai
import pytest

from tests.kit import Files, make_pair
from tests.program import engines, is_gone, vlmcli, wait_for
from tests.server.serving import ROUTE, Server, encoded, image, user
from vlmcli.server.failures import ApiError
from vlmcli.server.limits import Limits, Room

ENDLESS = 400_000  # Tokens: hours of work.


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    pair = make_pair(tmp_path_factory.mktemp("long"), text={"layers": 1, "kv_heads": 1})
    return [*pair.flags, "--ignore-eos", "-c", 2 * ENDLESS + 1000, "-ub", 128, "--parallel", 2, "--max-queue", 3]


@pytest.fixture(scope="module")
def busy(flags):
    with Server(*flags) as running:
        yield running


def endless(server):
    """Returns once the engine is writing."""
    return server.ask("Hi", stream=True, max_completion_tokens=ENDLESS)


def post(connection, **fields):
    connection.request("POST", ROUTE, json.dumps({"messages": [user("Hi")]} | fields))


def test_requests_decode_together(busy):
    with endless(busy):
        assert busy.ask(image(encoded()), "Hi").usage.completion_tokens == 8
        assert wait_for(lambda: busy.health["requests"] == 1)


def test_a_full_queue_gets_429_and_clients_that_leave_free_their_slots(busy):
    wait_for(lambda: busy.health["requests"] == 0)
    with ExitStack() as clients:
        clients.enter_context(endless(busy))
        for count in (2, 3):  # One runs without a stream, and one waits.
            post(clients.enter_context(busy.connect()), max_tokens=ENDLESS)
            wait_for(lambda count=count: busy.health["requests"] == count)
        with pytest.raises(openai.RateLimitError) as caught:
            busy.ask("Hi")
        assert caught.value.response.headers["retry-after"] == "1"
    wait_for(lambda: busy.health["requests"] == 0)
    with endless(busy), endless(busy):  # Both sequences are free again.
        assert busy.health["requests"] == 2


def test_a_client_that_leaves_in_the_middle_of_its_body(busy):
    wait_for(lambda: busy.health["requests"] == 0)
    with busy.connect() as connection:
        connection.request("POST", ROUTE, b"{", {"Content-Length": "1000"})
        wait_for(lambda: busy.health["requests"] == 1)
    wait_for(lambda: busy.health["requests"] == 0)


def test_an_engine_that_keeps_dying_fails_its_request_and_no_later_one(busy):
    wait_for(lambda: busy.health["requests"] == 0)

    def killed_for_good():
        for engine in engines(busy.process.pid):
            engine.kill()
            wait_for(lambda engine=engine: is_gone(engine))
        return busy.health["requests"] == 0

    with endless(busy) as stream:
        wait_for(killed_for_good)
        with pytest.raises(openai.APIError):
            list(stream)
    assert busy.ask(image(encoded()), "Hi").usage.completion_tokens == 8


def test_health_is_503_while_the_models_file_is_away_and_the_server_recovers(tiny, tmp_path):
    shutil.copytree(tiny.model.parent, tmp_path, dirs_exist_ok=True)
    files = Files(tmp_path / tiny.model.name, tmp_path / tiny.mmproj.name)
    with Server(*files.flags) as server:
        away = files.model.rename(tmp_path / "away")
        for child in engines(server.process.pid):
            child.kill()
        with pytest.raises(openai.InternalServerError):
            server.ask("Hi")
        status, _, body = server.http("GET", "/health")
        assert (status, body["status"]) == (503, "unavailable")
        away.rename(files.model)
        wait_for(lambda: server.http("GET", "/health")[0] == 200)
        assert server.ask(image(encoded()), "Hi").usage.completion_tokens


def test_the_room_bounds_the_bytes_of_all_requests_together():
    room = Room(Limits(body_bytes=60, images=1, megapixels=1, queue=9, room_bytes=100))
    with room.place("second"):
        with room.place("first"):
            room.hold("first", 60)
            room.hold("second", 40)
            with pytest.raises(ApiError) as caught:
                room.hold("second", 41)
            assert caught.value.status == 429
        room.hold("second", 100)


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_open_requests_and_leaves_no_child(flags, number):
    with Server(*flags) as server, endless(server) as stream, server.connect() as connection:
        post(connection, max_tokens=ENDLESS)
        wait_for(lambda: server.health["requests"] == 2)
        children = server.children
        server.process.send_signal(number)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert connection.getresponse().status == 503
        assert server.process.wait(60) == 128 + number
        assert children
        assert all(map(is_gone, children))


def test_a_port_in_use_fails_at_the_start(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in vlmcli("serve", *tiny.flags, "--port", taken.getsockname()[1], expect=2).err


def test_a_bad_model_fails_at_the_start(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    assert "Serving" not in vlmcli("serve", "-m", tmp_path / "model.gguf", "--port", 0, expect=4).err


def test_too_little_memory_fails_at_the_start_and_names_a_budget_that_works(tiny):
    needed = re.search(r"--ram (\d+M)", vlmcli("serve", *tiny.flags, "--ram", "60M", "--port", 0, expect=5).err)[1]
    with Server(*tiny.flags, "--ram", needed) as server:
        assert server.ask(image(encoded((2000, 2000)))).vlmcli["images"][0]["limited_by"] == "memory"


def test_a_missing_extra_names_the_command_that_installs_it():
    program = "import sys; sys.modules['uvicorn'] = None; from vlmcli.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "serve", "--port", "0"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install starlette uvicorn" in done.stderr
