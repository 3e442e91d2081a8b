"""`POST /v1/chat/completions`."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator, Sequence

from vlmcli.record import Record, TokenLogprob
from vlmcli.server.documents import JsonObject, encode, present
from vlmcli.server.failures import ApiError
from vlmcli.server.messages import read_messages
from vlmcli.server.parameters import Call, read_call
from vlmcli.server.reply import HttpReply, Piece
from vlmcli.settings import Settings

_DONE = b"data: [DONE]\n\n"


class ChatReply(HttpReply):
    def __init__(self, model: str, call: Call) -> None:
        super().__init__(model, call)
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    @staticmethod
    def read(document: object, defaults: Settings) -> Call:
        given = present(document, "The body")
        ignored: list[str] = []
        messages = read_messages(given.pop("messages", None), "messages", ignored)
        shape = "response_format", given.pop("response_format", {})
        return read_call(given, messages, shape, "max_completion_tokens", ignored, defaults)

    def whole(self, record: Record) -> bytes:
        thought = {"reasoning_content": record.reasoning} if record.reasoning else {}
        message = {"role": "assistant", "content": record.text, "refusal": None, **thought}
        choice = _choice({"message": message}, record.logprobs, _finish_reason(record))
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(record)}
        return encode(self._head | body | self.own_facts(record))

    def opening(self) -> Iterator[bytes]:
        yield self._chunk([_choice({"delta": {"role": "assistant", "content": ""}})])

    def piece(self, piece: Piece) -> Iterator[bytes]:
        delta = {"reasoning_content" if piece.is_reasoning else "content": piece.text}
        yield self._chunk([_choice({"delta": delta}, piece.logprobs or None)])

    def closing(self, record: Record) -> Iterator[bytes]:
        facts = self.own_facts(record)
        yield self._chunk([_choice({"delta": {}}, None, _finish_reason(record))], **facts)
        if self.call.include_usage:
            yield self._chunk([], usage=_usage(record), **facts)
        yield _DONE

    def failure(self, error: ApiError) -> Iterator[bytes]:
        yield b"data: %s\n\n" % encode(error.body)
        yield _DONE

    def _chunk(self, choices: list[JsonObject], **more: object) -> bytes:
        usage = {"usage": None} if self.call.include_usage else {}
        chunk = self._head | {"object": "chat.completion.chunk", "choices": choices} | usage | more
        return b"data: %s\n\n" % encode(chunk)


def _choice(
    content: JsonObject, logprobs: Sequence[TokenLogprob] | None = None, finish_reason: str | None = None
) -> JsonObject:
    scores = None if logprobs is None else {"content": logprobs, "refusal": None}
    return {"index": 0, **content, "logprobs": scores, "finish_reason": finish_reason}


def _finish_reason(record: Record) -> str:
    """OpenAI has no finish reason for a loop, so it is reported as `length`, like any unfinished answer."""
    return "stop" if record.finish_reason == "stop" else "length"


def _usage(record: Record) -> JsonObject:
    usage, image_tokens = record.usage, sum(image.tokens for image in record.images)
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, "image_tokens": image_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
