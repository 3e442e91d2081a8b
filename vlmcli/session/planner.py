"""From a request to its prompt and its plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vlmcli.engine.job_protocol import Text
from vlmcli.errors import ContextError, DoesNotFitError
from vlmcli.families.pair import Pair
from vlmcli.planning.search import Plan, plan_job
from vlmcli.planning.terms import Budget
from vlmcli.session.prompt import Prompter
from vlmcli.session.request import Request
from vlmcli.settings import Settings

Counter = Callable[[Sequence[Text | None]], int]

_SHORT_PROMPT_TOKENS = 512  # Up to here the upper bound wastes less than loading the vocabulary would cost.
_REMEMBERED_PLANS = 2048


@dataclass(frozen=True)
class Planned:
    request: Request
    parts: list[Text | None]
    stop: tuple[str, ...]
    text_tokens: int
    plan: Plan
    budget: Budget
    notices: list[str]


class Planner:
    def __init__(self, pair: Pair, settings: Settings) -> None:
        self.pair = pair
        self._prompter = Prompter(pair, settings.chat_template)
        self._plans: dict[object, tuple[Settings, Plan]] = {}

    def plan(self, request: Request, budget: Budget, count: Counter | None = None, extra_tokens: int = 0) -> Planned:
        """`count` asks the vocabulary. It is called only when the bound that needs none might cost something."""
        parts, stop, notices = self._prompter.render(request.messages)
        # No token is shorter than a byte, but a tokenizer may add a space to each part, and one token at the start.
        tokens = 1 + sum(len(part.text.encode(errors="replace")) + 1 for part in parts if part) + extra_tokens
        try:
            plan = self._search(request, budget, tokens)
        except DoesNotFitError as error:
            if count is None or not self._worth_counting(error, request, budget):
                raise
            plan = None
        if count and (plan is None or tokens > _SHORT_PROMPT_TOKENS or plan.constrained):
            tokens = count(parts) + extra_tokens
            plan = self._search(request, budget, tokens)
        assert plan
        return Planned(request, parts, stop, tokens, plan, budget, [*notices, *plan.notices])

    def _worth_counting(self, error: DoesNotFitError, request: Request, budget: Budget) -> bool:
        """Not when the job would fail without any text: then the vocabulary itself may not fit."""
        try:
            self._search(request, budget, 1)
        except DoesNotFitError:
            return isinstance(error, ContextError)
        return True

    def _search(self, request: Request, budget: Budget, tokens: int) -> Plan:
        """A folder of photos has few sizes, and a plan depends on nothing else of an image."""
        pictures = request.pictures
        shapes = tuple(replace(one, info=replace(one.info, source=None, page=None, frame=0)) for one in pictures)  # type: ignore[arg-type]
        key = shapes, budget, tokens
        settings, plan = self._plans.get(key, (None, None))
        if plan is None or settings != request.settings:
            if len(self._plans) >= _REMEMBERED_PLANS:
                self._plans.clear()
            plan = plan_job(self.pair, budget, request.settings, pictures, tokens)
            self._plans[key] = request.settings, plan
        return plan
