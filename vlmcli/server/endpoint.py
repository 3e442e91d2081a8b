"""One request for an answer, from its first byte to its last event."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vlmcli.errors import UsageError
from vlmcli.procedures.asker import Listener
from vlmcli.procedures.running import submit
from vlmcli.record import Record
from vlmcli.server.failures import ApiError, as_api_error
from vlmcli.server.guard import error_response
from vlmcli.server.intake import PATIENCE_SECONDS, Intake
from vlmcli.server.limits import Room
from vlmcli.server.reply import HttpReply, Piece
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_log = logging.getLogger("uvicorn.error")


class Endpoint:
    """A plain ASGI endpoint, because a request keeps its place until its response has been sent."""

    def __init__(self, reply: type[HttpReply], runner: Runner, model: str, room: Room, intake: Intake) -> None:
        self._reply = reply
        self._runner, self._model, self._room, self._intake = runner, model, room, intake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = HttpRequest(scope, receive)
        try:
            with self._room.place(http):
                await self._serve(http, send)
        except (ClientDisconnect, asyncio.TimeoutError):
            pass  # Nobody is listening.
        except Exception as error:
            await error_response(_noted(error))(scope, receive, send)

    async def _serve(self, http: HttpRequest, send: Send) -> None:
        declared = int(http.headers.get("content-length", 0))
        call, request = await self._intake.take(http, declared, http.stream(), self._reply.read)
        reply, answer = self._reply(self._model, call), _Answer(self._runner, request, call.stream)
        watcher = asyncio.create_task(answer.cancel_on_disconnect(http.receive))
        try:
            # The status waits for the first token, so that whatever fails before it gets a status of its own.
            first = await answer.next_piece()
            record = None if first else answer.record()
            if call.stream:
                await _stream(reply, answer, first, send)
            elif record:
                response = Response(reply.whole(record), media_type="application/json")
                await response(http.scope, http.receive, send)
        finally:
            watcher.cancel()
            answer.future.cancel()


class _Answer:
    """Brings a running request's text from the runner's threads to the event loop."""

    def __init__(self, runner: Runner, request: Request, streamed: bool) -> None:
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece | None] = asyncio.Queue()

        def put(piece: Piece | None) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

        self.next_piece = pieces.get
        try:
            listener = Listener(
                on_text=lambda text, logprobs: put(Piece(text, logprobs)),
                on_reasoning=lambda text: put(Piece(text, is_reasoning=True)),
            )
            self.future = submit(runner, request, listener if streamed else Listener())
        except UsageError:  # The runner is closed; any other failure comes through the future.
            raise _shutting_down() from None
        self.future.add_done_callback(lambda _: put(None))
        self._abandoned = False

    async def cancel_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._abandoned = True
        self.future.cancel()

    def record(self) -> Record:
        if self._abandoned:
            raise ClientDisconnect
        if self.future.cancelled():
            raise _shutting_down()
        return self.future.result()


async def _stream(reply: HttpReply, answer: _Answer, piece: Piece | None, send: Send) -> None:
    async def write(events: Iterable[bytes], more: bool = True) -> None:
        message = {"type": "http.response.body", "body": b"".join(events), "more_body": more}
        await asyncio.wait_for(send(message), PATIENCE_SECONDS)

    await send({"type": "http.response.start", "status": 200, "headers": list(_STREAM_HEADERS)})
    try:
        await write(reply.opening())
        while piece:
            await write(reply.piece(piece))
            piece = await answer.next_piece()
        last = list(reply.closing(answer.record()))
    except (ClientDisconnect, asyncio.TimeoutError):
        raise
    except Exception as error:
        last = list(reply.failure(_noted(error)))
    await write(last, more=False)


def _shutting_down() -> ApiError:
    return ApiError(503, "shutting_down", "The server is shutting down. Try again when it is back.")


def _noted(error: Exception) -> ApiError:
    failure = as_api_error(error)
    if failure.status == 500:
        _log.error("A request failed. %s", failure, exc_info=error)
    return failure
