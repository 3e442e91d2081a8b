"""Running the server: bind the port, load the model, and serve until a signal."""

from __future__ import annotations

import errno
import gc
import importlib
import os
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import uvicorn

from vlmcli.errors import DoesNotFitError, UsageError
from vlmcli.procedures.choosing import plan
from vlmcli.procedures.stream import AnswerStream
from vlmcli.server.app import build_app, model_id
from vlmcli.server.guard import Access
from vlmcli.server.limits import Limits
from vlmcli.server.remote import ImageHosts
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import question
from vlmcli.session.runner import OnProgress, Runner, Workload
from vlmcli.settings import Settings

# Imported before the budget is computed, and not at the first request, so that their memory is counted.
_NEEDED_LATER = ("jsonschema", "vlmcli.images.raster.decode", "uvicorn.protocols.http.h11_impl")
_GRACE_SECONDS = 2


def serve_forever(
    settings: Settings,
    port: int,
    limits: Limits,
    access: Access,
    image_hosts: ImageHosts,
    on_progress: OnProgress,
    on_ready: Callable[[str, str, list[str]], None],
) -> None:
    """`on_ready` is called with the model's name, the base URL and the notices so far."""
    for module in _NEEDED_LATER:
        importlib.import_module(module)
    workload = Workload(jobs=limits.queue, keep_encoder_loaded=True, conversation=True)
    with (
        _listener(access.host, port) as listener,
        Runner(
            settings, workload, owns_process=True, reserved_bytes=limits.reserved_bytes, on_progress=on_progress
        ) as runner,
    ):
        try:
            notices = _warm_up(runner)
        except DoesNotFitError as error:
            raise (limits.explain(error) if error.needed_bytes else error) from None
        config = uvicorn.Config(
            build_app(runner, limits, access, image_hosts),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        gc.freeze()  # The `Room`'s garbage collections then scan only the requests' objects.
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        _Server(config, runner, lambda: on_ready(model_id(runner), url, notices)).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, runner: Runner, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._runner, self._on_ready = runner, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._runner.close()  # First, so that every open request is told, and none is waited for.
        await super().shutdown(sockets)


def _listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is in use. Choose another with --port; --port 0 picks a free one.") from None
        reason = os.strerror(number).lower() if number > 0 else "the name is unknown"
        raise UsageError(f"Cannot listen on {host} port {port}: {reason}. Check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it; tokens must not wait.
    return listener


def _warm_up(runner: Runner) -> list[str]:
    """A model that does not load, or has no room for an image, fails here and not at the first request."""
    settings, notices = runner.settings, []
    if runner.pair.projector:
        plan(runner, question([placeholder_image("64x64")], None, replace(settings, fit="shrink")))
    else:
        notices.append(f"Requests with images will be refused. {runner.pair.fault}")
    # With the usual room for an answer, so that the engine is laid out as requests will need it.
    greeting = question([], "Hello", replace(settings, schema=None, choices=None))
    with closing(AnswerStream(runner, greeting, notices.append)) as stream:
        next(iter(stream), None)
    return notices
