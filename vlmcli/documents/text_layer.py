"""A PDF's own text, as a draft for the model and as a check on it. It never takes the place of what the model saw."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from vlmcli.record import Block

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"[^\W\d_]{3,}")
_SOFT_HYPHEN = re.compile(r"[\x02\xad\ufffe]\s*|(?<=[a-z])-\r?\n(?=[a-z])")  # PDFium has two marks of its own.
_LEAST_SHARE = 0.5  # Of the words read, that a layer must hold to count as this page's text.
_NUMBERS_SHOWN = 12
# Granite Docling writes plain quotes and dashes, whatever is printed.
_PLAIN = str.maketrans("‘’“”–—−", "''\"\"---")


def as_draft(layer: str) -> str:
    """The text as a model writes it: in whole words and plain letters."""
    return _SOFT_HYPHEN.sub("", unicodedata.normalize("NFKC", layer)).translate(_PLAIN)


def check_numbers(blocks: Sequence[Block], layer: str) -> str | None:
    """What is amiss, as the end of a sentence about the page. Formulas are not checked: LaTeX regroups their digits."""
    read = unicodedata.normalize("NFKC", "\n".join(block.text for block in blocks if block.kind != "formula"))
    numbers, own = dict.fromkeys(_NUMBER.findall(read)), " ".join(as_draft(layer).split())
    if not numbers or not own:
        return None
    words, own_words = _WORD.findall(read.lower()), set(_WORD.findall(own.lower()))
    if sum(word in own_words for word in words) < _LEAST_SHARE * len(words):
        return "the PDF's own text is not what the page shows, so no numbers were checked against it."
    own_numbers = set(_NUMBER.findall(own))
    missing = [number for number in numbers if number not in own_numbers and not _is_spread_over(number, own)]
    if not missing:
        return None
    more = f" and {len(missing) - _NUMBERS_SHOWN} more" if len(missing) > _NUMBERS_SHOWN else ""
    return f"check these numbers, which the PDF's own text lacks: {'; '.join(missing[:_NUMBERS_SHOWN])}{more}."


def _is_spread_over(number: str, text: str) -> bool:
    """A layer may have spaces inside a number, or join footnote marks as 4,5. A part of 1,136 or 0.87 is no number."""
    digits = " ?".join(map(re.escape, number))
    before = r"(?<!\d[.,])" if len(number) == 3 else r"(?<!\d\.)"
    return bool(re.search(rf"(?<!\d){before}{digits}(?!\d|\.\d|,\d{{3}})", text))
