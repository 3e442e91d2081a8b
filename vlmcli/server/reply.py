"""What a route has to provide: how its requests are read, and how its answers are formatted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlmcli.record import Record, TokenLogprob
from vlmcli.server.documents import JsonObject
from vlmcli.server.failures import ApiError
from vlmcli.server.parameters import Call
from vlmcli.settings import Settings


class Piece(NamedTuple):
    text: str
    logprobs: Sequence[TokenLogprob] = ()
    is_reasoning: bool = False


class HttpReply(ABC):
    """A stream is `opening`, then `piece` for each, then `closing` or `failure`."""

    def __init__(self, model: str, call: Call) -> None:
        self.model, self.call = model, call

    @staticmethod
    @abstractmethod
    def read(document: object, defaults: Settings) -> Call: ...

    @abstractmethod
    def whole(self, record: Record) -> bytes: ...

    @abstractmethod
    def opening(self) -> Iterator[bytes]: ...

    @abstractmethod
    def piece(self, piece: Piece) -> Iterator[bytes]: ...

    @abstractmethod
    def closing(self, record: Record) -> Iterator[bytes]: ...

    @abstractmethod
    def failure(self, error: ApiError) -> Iterator[bytes]: ...

    def own_facts(self, record: Record) -> JsonObject:
        """What vlmcli adds to OpenAI's shapes."""
        images = Record(images=record.images).to_dict()["images"]
        return {"vlmcli": {"images": images, "notices": [*self.call.notices, *record.notices]}}
