"""Keywords as a clean list: whole words without numbers or repeats, freely chosen or from the user's vocabulary."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vlmcli.notices import NoticeKind, without
from vlmcli.procedures.asker import Asker
from vlmcli.record import Record
from vlmcli.session.request import Request, question
from vlmcli.settings.tasks import task_of

KEYWORDS_TASK = "tags"
MOST_KEYWORDS = 10
_ASKED_ONE_BY_ONE = 32  # Of a larger vocabulary, the model first proposes a few.
_TOKENS = 128
_LETTER = r"[A-Za-z\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u1FFF\u3040-\uD7A3]"
_MOST_WORDS = 3
# The grammar lets a phrase run on, since stopping it makes the model garble its last word.
_FREE_KEYWORD = f"word ([ '-] word){{0,7}}\nword ::= {_LETTER}{{1,24}}"
_NO_KEYWORDS = frozenset(("a", "an", "the", "and", "or", "etc", "image", "keywords", "objects", "main objects"))
_QUALIFIER = re.compile(r" (?:with|on|in|at|near|under|behind|that|which)\b")


def asks_for_keywords(request: Request) -> bool:
    settings = request.settings
    is_plain = not settings.is_shaped and len(request.messages) <= 2
    return is_plain and task_of(request.prompt, settings.model) == KEYWORDS_TASK


@dataclass(frozen=True)
class CaptionAndKeywords:
    """The procedure for XMP: the request's own answer as a caption, and keywords by `prompt`."""

    prompt: str
    vocabulary: tuple[str, ...] = ()

    def __call__(self, asker: Asker, request: Request) -> Record:
        settings, images = request.settings, [picture.info for picture in request.pictures]
        paragraph = replace(settings, stop=(*settings.stop, "\n\n"))
        caption = asker.ask(replace(request, settings=paragraph, revisited=True))
        found = KeywordList(self.vocabulary)(asker, question(images, self.prompt, replace(settings, max_tokens=None)))
        return replace(caption, data={"caption": (caption.text or "").strip(), "keywords": found.data})


@dataclass(frozen=True)
class KeywordList:
    """The procedure for `--task tags`."""

    vocabulary: tuple[str, ...] = ()

    def __call__(self, asker: Asker, request: Request) -> Record:
        record, words = None, list(self.vocabulary)
        if not 0 < len(words) <= _ASKED_ONE_BY_ONE:
            limit = request.settings.max_tokens or _TOKENS
            record = asker.ask(_asking(request, request.prompt, grammar=_grammar(self.vocabulary), max_tokens=limit))
            words = cleaned(record.text or "", record.finish_reason != "stop", self.vocabulary)
        if self.vocabulary and words:  # A grammar forces out some word of the list, whether or not it applies.
            checks = (_asking(request, f"Does this image show {word}?", choices=("yes", "no")) for word in words)
            answers = asker.ask_all(checks)
            shares = {word: (one.probabilities or {})["yes"] for word, one in zip(words, answers, strict=True)}
            words = sorted((word for word in words if shares[word] > 0.5), key=lambda word: -shares[word])
            record = record or answers[0]
        assert record
        notices = without(record.notices, NoticeKind.ENDING)
        words, is_cut = words[:MOST_KEYWORDS], record.finish_reason == "length" and request.settings.max_tokens
        return replace(
            record,
            prompt=request.prompt,
            text=", ".join(words),
            data=words,
            finish_reason="length" if is_cut else "stop",
            notices=record.notices if is_cut else notices,
            probabilities=None,
        )


def cleaned(text: str, is_cut: bool, vocabulary: Sequence[str] = ()) -> list[str]:
    """A vocabulary's words keep its spelling, and others are in lower case."""
    parts = [re.sub(r"^\d+\. ", "", part.strip()) for part in re.split("[,\n]", text.strip())]
    if is_cut:
        parts.pop()
    if vocabulary:
        spellings = {word.casefold(): word for word in vocabulary}
        found = (spellings.get(part.casefold()) or spellings.get(part.casefold().removesuffix(".")) for part in parts)
        return list(dict.fromkeys(filter(None, found)))
    words: dict[str, str] = {}
    for part in parts:
        word = re.sub(r"^(and |or )?(an? |the )?", "", part.lower().rstrip("."))
        head = list(dict.fromkeys(_QUALIFIER.split(word)[0].split()))
        word = " ".join(head)
        if 0 < len(head) <= _MOST_WORDS and word not in _NO_KEYWORDS and not any(map(str.isnumeric, word)):
            words.setdefault(word.removesuffix("s"), word)
    return list(words.values())


def _grammar(vocabulary: Sequence[str]) -> str:
    spellings = dict.fromkeys(form for word in vocabulary for form in (word, word.lower(), word.capitalize()))
    keyword = " | ".join(json.dumps(form, ensure_ascii=False) for form in spellings) or _FREE_KEYWORD
    # Small models number a list whatever they are asked, and write nonsense if they may not.
    numbered = " ".join(f'("\\n{number}. " keyword' for number in range(2, MOST_KEYWORDS + 1))
    return (
        f'root ::= " "? (listed | numbered)\n'
        f'listed ::= keyword (", " keyword){{0,{MOST_KEYWORDS - 1}}} "."?\n'
        f'numbered ::= "1. " keyword {numbered}{")?" * (MOST_KEYWORDS - 1)}\n'
        f"keyword ::= {keyword}\n"
    )


def _asking(request: Request, prompt: str | None, **shape: Any) -> Request:
    settings = request.settings
    greedy: dict[str, Any] = {} if "temp" in settings.given else {"temp": 0.0}  # Whatever the recipe advises.
    images = [picture.info for picture in request.pictures]
    return question(images, prompt, replace(settings.unshaped(), **greedy | shape))
