"""From a request to its prompt and its plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from vlmcli.engine.job_protocol import Text
from vlmcli.errors import ContextError, DoesNotFitError
from vlmcli.families.clips import ClipFormat
from vlmcli.families.geometry import View
from vlmcli.families.pair import Pair
from vlmcli.planning.search import Plan, plan_job
from vlmcli.planning.terms import Budget, EngineConfig
from vlmcli.planning.timing import Rates, Work
from vlmcli.session.prepare.forecast import Forecast
from vlmcli.session.prepare.frames import fit_frames
from vlmcli.session.prepare.labels import for_each_frame, labelled
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.prepare.prompt import Prompter
from vlmcli.session.request import Request
from vlmcli.settings import Settings

Counter = Callable[[Sequence[Text | None]], int]

_SHORT_PROMPT_TOKENS = 512  # Up to here the upper bound wastes less than loading the vocabulary would cost.
_REMEMBERED_PLANS = 2048
_USUAL_TOKEN_BYTES = 4


class Planner:
    def __init__(self, pair: Pair, settings: Settings) -> None:
        self.pair = pair
        self.forecast = Forecast(pair, Rates({}, threads=1))  # A plan needs real rates only for `--time`.
        self._prompter = Prompter(self.pair, settings.chat_template)
        self._plans: dict[object, tuple[Settings, Plan]] = {}

    def plan(self, request: Request, budget: Budget, count: Counter | None = None, extra_tokens: int = 0) -> Planned:
        """`count` asks the vocabulary. It is called only when the bound that needs none might cost something."""
        return fit_frames(request, lambda fewer: self._plan(fewer, budget, count, extra_tokens))

    def _plan(self, request: Request, budget: Budget, count: Counter | None, extra_tokens: int) -> Planned:
        family = self.pair.projector
        shown = labelled(request, family.clip_format if family else ClipFormat())
        prompt = self._prompter.prompt(shown)
        if family and family.numbers_images:  # Its profile has the tokens of a number with one digit.
            extra_tokens += sum(len(str(number)) - 1 for number in range(len(prompt.pictures)))
        # No token is shorter than a byte, but a tokenizer may add a space to each part, and one token at the start.
        tokens = 1 + sum(len(part.text.encode(errors="replace")) + 1 for part in prompt.parts if part) + extra_tokens
        work = self.forecast.work(request, tokens // _USUAL_TOKEN_BYTES)
        if count and self._is_worth_counting(shown, budget, tokens):
            tokens = count(prompt.parts) + extra_tokens
            work = replace(work, text_tokens=tokens)
        plan = self._search(shown, budget, tokens, None if self.forecast.allowance(request) is None else work)
        work = replace(work, views=tuple(image.view for image in plan.images))
        plan = for_each_frame(plan, prompt.pictures)
        return Planned(request, prompt, tokens, plan, budget, [*prompt.notices, *plan.notices], work)

    def _is_worth_counting(self, request: Request, budget: Budget, bound: int) -> bool:
        """Whether the job could fare better with fewer tokens. If it fails with none, the vocabulary may not fit."""
        try:
            bounded = self._search(request, budget, bound)
        except DoesNotFitError as error:
            try:
                self._search(request, budget, 1)
            except DoesNotFitError:
                return isinstance(error, ContextError)
            return True
        if bound > _SHORT_PROMPT_TOKENS:
            return True
        return bounded.constrained and bounded.images != self._search(request, budget, 1).images

    def _search(self, request: Request, budget: Budget, tokens: int, timed: Work | None = None) -> Plan:
        """A folder of photos has few shapes, and a plan depends on nothing else of an image."""
        pictures, drafts, forecast = request.pictures, request.draft is not None, self.forecast
        allowance = forecast.allowance(request) or 0.0

        def in_time(views: Sequence[View], config: EngineConfig) -> bool:
            assert timed
            return forecast.seconds(replace(timed, views=views), budget, config) <= allowance

        shapes = tuple((one.info.shape, one.detail, one.tokens, len(one.frames)) for one in pictures)
        key = shapes, budget, tokens, drafts, timed and (timed, forecast)
        settings, plan = self._plans.get(key, (None, None))
        if plan is None or settings != request.settings:
            if len(self._plans) >= _REMEMBERED_PLANS:
                self._plans.clear()
            plan = plan_job(self.pair, budget, request.settings, pictures, tokens, drafts, in_time if timed else None)
            self._plans[key] = request.settings, plan
        return plan
