"""A PDF's own text, as a draft for the model and as a check on it. It never takes the place of what the model saw."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vlmcli.documents.blocks import FURNITURE
from vlmcli.record import Block

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"[^\W\d_]{3,}")
_SOFT_HYPHEN = re.compile(r"[\x02\xad\ufffe]\s*|(?<=[a-z])-\r?\n(?=[a-z])")  # PDFium has two marks of its own.
_LEAST_SHARE = 0.5  # Of the words read, that a layer must hold to count as this page's text.
_MOST_LEFT_OUT, _LEAST_LEFT_OUT_WORDS = 0.15, 15  # Labels in figures are in the layer, and are not read.
_NUMBERS_SHOWN = 12
# Granite Docling writes plain quotes and dashes, whatever is printed.
_PLAIN = str.maketrans("‘’“”–—−", "''\"\"---")


def as_draft(layer: str) -> str:
    """The text as a model writes it: in whole words and plain letters."""
    return _SOFT_HYPHEN.sub("", unicodedata.normalize("NFKC", layer)).translate(_PLAIN)


def doubts_about(blocks: Sequence[Block], layer: str) -> Iterator[str]:
    """Where the reading and the layer differ, each as the end of a sentence about the page."""
    own = " ".join(as_draft(layer).split())
    words, own_words = Counter(_WORD.findall(_text_of(blocks).lower())), Counter(_WORD.findall(own.lower()))
    if not own or not any(block.text.strip() for block in blocks):
        return
    if (words & own_words).total() < _LEAST_SHARE * words.total():
        yield "the PDF's own text is not what the page shows, so no numbers were checked against it."
        return
    # LaTeX regroups a formula's digits.
    read = _text_of(block for block in blocks if block.kind not in ("formula", *FURNITURE))
    own_numbers, numbers = set(_NUMBER.findall(own)), dict.fromkeys(_NUMBER.findall(read))
    if missing := [number for number in numbers if number not in own_numbers and not _is_spread_over(number, own)]:
        more = f" and {len(missing) - _NUMBERS_SHOWN} more" if len(missing) > _NUMBERS_SHOWN else ""
        yield f"check these numbers, which the PDF's own text lacks: {'; '.join(missing[:_NUMBERS_SHOWN])}{more}."
    left_out = (own_words - words).total()
    if left_out >= max(_LEAST_LEFT_OUT_WORDS, _MOST_LEFT_OUT * own_words.total()):
        share = left_out / own_words.total()
        yield f"{share:.0%} of the words in the PDF's own text were not read: they are in a figure, hidden or missed."


def _text_of(blocks: Iterable[Block]) -> str:
    return unicodedata.normalize("NFKC", "\n".join(block.text for block in blocks))


def _is_spread_over(number: str, text: str) -> bool:
    """A layer may have spaces inside a number, or join footnote marks as 4,5. A part of 1,136 or 0.87 is no number."""
    digits = " ?".join(map(re.escape, number))
    before = r"(?<!\d[.,])" if len(number) == 3 else r"(?<!\d\.)"
    return bool(re.search(rf"(?<!\d){before}{digits}(?!\d|\.\d|,\d{{3}})", text))
