"""A yes/no question for `find`: a glance at the lowest detail, and a closer look only where that is unsure.

The constants were chosen on half of a set of labelled photos. benchmarks/find_accuracy.py scores both halves.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

from vlmcli.procedures import choosing
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.probes import log_odds
from vlmcli.procedures.zoom.intent import intent_of
from vlmcli.record import Record
from vlmcli.session.request import Message, Request

_INSTRUCTION = "\nAnswer yes or no."  # Without it, small models lean toward yes.
_UNSURE = (-3.0, 2.0)  # Log-odds of yes at a glance.
_CLOSE_TOKENS = 5  # Times those of a glance. It bounds the time and the cache that a large photo takes.
_RARITY = 1.5  # Off the log-odds that a thing is there: most pictures lack it, which a model does not expect.
_TRUST_IN_YES = 0.4  # A model's log-odds overstate a yes. Scaling them moves no answer across one half.

_YES_OR_NO = re.compile(r"\byes\W*(?:or\W+|/)no\b", re.IGNORECASE)
_QUOTED = re.compile(r"""["“„«][^"“”»]+["“”»]|(?<!\w)['‘].+?['’](?!\w)""")
_ABOUT_PRINT = re.compile(r"\b(?:says?|reads?|written|printed|text|words?|mentions?|numbers?)\b|\d\d", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:no|not|without|never|none|nobody|nothing|neither|cannot)\b|n['’]t\b", re.IGNORECASE)
_BOTH = re.compile(r"\b(?:(?<!black )and|but|while|as well as)\b", re.IGNORECASE)
_EITHER = re.compile(r"\bor\b", re.IGNORECASE)


def answer_yes_or_no(asker: Asker, request: Request) -> Record:
    """The procedure for `find`. The request's choices are yes and no."""
    worded = request
    if not _YES_OR_NO.search(request.prompt or ""):
        *earlier, last = request.messages
        worded = replace(request, messages=(*earlier, Message(last.role, (*last.parts, _INSTRUCTION))))
    zooms = request.settings.fit == "zoom"
    record = choosing.answer(asker, worded) if zooms else choosing.answer(asker, worded, _look)
    intent = intent_of(request.prompt or "")
    odds = log_odds(record) - (_RARITY if intent.subject and not intent.is_presumed else 0)
    yes = 1 / (1 + math.exp(-min(odds, odds * _TRUST_IN_YES)))
    text = "yes" if yes >= 0.5 else "no"
    return replace(record, prompt=request.prompt, text=text, probabilities={"yes": yes, "no": 1 - yes})


def advice_on(question: str) -> str | None:
    """A notice for a question that a small model would answer by only some of its words."""
    words = _QUOTED.sub("", _YES_OR_NO.sub("", question))
    if _NEGATION.search(words):
        return (
            f'"{question}" holds a negation, which small models overlook. Ask for each thing by itself, and give '
            'what must be absent to --not: -p "Is there a dog?" --not "Is there a person?"'
        )
    if _BOTH.search(words):
        return (
            f'"{question}" seems to hold two conditions, and small models say yes if either is met. Give each its '
            'own -p: -p "Is there a dog?" -p "Is there a cat?"'
        )
    if _EITHER.search(words):
        return (
            f'"{question}" seems to offer two things, which small models answer less well. For either of them, ask '
            'for neither and invert: --not "Is there a dog?" --not "Is there a cat?" --invert'
        )
    return None


def _look(asker: Asker, request: Request) -> Record:
    """Only the first look's state goes into the cache, so that the next question computes only its own words."""
    settings, prompt = request.settings, request.prompt or ""
    once = replace(settings, fit="shrink") if settings.fit == "auto" else settings
    is_chosen = settings.fit != "auto" or settings.is_sized or settings.time
    if is_chosen or _ABOUT_PRINT.search(prompt) or _QUOTED.search(prompt):  # A glance is sure that it sees no print.
        return asker.ask(replace(request, settings=once, revisited=True))
    seen = _glance_or_closer(asker, replace(request, settings=once))
    # The planner takes either size for the user's choice.
    images = [replace(one, limited_by="glance") if one.limited_by == "user" else one for one in seen.images]
    return replace(seen, images=images)


def _glance_or_closer(asker: Asker, request: Request) -> Record:
    glance = asker.ask(replace(request, settings=replace(request.settings, detail="low"), revisited=True))
    tokens = [image.tokens for image in glance.images]
    if not tokens or not _UNSURE[0] < log_odds(glance) < _UNSURE[1]:
        return glance
    closer = replace(request, settings=replace(request.settings, image_max_tokens=_CLOSE_TOKENS * max(tokens)))
    if sum(image.tokens for image in asker.runner.plan(closer, count=False).images) <= sum(tokens):
        return glance
    return asker.ask(closer)
