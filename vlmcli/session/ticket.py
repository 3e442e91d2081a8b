"""A request that is waiting for its answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from vlmcli.planning.terms import Budget
from vlmcli.record import Record, TokenLogprob
from vlmcli.session.planner import Planned
from vlmcli.session.request import Request

OnText = Callable[[str, Sequence[TokenLogprob]], None]
OnNotice = Callable[[str], None]


@dataclass(eq=False)
class Ticket:
    """`future` ends with the record or a `VlmError`; `future.cancel()` frees the engine's place at any time.

    The callbacks run on vlmcli's own threads, and must return quickly.
    """

    request: Request
    on_text: OnText | None = None
    on_notice: OnNotice | None = None
    future: Future[Record] = field(default_factory=Future)

    # The dispatcher's notes.
    id: int = 0
    planned: Planned | None = None
    record: Record | None = None
    budget: Budget | None = None  # Set when an attempt has shown the session's own to be too generous.
    extra_tokens: int = 0
    attempts: int = 1
    alone: bool = False  # It was one of several in an engine that died, and must not take others with it again.
    deadline: float | None = None
    cancel_sent_at: float | None = None
    history: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)
    text: str = ""
    streamed_tokens: int = 0
    earlier_tokens: int = 0  # Those of `streamed_tokens` that came from engines which have since died.
    logprobs: list[TokenLogprob] = field(default_factory=list)

    @property
    def streams(self) -> bool:
        """A structured answer is shown only once it is known to be whole."""
        return self.on_text is not None and self.request.settings.schema is None

    def tell(self, notices: Sequence[str]) -> None:
        for notice in notices:
            if self.on_notice and notice not in self.told:
                self.told.add(notice)
                self.on_notice(notice)
