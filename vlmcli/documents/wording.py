"""A PDF's lines as running text, with its links and its raised and lowered characters."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from vlmcli.documents.blocks import Span
from vlmcli.images.boxes import around
from vlmcli.images.text import Line, Word

Vocabulary = Callable[[], frozenset[str]]  # The words of the document, in lower case. Fetched only when needed.

_BROKEN = re.compile(r"[^\s(\[\"“]*\w[-‐]$")
_REST = re.compile(r"\w+")
_CONJUNCTIONS = frozenset(("and", "or", "to", "und", "oder", "bzw", "sowie"))  # As in "pre- and post-war".
_ALWAYS_HYPHENATED = frozenset(("non", "self", "well"))
_WIDEST_LETTER_SPACE = 0.35  # In font sizes. A space on the grid is 0.6.
_ADDRESS = re.compile(r"(?:https?://|www\.|doi:)\S*(?:[/=?&_-]\n|\.\n[a-z\d])")


def running_text(lines: Sequence[Line], vocabulary: Vocabulary) -> tuple[str, list[Span]]:
    text = ""
    spans: list[Span] = []
    for line in lines:
        text = before(text, line.text, vocabulary)
        for number, word in enumerate(line.words):
            text += " " * (number > 0 and not word.is_joined)
            start = len(text)
            text += "^" * (word.script == "super") + word.text
            last = next((index for index in reversed(range(len(spans))) if spans[index].kind == "link"), None)
            if word.link and last is not None and spans[last].address == word.link and start - spans[last].end < 2:
                spans[last] = replace(spans[last], end=len(text))
            elif word.link:
                spans.append(Span("link", start, len(text), word.link))
            if word.script:
                spans.append(Span(word.script, start, len(text)))
    return text, spans


def before(text: str, following: str, vocabulary: Vocabulary = frozenset) -> str:
    """The text as it stands before that of the next line: with a space, or without the hyphen that broke a word."""
    if not text or _ADDRESS.search(f"{text[-300:]}\n{following[0]}") or (_is_wide(text[-1]) and _is_wide(following[0])):
        return text
    if re.search(r"\S[–—/]$", text[-2:]):
        return text
    broken, rest = _BROKEN.search(text[-60:]), _REST.match(following)
    if not (broken and rest) or rest[0] in _CONJUNCTIONS:
        return text + " "
    return text if _belongs(broken[0][:-1], rest[0], vocabulary) else text[:-1]


def _is_wide(character: str) -> bool:
    """Chinese and Japanese have no spaces."""
    return unicodedata.east_asian_width(character) in "WF" and "HANGUL" not in unicodedata.name(character, "")


def _belongs(start: str, rest: str, vocabulary: Vocabulary) -> bool:
    """Whether the hyphen is part of the word, judged by the spellings elsewhere in the document."""
    last = re.split(r"\W", start)[-1]
    if len(last) < 2 or not (last + rest).isalpha():
        return True
    words, first, second = vocabulary(), last.lower(), rest.lower()
    if (is_hyphenated := f"{first}-{second}" in words) != (first + second in words):
        return is_hyphenated
    if last.isupper() != rest.isupper() or (rest[0].isupper() and not rest.isupper()) or first in _ALWAYS_HYPHENATED:
        return True
    return min(len(first), len(second)) > 3 and {first, second} <= words


def code_text(lines: Sequence[Sequence[Line]]) -> str:
    """Rows of lines, with the spaces and the empty lines that their places show."""
    pieces = [[word for line in row for word in line.words] for row in lines]
    if _is_letter_spaced([word for row in pieces for word in row]):
        pieces = [_closed_up(row) for row in pieces]
    words = [word for row in pieces for word in row]
    width = sum(word.box[2] - word.box[0] - 1 for word in words) / sum(len(word.text) for word in words) or 1
    left, feet = min(word.box[0] for word in words), [row[0].baseline for row in lines]
    steps = [lower - upper for upper, lower in pairwise(feet)]
    rows: list[str] = []
    for row, step in zip(pieces, [0, *steps], strict=True):
        text = ""
        for previous, word in pairwise([row[0], *row]):
            gap = round((word.box[0] - left) / width) - len(text)
            if text and not word.is_monospaced and word.box[0] - previous.box[2] < word.size:
                gap = 1  # Letters of many widths keep no columns.
            text += " " * (0 if word.is_joined else max(gap, bool(text))) + word.text
        rows += [""] * min(2, round(step / max(1, min(steps, default=1))) - 1) + [text]
    return "\n".join(rows)


def _is_letter_spaced(words: Sequence[Word]) -> bool:
    """LaTeX's listings spread a proportional font over a typewriter's grid, and PDFium sees a space in each gap."""
    is_letter = [len(word.text) == 1 and word.text.isalpha() and not word.is_monospaced for word in words]
    return 3 * sum(map(all, pairwise(is_letter))) > sum(word.text.isalpha() for word in words)


def _closed_up(row: Sequence[Word]) -> list[Word]:
    kept = list(row[:1])
    for word in row[1:]:
        if word.box[0] - kept[-1].box[2] < _WIDEST_LETTER_SPACE * word.size:
            kept[-1] = kept[-1]._replace(text=kept[-1].text + word.text, box=around([kept[-1].box, word.box]))
        else:
            kept.append(word)
    return kept
