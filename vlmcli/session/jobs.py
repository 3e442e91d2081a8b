"""From a planned request to the job that the child runs."""

from __future__ import annotations

from vlmcli.engine.job_protocol import Job, Sampling
from vlmcli.planning.admission import Workload
from vlmcli.planning.terms import Layout
from vlmcli.session.pixels import Rendered
from vlmcli.session.ticket import Ticket


def job_command(ticket: Ticket, layout: Layout, rendered: Rendered, workload: Workload) -> Job:
    planned = ticket.planned
    assert planned
    settings, plan, images = planned.request.settings, planned.plan, iter(rendered)
    asked = settings.max_tokens
    until_full = asked is not None and not 0 <= asked <= plan.answer_tokens
    return Job(
        id=ticket.id,
        parts=[piece for part in planned.parts for piece in ([part] if part else next(images))],
        sampling=Sampling(
            temp=settings.temp,
            top_k=settings.top_k,
            top_p=settings.top_p,
            min_p=settings.min_p,
            repeat_penalty=settings.repeat_penalty,
            seed=settings.seed,
            stop=settings.stop + (planned.stop if settings.schema is None else ()),
            ignore_eos=settings.ignore_eos,
            schema=settings.schema,
            choices=settings.choices,
            logprobs=settings.logprobs or bool(settings.top_logprobs),
            top_logprobs=settings.top_logprobs,
        ),
        cells=min(layout.context, plan.context_limit) if until_full else plan.demand.cells,
        max_tokens=None if until_full else plan.answer_tokens - ticket.earlier_tokens,
        least_answer=0 if ticket.text else plan.answer_tokens,
        stream=ticket.streams,
        conversation=workload.conversation,
        # A batch sees each image once, and its states would only push useful ones out of the cache.
        store_prefix=not workload.conversation and (not workload.lasting or workload.jobs == 1),
        answer_so_far=ticket.text,
    )
