"""How long a request will take on this machine."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.families.pair import Pair
from vlmcli.planning.search import thought_tokens
from vlmcli.planning.terms import Budget, EngineConfig
from vlmcli.planning.timing import Phase, Rates, Work, request_seconds
from vlmcli.session.request import Request
from vlmcli.settings import DEFAULT_MAX_TOKENS

# Nothing tells an answer's length before it is written. Runs correct these, as they do the phases.
USUAL_ANSWER_TOKENS = {"question": 24, "instruction": 96, "shaped": 32, "page": 600}
_CHOICE_TOKENS, _USUAL_THOUGHT_TOKENS = 2, 512


@dataclass(frozen=True, eq=False)
class Forecast:
    """`startup_seconds` is what an item pays besides its requests: nothing, where many items share one engine."""

    pair: Pair
    rates: Rates
    startup_seconds: float = 0.0

    def work(self, request: Request, text_tokens: int) -> Work:
        """Its views are still to be planned."""
        pixels = sum(info.width * info.height for info in (picture.info.original for picture in request.pictures))
        return Work((), text_tokens, self._answer_tokens(request), pixels)

    def seconds(self, work: Work, budget: Budget, config: EngineConfig) -> float:
        phases = request_seconds(self.pair, self.rates, budget, config, work)
        return self.rates.corrected(phases) + work.decoding_seconds

    def allowance(self, request: Request) -> float | None:
        """What `--time` leaves for an item's requests, unless the detail may not be lowered."""
        settings = request.settings
        if settings.time is None or settings.keeps_detail or settings.fit == "tile":
            return None
        return settings.time - self.startup_seconds

    def _answer_tokens(self, request: Request) -> int:
        settings = request.settings
        limit = DEFAULT_MAX_TOKENS if settings.max_tokens is None or settings.max_tokens < 0 else settings.max_tokens
        if settings.ignore_eos:
            return limit
        kind = answer_kind(request)
        usual = USUAL_ANSWER_TOKENS[kind[0]] * self.rates.corrections.get(kind, 1.0)
        thought = min(thought_tokens(settings), _USUAL_THOUGHT_TOKENS)
        return min(limit, thought + (_CHOICE_TOKENS if settings.choices else round(usual)))


def answer_kind(request: Request) -> Phase:
    """Answers of one kind have about one length, on any backend."""
    if request.draft is not None:
        return "page", ""
    if request.settings.schema is not None or request.settings.grammar:
        return "shaped", ""
    return "question" if any(mark in (request.prompt or "") for mark in "?？؟") else "instruction", ""
