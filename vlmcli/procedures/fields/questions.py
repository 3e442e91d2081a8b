"""Asking the model for fields: a few short questions for each, over the one encoded image.

Small models answer a plain question far better than they fill in a schema, but they answer even when there is nothing
to find. So one question asks whether the value is there, and others ask for it in different words and vote.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from vlmcli.errors import VlmError
from vlmcli.images.picture import Picture
from vlmcli.notices import NoticeKind
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.fields.labels import spoken_name
from vlmcli.procedures.fields.parsed import Conventions, Reading
from vlmcli.procedures.fields.values import as_copied, read_value, signed_as_in
from vlmcli.procedures.hints import BRIEFLY
from vlmcli.procedures.merge import notices_in, reasoning_in
from vlmcli.record import Record
from vlmcli.session.request import DEFAULT_PROMPT, Excerpt, Message, Request
from vlmcli.settings.fields import Field

Readings = dict[Field, Reading]

_PLAIN = "What is the {}?" + BRIEFLY
_COPY = "Extract the {} from this document. Copy its whole line of text."
_WORDINGS = {
    "text": (_PLAIN, _COPY),
    "number": (_PLAIN, "What is the final {}?" + BRIEFLY, _COPY),
    "integer": (_PLAIN,),
    "date": (_PLAIN,),
    "currency": (_PLAIN,),
    "list": ("List the {}, separated by commas.",),
}
_ANSWER_TOKENS = {"text": 64, "list": 384}
_VALUE_TOKENS = 48
_YES_OR_NO = ("yes", "no")
_UNKNOWN = "unknown"


def longest_question(request: Request) -> Request:
    asked = (one for field in request.settings.fields or () for one in _questions(request, field))
    return max(asked, key=lambda one: len(one.prompt or "") + (one.settings.max_tokens or 0))


def ask_about(
    asker: Asker, request: Request, fields: Sequence[Field], conventions: Conventions
) -> tuple[Record, Readings]:
    """At one look. The record says what was seen.

    Where detail is limited, all questions get that of the longest, or each would have its image encoded anew.
    """
    sized, planned = request, None
    with suppress(VlmError):  # The questions themselves will say why.
        planned = asker.runner.plan(longest_question(request), count=False)
    if planned and any(image.limited_by in ("memory", "context", "time") for image in planned.images):
        *earlier, last = request.messages
        sized = replace(request, messages=(*earlier, last.seen_as(planned.images)))
    groups = [_questions(sized, field) for field in fields]
    records = asker.ask_all(one for group in groups for one in group)
    # How a single question ended matters only if its answer is used.
    record = replace(records[0], notices=notices_in(records, NoticeKind.ENDING), reasoning=reasoning_in(records))
    if planned and sized is not request:
        reasons = zip(record.images, planned.images, strict=True)
        images = [replace(seen, limited_by=one.limited_by) for seen, one in reasons]
        record = replace(record, images=images, notices=notices_in([planned, record]))
    answers = iter(records)
    return record, {
        field: decided(field, list(islice(answers, len(group))), conventions)
        for field, group in zip(fields, groups, strict=True)
    }


def is_printed(field: Field) -> bool:
    """Whether its value stands on the page, and is no judgement."""
    return field.type in _WORDINGS and field.type != "list" and not field.name.endswith("?")


def plain_question(request: Request, field: Field, name: str | None = None) -> Request:
    """With `name`, the field is asked for under that label."""
    asked = _questions(request, replace(field, labels=(name,)) if name else field)
    return asked[len(asked) > 1]


def _questions(request: Request, field: Field) -> list[Request]:
    *earlier, last = request.messages
    shown = [part for part in last.parts if isinstance(part, Picture | Excerpt)]
    subject = "image" if any(isinstance(part, Picture) for part in shown) else "text"
    context = "" if last.text == DEFAULT_PROMPT else f"{last.text}\n"
    limit = request.settings.max_tokens
    if limit is None and request.settings.reasoning == "off":
        limit = _ANSWER_TOKENS.get(field.type, _VALUE_TOKENS)

    def asking(question: str, choices: tuple[str, ...] | None = None) -> Request:
        settings = replace(request.settings, fields=None, choices=choices, logprobs=not choices, max_tokens=limit)
        messages = (*earlier, Message("user", (*shown, context + question)))
        return replace(request, messages=messages, settings=settings, revisited=True)

    name = spoken_name(field)
    is_question = name.endswith("?")
    if field.type == "boolean":
        question = name if is_question else f"Is this true of the {subject}: {name}?"
        return [asking(f"{question} Answer yes or no.", _YES_OR_NO)]
    if field.choices:
        question, choices = name if is_question else f"What is the {name}?", _with_unknown(field)
        return [asking(f"{question} Answer with one of: {', '.join(choices)}.", choices)]
    if is_question:
        return [asking(name + BRIEFLY)]
    there = "Are there" if field.type == "list" else "Is there an" if name[0].lower() in "aeio" else "Is there a"
    presence = asking(f"{there} {name} in this {subject}?")
    presence = replace(presence, settings=replace(presence.settings, max_tokens=2, reasoning="off"))
    return [presence, *(asking(wording.format(name)) for wording in _WORDINGS[field.type])]


def _with_unknown(field: Field) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*field.choices, _UNKNOWN)))


def decided(field: Field, records: Sequence[Record], conventions: Conventions) -> Reading:
    """The confidence is the model's mean probability for the value over the wordings, and that it is there."""
    first = records[0]
    if first.probabilities:
        chosen = first.text == "yes" if field.type == "boolean" else first.text if first.text in field.choices else None
        return Reading(chosen, max(first.probabilities.values()))
    presence = _presence(first) if records[1:] else 1.0
    if presence < 0.5:
        return Reading(None, 1 - presence)
    votes = [reading_of(field, record, conventions) for record in records[1:] or records]
    line = (records[-1].text or "") if records[1:] and _COPY in _WORDINGS[field.type] else None

    if field.type == "text" and line is not None:
        if not isinstance(votes[0].value, str):
            return votes[0]
        value, likeness = as_copied(votes[0].value, line, spoken_name(field))
        return votes[0]._replace(value=value, confidence=presence * (votes[0].confidence + likeness) / 2)

    votes = votes if line is None else votes[:-1]
    counted = [votes[0], *votes]  # The plain question counts twice: another wording wins only where it is unsure.

    def support(vote: Reading) -> float:
        return sum(other.confidence for other in counted if other.value == vote.value) / len(counted)

    best = max(votes, key=lambda vote: (support(vote), vote.confidence))
    return signed_as_in(line or "", best._replace(confidence=support(best) * (1 if best.value is None else presence)))


def _presence(record: Record) -> float:
    """Not asked as a choice, which would get an answer even from a model that means neither."""
    word = re.match(r"(yes|no)\b", record.text or "", re.IGNORECASE)
    if not word or not record.logprobs:
        return 1.0
    chance = math.exp(record.logprobs[0].logprob)
    return max(chance, 0.5) if word[1].lower() == "yes" else 1 - chance


def reading_of(field: Field, record: Record, conventions: Conventions) -> Reading:
    value, doubt, *_ = read_value(field.type, record.text or "", conventions)
    if record.finish_reason != "stop" and value is not None and field.type in _ANSWER_TOKENS:
        doubt = f"was cut after {record.usage.completion_tokens} tokens. Allow more with -n"
    return Reading(value, math.exp(sum(entry.logprob for entry in record.logprobs or ())), doubt)
