"""A record in the shape of OpenAI's completions and chunks."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from vlmcli.record import Record, TokenLogprob
from vlmcli.server.fields import Fields

Json = dict[str, Any]


def encode(document: object) -> bytes:
    """ASCII, which also holds a lone surrogate that a client has sent. Log probabilities are spelled one by one."""
    return json.dumps(document, separators=(",", ":"), default=_logprob).encode()


def _logprob(entry: TokenLogprob) -> Json:
    def spelled(one: TokenLogprob) -> Json:
        return {"token": one.token, "logprob": one.logprob, "bytes": list(one.token.encode()) or None}

    return spelled(entry) | {"top_logprobs": [spelled(other) for other in entry.top]}


class Reply:
    def __init__(self, model: str, fields: Fields) -> None:
        self._fields = fields
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    def whole(self, record: Record) -> Json:
        message = {"role": "assistant", "content": record.text, "refusal": None}
        choice = _choice({"message": message}, record.logprobs, _finish_reason(record))
        closing = {"usage": _usage(record), "vlmcli": self._own_facts(record)}
        return self._head | {"object": "chat.completion", "choices": [choice]} | closing

    def first_chunk(self) -> Json:
        return self._chunk(_choice({"delta": {"role": "assistant", "content": ""}}))

    def text_chunk(self, text: str, logprobs: Sequence[TokenLogprob]) -> Json:
        return self._chunk(_choice({"delta": {"content": text}}, logprobs or None))

    def last_chunks(self, record: Record) -> Iterator[Json]:
        facts = {"vlmcli": self._own_facts(record)}
        yield self._chunk(_choice({"delta": {}}, None, _finish_reason(record))) | facts
        if self._fields.include_usage:
            yield self._chunk() | {"usage": _usage(record)} | facts

    def _chunk(self, *choices: Json) -> Json:
        usage = {"usage": None} if self._fields.include_usage else {}
        return self._head | {"object": "chat.completion.chunk", "choices": choices} | usage

    def _own_facts(self, record: Record) -> Json:
        return {"images": list(map(asdict, record.images)), "notices": [*self._fields.notices, *record.notices]}


def _choice(content: Json, logprobs: Sequence[TokenLogprob] | None = None, finish_reason: str | None = None) -> Json:
    scores = None if logprobs is None else {"content": logprobs, "refusal": None}
    return {"index": 0, **content, "logprobs": scores, "finish_reason": finish_reason}


def _finish_reason(record: Record) -> str:
    """OpenAI has no word for an answer that was stopped in a loop; like one that ran out of room, it is unfinished."""
    return "stop" if record.finish_reason == "stop" else "length"


def _usage(record: Record) -> Json:
    usage, image_tokens = record.usage, sum(image.tokens for image in record.images)
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, "image_tokens": image_tokens},
    }
