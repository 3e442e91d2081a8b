"""`POST /v1/responses`. Nothing is stored, so each request brings its whole conversation."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Iterator, Sequence

from vlmcli.record import Record, TokenLogprob
from vlmcli.server.documents import JsonObject, encode, present, typed, unread
from vlmcli.server.failures import ApiError
from vlmcli.server.messages import read_messages
from vlmcli.server.parameters import Call, read_call
from vlmcli.server.reply import HttpReply, Piece
from vlmcli.settings import Settings


class _Item:
    """One of a response's outputs: the reasoning, or the message."""

    def __init__(self, is_reasoning: bool, index: int) -> None:
        self.is_reasoning, self.index = is_reasoning, index
        self.id = f"{'rs' if is_reasoning else 'msg'}_{uuid.uuid4().hex}"
        self.kind = "reasoning_text" if is_reasoning else "output_text"
        self._texts: list[str] = []
        self._logprobs: list[TokenLogprob] = []

    def add(self, text: str, logprobs: Sequence[TokenLogprob] = ()) -> None:
        self._texts.append(text)
        self._logprobs += logprobs

    @property
    def place(self) -> JsonObject:
        return {"item_id": self.id, "output_index": self.index, "content_index": 0}

    @property
    def part(self) -> JsonObject:
        more = {} if self.is_reasoning else {"annotations": [], "logprobs": self._logprobs}
        return {"type": self.kind, "text": "".join(self._texts), **more}

    def spelled(self, status: str) -> JsonObject:
        own = {"type": "reasoning", "summary": []} if self.is_reasoning else {"type": "message", "role": "assistant"}
        return {"id": self.id, **own, "status": status, "content": [] if status == "in_progress" else [self.part]}


class ResponsesReply(HttpReply):
    def __init__(self, model: str, call: Call) -> None:
        super().__init__(model, call)
        self._id, self._created = f"resp_{uuid.uuid4().hex}", int(time.time())
        self._items: list[_Item] = []
        self._numbers = itertools.count()

    @staticmethod
    def read(document: object, defaults: Settings) -> Call:
        given = present(document, "The body")
        ignored: list[str] = []
        listed = given.pop("input", None)
        listed = [{"role": "user", "content": listed}] if isinstance(listed, str) else listed
        messages = read_messages(listed, "input", ignored)
        if instructions := typed(given.pop("instructions", ""), str, "instructions"):
            messages.insert(0, ("system", [instructions]))
        if "message.output_text.logprobs" in typed(given.pop("include", []), list, "include"):
            given["logprobs"] = True
        if given.get("truncation") == "disabled":
            del given["truncation"]
        text = present(given.pop("text", {}), "text")
        ignored += unread(text, ["format"], "text.")
        shape = "text.format", text.get("format", {})
        return read_call(given, messages, shape, "max_output_tokens", ignored, defaults)

    def whole(self, record: Record) -> bytes:
        if record.reasoning:
            self._new_item(is_reasoning=True).add(record.reasoning)
        self._new_item(is_reasoning=False).add(record.text or "", record.logprobs or ())
        return encode(self._finished(record), no_bytes=())

    def opening(self) -> Iterator[bytes]:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def piece(self, piece: Piece) -> Iterator[bytes]:
        yield from self._turn_to(piece.is_reasoning)
        item = self._items[-1]
        item.add(piece.text, piece.logprobs)
        scores = {} if item.is_reasoning else {"logprobs": piece.logprobs}
        yield self._event(f"{item.kind}.delta", **item.place, delta=piece.text, **scores)

    def closing(self, record: Record) -> Iterator[bytes]:
        yield from self._turn_to(is_reasoning=False)
        yield from self._end_item(_status(record))
        yield self._event(_status(record), response=self._finished(record))

    def failure(self, error: ApiError) -> Iterator[bytes]:
        cause = {"code": "server_error" if error.status >= 500 else "invalid_prompt", "message": str(error)}
        yield self._event("failed", response=self._response("failed", error=cause))

    def _new_item(self, is_reasoning: bool) -> _Item:
        self._items.append(_Item(is_reasoning, len(self._items)))
        return self._items[-1]

    def _turn_to(self, is_reasoning: bool) -> Iterator[bytes]:
        if self._items and self._items[-1].is_reasoning == is_reasoning:
            return
        if self._items:
            yield from self._end_item("completed")
        item = self._new_item(is_reasoning)
        yield self._event("output_item.added", output_index=item.index, item=item.spelled("in_progress"))
        yield self._event("content_part.added", **item.place, part=item.part)

    def _end_item(self, status: str) -> Iterator[bytes]:
        item = self._items[-1]
        part = item.part
        text = {key: part[key] for key in ("text", "logprobs") if key in part}
        yield self._event(f"{item.kind}.done", **item.place, **text)
        yield self._event("content_part.done", **item.place, part=part)
        yield self._event("output_item.done", output_index=item.index, item=item.spelled(status))

    def _event(self, kind: str, **content: object) -> bytes:
        event = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **content}
        return b"event: response.%s\ndata: %s\n\n" % (kind.encode(), encode(event, no_bytes=()))

    def _finished(self, record: Record) -> JsonObject:
        status, usage = _status(record), record.usage
        return self._response(
            status,
            output=[item.spelled("completed" if item.is_reasoning else status) for item in self._items],
            incomplete_details=None if status == "completed" else {"reason": "max_output_tokens"},
            usage={
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
            **self.own_facts(record),
        )

    def _response(self, status: str, **more: object) -> JsonObject:
        settings = self.call.settings
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self.model,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
            "temperature": settings.temp,
            "top_p": settings.top_p,
            "max_output_tokens": settings.max_tokens,
            **more,
        }


def _status(record: Record) -> str:
    return "completed" if record.finish_reason == "stop" else "incomplete"
