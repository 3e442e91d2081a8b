"""Records for an answer and a failure, with their notices."""

from __future__ import annotations

import json
from dataclasses import replace

from vlmcli.engine.job_protocol import Finished
from vlmcli.errors import ContextError, VlmError
from vlmcli.images import image_record
from vlmcli.notices import Notice, NoticeKind
from vlmcli.record import Record, failure_record
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.request import Request
from vlmcli.settings import DEFAULT_MAX_TOKENS
from vlmcli.settings.schemas import validated


def answer_record(record: Record, planned: Planned, finished: Finished) -> Record:
    """`finished` holds the whole text. Raises for a structured answer that is cut or invalid."""
    settings, tokens = planned.request.settings, finished.completion_tokens
    notices = [*record.notices, *_end_notices(planned, finished)]
    text, data = finished.text, None
    if settings.schema is not None:
        data = validated(text, settings.schema)
        text = text if data == json.loads(text) else json.dumps(data, ensure_ascii=False)
    images = [
        replace(image, sha256=picture.info.source.sha256(), tokens=finished.image_tokens.get(index, 0))
        for index, (image, picture) in enumerate(zip(record.images, planned.request.pictures, strict=True))
    ]
    return replace(
        record,
        text=text,
        reasoning=finished.reasoning or None,
        finish_reason=finished.finish_reason,
        images=images,
        usage=replace(
            record.usage,
            prompt_tokens=finished.prompt_tokens,
            completion_tokens=tokens,
            cached_tokens=finished.cached_tokens,
            reasoning_tokens=finished.reasoning_tokens,
            drafted_tokens=finished.drafted_tokens,
        ),
        timings=finished.timings,
        notices=notices,
        data=data,
        probabilities=finished.probabilities,
        logprobs=finished.logprobs if settings.logprobs or settings.top_logprobs else None,
    )


def _end_notices(planned: Planned, finished: Finished) -> list[str]:
    settings, tokens, name = planned.request.settings, finished.completion_tokens, planned.request.limit_name
    allowed = planned.plan.answer_tokens
    as_asked = allowed >= DEFAULT_MAX_TOKENS if settings.max_tokens is None else allowed == settings.max_tokens
    more = f"Allow more with {name}." if tokens >= allowed and as_asked else f"Raise {name} and -c."
    notices: list[str] = []
    budget = settings.reasoning_budget if "reasoning_budget" in settings.given else None
    if finished.thought_was_cut and not 0 <= (budget or -1) <= finished.reasoning_tokens:
        notices.append(
            f"The thought was ended after {finished.reasoning_tokens} tokens, because it repeated itself or left no "
            "room for an answer. --reasoning-budget sets its length."
        )
    if finished.finish_reason == "repetition":
        stopped = f"The answer was stopped after {tokens} tokens for repetition. Try --repeat-penalty 1.1."
        notices.append(Notice(stopped, NoticeKind.ENDING))
    if finished.finish_reason != "length":
        return notices
    if finished.reasoning and 2 * finished.reasoning_tokens > tokens:
        more = f"The thought took {finished.reasoning_tokens} of them; --reasoning-budget bounds it. {more}"
    if settings.schema is None:
        return [*notices, Notice(f"The answer was cut after {tokens} tokens. {more}", NoticeKind.ENDING)]
    raise ContextError(
        f"The answer was cut after {tokens} tokens, before it satisfied the schema. {more} "
        "Bounds such as maxLength and maxItems keep an answer short.",
        finished.prompt_tokens + tokens + 1,
        finished.prompt_tokens + tokens,
    )


def failed(error: VlmError, request: Request) -> Record:
    return failure_record(error, [image_record(picture.info) for picture in request.pictures], request.prompt)
