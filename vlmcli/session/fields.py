"""`--fields`: a short question for each field over the one encoded image, and one record for them all."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from vlmcli.fields import Field
from vlmcli.record import Record
from vlmcli.session.answer import OnText
from vlmcli.session.field_values import read_value
from vlmcli.session.pieces import gather, summed
from vlmcli.session.request import DEFAULT_PROMPT, Message, Request

_ANSWER_TOKENS = {"text": 96, "list": 384}
_VALUE_TOKENS = 40


def questions(request: Request) -> list[Request]:
    return [_asking(request, field) for field in request.settings.fields or ()]


def longest_question(request: Request) -> Request:
    return max(questions(request), key=lambda one: len(one.prompt or "") + (one.settings.max_tokens or 0))


def submit(
    request: Request,
    ask: Callable[[Request], Future[Record]],
    plan: Callable[[Request], Record],
    on_text: OnText | None,
) -> Future[Record]:
    def join(records: Sequence[Record]) -> Record:
        record = _joined(request, records)
        if on_text and record.text:
            on_text(record.text, ())
        return record

    result: Future[Record] = Future()
    gather([ask(one) for one in questions(request)], join, result)
    return result


def _asking(request: Request, field: Field) -> Request:
    *earlier, last = request.messages
    hint = "" if last.text == DEFAULT_PROMPT else f"{last.text}\n"
    pictures = [part for part in last.parts if not isinstance(part, str)]
    name = field.name.replace("_", " ")
    question = (
        f"{name}? Answer yes or no." if field.type == "boolean" else f"What is the {name}?\nGive a very brief answer."
    )
    choices = ("yes", "no") if field.type == "boolean" else field.choices or None
    limit = request.settings.max_tokens or _ANSWER_TOKENS.get(field.type, _VALUE_TOKENS)
    settings = replace(request.settings, fields=None, choices=choices, logprobs=not choices, max_tokens=limit)
    return replace(request, messages=(*earlier, Message("user", (*pictures, hint + question))), settings=settings)


def _joined(request: Request, records: Sequence[Record]) -> Record:
    data, confidence = {}, {}
    notices = [notice for record in records for notice in record.notices]
    for field, record in zip(request.settings.fields or (), records, strict=True):
        if record.probabilities:
            data[field.name] = record.text == "yes" if field.type == "boolean" else record.text
            confidence[field.name] = max(record.probabilities.values())
            continue
        reading = read_value(field.type, record.text or "")
        data[field.name] = reading.value
        confidence[field.name] = math.exp(sum(entry.logprob for entry in record.logprobs or ()))
        notices += [f"The field {field.name} {reading.doubt}."] if reading.doubt else []
    return replace(
        records[0],
        prompt=request.prompt,
        text=json.dumps(data, ensure_ascii=False),
        data=data,
        confidence={name: round(value, 3) for name, value in confidence.items()},
        usage=replace(summed([record.usage for record in records]), context=records[0].usage.context),
        timings=summed([record.timings for record in records]),
        notices=list(dict.fromkeys(notices)),
        probabilities=None,
        logprobs=None,
    )
