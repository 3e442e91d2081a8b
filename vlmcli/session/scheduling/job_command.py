"""From a planned request to the job that the child runs."""

from __future__ import annotations

from dataclasses import fields, replace

from vlmcli.engine.job_protocol import Job, Sampling, Thought
from vlmcli.planning.admission import Workload
from vlmcli.planning.terms import EngineConfig
from vlmcli.session.prepare.pixels import Rendered
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.scheduling.answer import PartialAnswer
from vlmcli.settings import DEFAULT_MAX_TOKENS

_TAG_TOKENS = 8  # Enough tokens to open and close the reasoning.


def job_command(
    job_id: int, planned: Planned, config: EngineConfig, rendered: Rendered, workload: Workload, answer: PartialAnswer
) -> Job:
    request, prompt, plan, images = planned.request, planned.prompt, planned.plan, iter(rendered)
    settings, asked = request.settings, request.settings.max_tokens
    until_full = asked is not None and not 0 <= asked <= plan.answer_tokens and not settings.choices
    is_shaped = settings.schema is not None or settings.grammar or settings.choices
    sampling = Sampling(**{field.name: getattr(settings, field.name) for field in fields(Sampling)})
    # A batch sees each image once, and its states would only push useful ones out of the cache.
    seen_once = workload.keep_encoder_loaded and workload.jobs > 1 and not request.revisited
    return Job(
        id=job_id,
        parts=[piece for part in prompt.parts for piece in ([part] if part else next(images))],
        sampling=replace(
            sampling,
            stop=() if is_shaped else settings.stop + prompt.stop,
            logprobs=settings.logprobs or bool(settings.top_logprobs),
        ),
        thought=prompt.thought and _bounded(prompt.thought, planned),
        draft=request.draft,
        cells=min(config.context, plan.context_limit) if until_full else plan.demand.cells,
        max_tokens=None if until_full else plan.answer_tokens,
        least_answer=0 if answer.started else plan.answer_tokens,
        stream=answer.begin(holds_text=settings.schema is not None),
        conversation=workload.conversation,
        store_prefix=not workload.conversation and not seen_once,
        written=tuple(answer.tokens),
    )


def _bounded(thought: Thought, planned: Planned) -> Thought:
    """Unless the user has set the answer's length, reasoning is capped to leave room for an answer."""
    settings, room = planned.request.settings, planned.plan.answer_tokens - _TAG_TOKENS
    if settings.choices:
        room -= max(len(choice.encode(errors="replace")) for choice in settings.choices) + 2
    elif settings.max_tokens is None:
        room -= min(DEFAULT_MAX_TOKENS, room // 2)
    else:
        return thought
    return replace(thought, budget=max(0, room if thought.budget is None else min(room, thought.budget)))
