"""`--fields`: a few short questions for each field over the one encoded image, and one record for them all.

Small models answer a plain question far better than they fill in a schema, but they answer even when there is nothing
to find. So one question asks whether the value is there, and others ask for it in different words and vote.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from vlmcli.errors import VlmError
from vlmcli.notices import NoticeKind
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.fields.parsed import ParsedValue
from vlmcli.procedures.fields.values import as_copied, read_value
from vlmcli.procedures.merge import notices_in, reasoning_in
from vlmcli.procedures.tiles import joined, tile_boxes_for
from vlmcli.record import Record
from vlmcli.session.request import DEFAULT_PROMPT, Message, Request
from vlmcli.settings.fields import Field

_BRIEFLY = "\nGive a very brief answer."
_PLAIN = "What is the {}?" + _BRIEFLY
_WORDINGS = {
    "text": (_PLAIN, "Extract the {} from this document. Copy its whole line of text."),
    "number": (_PLAIN, "What is the final {}?" + _BRIEFLY),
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


def answer_fields(asker: Asker, request: Request) -> Record:
    boxes = tile_boxes_for(asker.runner, longest_question(request)) if request.settings.fit == "tile" else []
    if not boxes:
        return _of_one_view(asker, request)
    pieces = [_of_one_view(asker, request.of_box(box)) for box in boxes]
    data, confidence = {}, {}
    for field in request.settings.fields or ():
        found = [(piece.data[field.name], (piece.confidence or {})[field.name]) for piece in pieces]
        data[field.name], confidence[field.name] = _over_pieces(field, found)
    record = joined(request, boxes, pieces)
    return replace(record, text=json.dumps(data, ensure_ascii=False), data=data, confidence=confidence)


def _over_pieces(field: Field, found: Sequence[tuple[Any, float]]) -> tuple[Any, float]:
    """A piece that shows the value outweighs all those that do not."""
    shown = [(value, chance) for value, chance in found if value is not None and value is not False]
    if not shown:
        return min(found, key=lambda one: one[1])
    if field.type == "list":
        return list(dict.fromkeys(item for items, _ in shown for item in items)), min(chance for _, chance in shown)
    return max(shown, key=lambda one: one[1])


def _of_one_view(asker: Asker, request: Request) -> Record:
    """Where detail is limited, all questions get that of the longest, or each would have its image encoded anew."""
    sized, planned = request, None
    with suppress(VlmError):  # The questions themselves will say why.
        planned = asker.runner.plan(longest_question(request), count=False)
    if planned and any(image.limited_by in ("memory", "context") for image in planned.images):
        *earlier, last = request.messages
        sized = replace(request, messages=(*earlier, last.seen_as(planned.images)))
    groups = [_questions(sized, field) for field in request.settings.fields or ()]
    answers = iter(asker.ask_all(one for group in groups for one in group))
    record = _joined(request, [list(islice(answers, len(group))) for group in groups])
    if planned and sized is not request:
        reasons = zip(record.images, planned.images, strict=True)
        images = [replace(seen, limited_by=one.limited_by) for seen, one in reasons]
        record = replace(record, images=images, notices=notices_in([planned, record]))
    return record


def _questions(request: Request, field: Field) -> list[Request]:
    *earlier, last = request.messages
    pictures = [part for part in last.parts if not isinstance(part, str)]
    context = "" if last.text == DEFAULT_PROMPT else f"{last.text}\n"
    limit = request.settings.max_tokens
    if limit is None and request.settings.reasoning == "off":
        limit = _ANSWER_TOKENS.get(field.type, _VALUE_TOKENS)

    def asking(question: str, choices: tuple[str, ...] | None = None) -> Request:
        settings = replace(request.settings, fields=None, choices=choices, logprobs=not choices, max_tokens=limit)
        messages = (*earlier, Message("user", (*pictures, context + question)))
        return replace(request, messages=messages, settings=settings, revisited=True)

    name = re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", field.labels[0] if field.labels else field.name)
    is_question = name.endswith("?")
    if field.type == "boolean":
        question = name if is_question else f"Is this true of the {'image' if pictures else 'text'}: {name}?"
        return [asking(f"{question} Answer yes or no.", _YES_OR_NO)]
    if field.choices:
        question, choices = name if is_question else f"What is the {name}?", _with_unknown(field)
        return [asking(f"{question} Answer with one of: {', '.join(choices)}.", choices)]
    if is_question:
        return [asking(name + _BRIEFLY)]
    there = "Are there" if field.type == "list" else "Is there an" if name[0].lower() in "aeio" else "Is there a"
    presence = asking(f"{there} {name} in this {'image' if pictures else 'text'}?")
    presence = replace(presence, settings=replace(presence.settings, max_tokens=2, reasoning="off"))
    return [presence, *(asking(wording.format(name)) for wording in _WORDINGS[field.type])]


def _with_unknown(field: Field) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*field.choices, _UNKNOWN)))


def _joined(request: Request, groups: Sequence[Sequence[Record]]) -> Record:
    records = [record for group in groups for record in group]
    data, confidence = {}, {}
    # How a single question ended matters only if its answer is used.
    notices = notices_in(records, NoticeKind.ENDING)
    source = "".join(f" of {one.source}{f' page {one.page}' if one.page else ''}" for one in records[0].images[:1])
    for field, group in zip(request.settings.fields or (), groups, strict=True):
        reading, chance = _decided(field, group)
        data[field.name], confidence[field.name] = reading.value, round(chance, 3)
        notices += [f"The field {field.name}{source} {reading.doubt}."] if reading.doubt else []
    return replace(
        records[0],
        prompt=None if request.prompt == DEFAULT_PROMPT else request.prompt,
        text=json.dumps(data, ensure_ascii=False),
        reasoning=reasoning_in(records),
        finish_reason="stop",
        data=data,
        confidence=confidence,
        notices=notices,
        probabilities=None,
        logprobs=None,
    )


def _decided(field: Field, records: Sequence[Record]) -> tuple[ParsedValue, float]:
    """The value and its confidence: the model's mean probability for it over the wordings, and that it is there."""
    first = records[0]
    if first.probabilities:
        chosen = first.text == "yes" if field.type == "boolean" else first.text if first.text in field.choices else None
        return ParsedValue(chosen), max(first.probabilities.values())
    presence = _presence(first) if records[1:] else 1.0
    if presence < 0.5:
        return ParsedValue(None), 1 - presence
    votes = [_vote(field, record) for record in records[1:] or records]

    if field.type == "text" and records[1:]:
        plain, chance = votes[0]
        if not isinstance(plain.value, str):
            return plain, chance
        value, likeness = as_copied(plain.value, records[2].text or "", field.name)
        return plain._replace(value=value), presence * (chance + likeness) / 2

    counted = [votes[0], *votes]  # The plain question counts twice: another wording wins only where it is unsure.

    def support(reading: ParsedValue) -> float:
        return sum(chance for other, chance in counted if other.value == reading.value) / len(counted)

    best, _ = max(votes, key=lambda vote: (support(vote[0]), vote[1]))
    return best, support(best) * (1 if best.value is None else presence)


def _presence(record: Record) -> float:
    """Not asked as a choice, which would get an answer even from a model that means neither."""
    word = re.match(r"(yes|no)\b", record.text or "", re.IGNORECASE)
    if not word or not record.logprobs:
        return 1.0
    chance = math.exp(record.logprobs[0].logprob)
    return max(chance, 0.5) if word[1].lower() == "yes" else 1 - chance


def _vote(field: Field, record: Record) -> tuple[ParsedValue, float]:
    reading = read_value(field.type, record.text or "")
    chance = math.exp(sum(entry.logprob for entry in record.logprobs or ()))
    if record.finish_reason != "stop" and reading.value is not None and field.type in _ANSWER_TOKENS:
        reading = reading._replace(doubt=f"was cut after {record.usage.completion_tokens} tokens. Allow more with -n")
    return reading, chance
