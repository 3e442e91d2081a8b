"""From an HTTP body to a request for the runner, inside the limits."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from vlmcli.errors import InputError
from vlmcli.images import ImageInfo, as_source, release_memory
from vlmcli.images.download import TooLargeError
from vlmcli.images.picture import Picture
from vlmcli.server.body import Body
from vlmcli.server.failures import ApiError, as_api_error, unsupported
from vlmcli.server.limits import Limits, Room
from vlmcli.server.messages import ImagePart
from vlmcli.server.parameters import Call
from vlmcli.server.remote import ImageHosts
from vlmcli.session.items import pdf_pages, selected_pages
from vlmcli.session.request import Message, Request
from vlmcli.session.runner import Runner
from vlmcli.settings import DEFAULT_MAX_TOKENS, Settings

Result = TypeVar("Result")
Reader = Callable[[object, Settings], Call]

PATIENCE_SECONDS = 60  # How long to wait for a client that neither sends nor reads.

_TEXT_COPIES = 8  # Wide characters, in the message, the prompt's parts and the job.
_LOGPROB_BYTES = 600  # One entry as an object and as JSON.


class Intake:
    def __init__(self, runner: Runner, limits: Limits, room: Room, hosts: ImageHosts) -> None:
        self._runner, self._limits, self._room, self._hosts = runner, limits, room, hosts
        # One thread, because the budget allows for parsing one body at a time.
        self._worker = ThreadPoolExecutor(1, "vlmcli-intake")

    async def take(
        self, guest: object, declared_bytes: int, chunks: AsyncIterator[bytes], read: Reader
    ) -> tuple[Call, Request]:
        """`guest` is the request's entry in the `Room`, which counts the bytes that it holds."""
        self._limits.check_body(declared_bytes)
        self._room.hold(guest, declared_bytes)
        with closing(Body(self._limits.body_bytes)) as body:
            while (chunk := await _next_chunk(chunks)) is not None:
                self._limits.check_body(body.size + len(chunk))
                self._room.hold(guest, max(declared_bytes, body.size + len(chunk)))
                body.append(chunk)
            call, contents = await self._in_turn(lambda: self._parse(body, read))
        size = body.size
        for image in call.images:
            if image not in contents:
                self._room.hold(guest, self._limits.body_bytes)
                room = self._limits.body_bytes - size
                try:
                    contents[image] = await asyncio.to_thread(self._hosts.fetch, image.url, image.name, room)
                except TooLargeError:
                    raise self._limits.too_large() from None
                size += len(contents[image])
        held = sum(map(len, contents.values())) + _TEXT_COPIES * body.text_size
        self._room.hold(guest, held + self._logprob_bytes(call))
        return call, await self._in_turn(lambda: self._request(call, contents))

    async def _in_turn(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work)

    def _parse(self, body: Body, read: Reader) -> tuple[Call, dict[ImagePart, bytes]]:
        call = read(body.parse(), self._runner.settings)
        images = call.images
        self._limits.check_images(len(images))
        if images and self._runner.pair.projector is None:
            raise unsupported(images[0].name, "This server's model has no projector, so it takes no images.")
        inline = [image for image in images if image.url[:5].lower() == "data:"]
        contents = {image: body.decode(image.url, image.name) for image in inline}
        body.close()
        return call, contents

    def _logprob_bytes(self, call: Call) -> int:
        settings = call.settings
        if not settings.logprobs and not settings.top_logprobs:
            return 0
        context = self._runner.context_tokens
        asked = DEFAULT_MAX_TOKENS if settings.max_tokens is None else settings.max_tokens
        return (asked if 0 <= asked < context else context) * (1 + settings.top_logprobs) * _LOGPROB_BYTES

    def _request(self, call: Call, contents: dict[ImagePart, bytes]) -> Request:
        """Each page of a document counts as an image."""
        pages: dict[ImagePart, list[ImageInfo]] = {}
        for image, content in contents.items():
            pages[image] = self._pages(image.name, content, sum(map(len, pages.values())))
        self._limits.check_images(sum(map(len, pages.values())))

        def expanded(part: str | ImagePart) -> list[str | Picture]:
            return [part] if isinstance(part, str) else [Picture(info, detail=part.detail) for info in pages[part]]

        messages = (
            Message(role, tuple(one for part in parts for one in expanded(part))) for role, parts in call.messages
        )
        return Request(tuple(messages), call.settings, limit_name=call.limit_name)

    def _pages(self, name: str, content: bytes, earlier: int) -> list[ImageInfo]:
        """They are counted first: opening thousands takes long, and other requests would wait."""
        source, settings = as_source(content, name), self._runner.settings
        try:
            self._limits.check_images(earlier + pdf_pages(source, None, settings))
            pages = selected_pages(source, None, settings)
        except InputError as error:
            failure = as_api_error(error)
            failure.param = name
            raise failure from None
        finally:
            release_memory()
        for info in pages:
            self._limits.check_pixels(name, *info.original.size)
        return pages


async def _next_chunk(chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        return await asyncio.wait_for(anext(chunks, None), PATIENCE_SECONDS)
    except asyncio.TimeoutError:
        raise ApiError(408, "request_timeout", f"The request's body stalled for {PATIENCE_SECONDS} s.") from None
