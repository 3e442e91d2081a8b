"""The kept process: it runs one command at a time as its own, with the client's streams, folder and variables."""

from __future__ import annotations

import marshal
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from vlmcli.cli.app import guarded
from vlmcli.cli.kept import model
from vlmcli.cli.kept.client import ACCEPTED, DECLINED, INTERRUPTED, STREAMS
from vlmcli.system.heap import trim_heap

_PATIENCE_SECONDS = 10.0  # How long to wait for a client that stalls.
# Removes the socket when its input closes, which it does however this process ends.
_JANITOR = 'trap "" HUP INT TERM; read -r _; rm -f -- "$0"'


def main(descriptor: str, context: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with closing(Keeper(socket.socket(fileno=int(descriptor)), context)) as keeper:
        keeper.serve()


class Keeper:
    """One thread accepts connections, and the main thread runs the commands."""

    def __init__(self, listener: socket.socket, context: str) -> None:
        self._listener, self._context = listener, context
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, listener.getsockname()],
            stdin=subprocess.PIPE,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        self._model = model.current = model.KeptModel()
        self._clients: queue.SimpleQueue[tuple[str, socket.socket]] = queue.SimpleQueue()
        self._busy = threading.Lock()
        self._is_running = self._is_stopping = False
        self._last: socket.socket | None = None  # The client to notify once the model is unloaded.
        signal.signal(signal.SIGUSR1, self._interrupt)
        threading.Thread(target=self._accept, name="vlmcli-door", daemon=True).start()

    def serve(self) -> None:
        while True:
            try:
                verb, self._last = self._clients.get(timeout=min(self._model.seconds_left, threading.TIMEOUT_MAX))
            except queue.Empty:
                if self._busy.acquire(timeout=0.1):
                    return
                continue
            if verb != "run":
                return
            reply = self._run(self._last)
            is_over = self._is_stopping or not self._model.is_worth_keeping()
            if is_over:
                self._let_go()
            else:
                self._busy.release()
            with self._last as client, suppress(OSError):
                client.sendall(reply)
            if is_over:
                return
            trim_heap()

    def close(self) -> None:
        self._let_go()
        if self._last:
            self._last.close()

    def _let_go(self) -> None:
        self._remove_socket()
        self._model.close()

    def _remove_socket(self) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.close()
        self._janitor.wait()

    def _accept(self) -> None:
        while True:
            client = self._listener.accept()[0]
            with suppress(OSError, ValueError):
                client.settimeout(_PATIENCE_SECONDS)
                with client.makefile("rb", buffering=0) as stream:
                    verb, context = stream.readline(256).decode().split()
                if (verb != "run" or context == self._context) and self._busy.acquire(blocking=False):
                    with suppress(OSError):
                        client.sendall(ACCEPTED)
                    self._clients.put((verb, client))
                    continue
                if verb == "stop":
                    self._is_stopping = True
                    self._remove_socket()
            client.close()

    def _run(self, client: socket.socket) -> bytes:
        try:
            streams = socket.recv_fds(client, 1, len(STREAMS))[1]
            with _as_client(streams):
                with client.makefile("rb") as stream:
                    arguments, variables, folder = marshal.load(stream)
                os.environ.clear()
                os.environ.update(variables)
                os.chdir(folder)
                with self._interrupted_by(client):
                    return bytes([guarded(arguments, completing=False)])
        except KeyboardInterrupt:
            return bytes([INTERRUPTED])
        except (model.Declined, OSError, EOFError, ValueError):
            return DECLINED

    @contextmanager
    def _interrupted_by(self, client: socket.socket) -> Iterator[None]:
        """A client that hangs up has the effect of Ctrl-C."""

        def listen() -> None:
            with suppress(OSError):
                client.recv(1)
            if self._is_running:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

        client.settimeout(None)
        listener = threading.Thread(target=listen, name="vlmcli-client", daemon=True)
        self._is_running = True
        try:
            listener.start()
            yield
        finally:
            self._is_running = False
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)
            listener.join()

    def _interrupt(self, *_: object) -> None:
        if self._is_running:
            self._is_running = False
            raise KeyboardInterrupt


@contextmanager
def _as_client(streams: list[int]) -> Iterator[None]:
    """Afterwards this process holds nothing of the client's: a pipe ends, and a disk can be unmounted."""
    before = sys.stdin, sys.stdout, sys.stderr
    for own, received in zip(STREAMS, streams, strict=True):
        os.dup2(received, own)
        os.close(received)
    opened = sys.stdin, sys.stdout, sys.stderr = tuple(
        open(own, "w" if own else "r", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for own in STREAMS
    )
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = before
        with open(os.devnull, "r+b") as nowhere:
            for own in STREAMS:
                os.dup2(nowhere.fileno(), own)
        for stream in opened:
            stream.close()
        os.chdir("/")
