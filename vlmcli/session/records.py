"""Records for an answer and a failure, with their notices."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from vlmcli.engine.job_protocol import Finished
from vlmcli.errors import ContextError, EngineError, UsageError, VlmError
from vlmcli.record import Record, failure_record
from vlmcli.session.items import image_record
from vlmcli.session.planner import Planned
from vlmcli.session.request import Request
from vlmcli.settings import DEFAULT_MAX_TOKENS


def answer_record(record: Record, planned: Planned, finished: Finished) -> Record:
    """`finished` holds the whole text. Raises for a structured answer that is cut or invalid."""
    settings, tokens = planned.request.settings, finished.completion_tokens
    notices = list(record.notices)
    allowed = DEFAULT_MAX_TOKENS if settings.max_tokens is None else settings.max_tokens
    more = "Allow more with -n." if tokens >= planned.plan.answer_tokens == allowed else "Raise -n and -c."
    if finished.finish_reason == "length" and settings.schema is not None:
        raise ContextError(
            f"The answer was cut after {tokens} tokens, before it satisfied the schema. {more} "
            "Bounds such as maxLength and maxItems keep an answer short.",
            finished.prompt_tokens + tokens + 1,
            finished.prompt_tokens + tokens,
        )
    if finished.finish_reason == "length":
        notices.append(f"The answer was cut after {tokens} tokens. {more}")
    elif finished.finish_reason == "repetition":
        notices.append(f"The answer was stopped after {tokens} tokens for repetition. Try --repeat-penalty 1.1.")
    images = [
        replace(image, sha256=picture.info.source.sha256(), tokens=finished.image_tokens[index])
        for index, (image, picture) in enumerate(zip(record.images, planned.request.pictures, strict=True))
    ]
    return replace(
        record,
        text=finished.text,
        finish_reason=finished.finish_reason,
        images=images,
        usage=replace(
            record.usage,
            prompt_tokens=finished.prompt_tokens,
            completion_tokens=tokens,
            cached_tokens=finished.cached_tokens,
        ),
        timings=finished.timings,
        notices=notices,
        data=None if settings.schema is None else _validated(finished.text, settings.schema),
        probabilities=finished.probabilities,
        logprobs=finished.logprobs if settings.logprobs or settings.top_logprobs else None,
    )


def _validated(text: str, schema: dict[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        data = json.loads(text)
        # An empty registry, so that a `$ref` never reaches for the network.
        jsonschema.validators.validator_for(schema)(schema, registry=Registry()).validate(data)
    except Unresolvable as error:
        raise UsageError(f"The schema refers to something outside itself ({error}). Put it under $defs.") from None
    except (ValueError, jsonschema.ValidationError) as error:
        raise EngineError(
            f"The answer breaks a rule of the schema that sampling cannot enforce: {getattr(error, 'message', error)}. "
            "Loosen that rule, or state it in the prompt."
        ) from None
    return data


def failed(error: VlmError, request: Request) -> Record:
    return failure_record(error, [image_record(picture.info) for picture in request.pictures], request.prompt)
