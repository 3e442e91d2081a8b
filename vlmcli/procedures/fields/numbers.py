"""Numbers and amounts, in any usual spelling."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from vlmcli.procedures.fields.currencies import CURRENCY
from vlmcli.procedures.fields.parsed import ParsedValue

_MARK = "[., '’\u00a0\u202f]"
_DIGITS = re.compile(r"\d{1,3}(?:[ '’\u00a0\u202f]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+")
_MINUS, _UNIT = "[-−–—‒－]", rf"(?:{CURRENCY}\.?)"
# These are compiled at their first use, since every command loads this module.
_SIGN_BEFORE = rf"(?:(?<![\w-])|{_UNIT} ?){_MINUS}(?:{_UNIT} ?)?$"
_FREE_SIGN_BEFORE = rf"(?:^|[:=\t]|{_UNIT}) *{_MINUS} (?:{_UNIT} ?)?$"  # After a word, it would only be a dash.
_SIGN_AFTER = rf"(?: ?{_UNIT})?{_MINUS}(?![\w-])| {_MINUS}(?= ?{_UNIT}?$)"
_OPENING, _CLOSING = rf"\( ?(?:{_UNIT} ?)?$", rf" ?{_UNIT}? ?\)"
_CREDIT = rf"(?: ?{_UNIT})? ?\(?(?:CR|Cr)\b"
_NEAR = 12  # Characters that a sign and a currency take.


def numbers_in(text: str, whole: bool = False, decimal_mark: str | None = None) -> Iterator[ParsedValue]:
    for match in _DIGITS.finditer(text):
        value, doubt = _size(match[0], whole, decimal_mark)
        before, after = text[max(0, match.start() - _NEAR) : match.start()], text[match.end() :][:_NEAR]
        if value and re.match(_CREDIT, after):
            value, doubt = -value, f"is marked CR, for a credit, and taken to be {-value}"
        elif value and _is_negative(before, after):
            value, doubt = -value, doubt and doubt.replace("to be ", "to be -")
        yield ParsedValue(value, doubt, *match.span())


def decimal_mark_of(text: str) -> str | None:
    marks = re.findall(r"(?<![\d.,])\d+(?:[.,]\d{3})*([.,])\d\d(?![.,]?\d)", text)
    return next((mark for mark in ".," if marks.count(mark) > 2 * len(marks) / 3), None)


def _is_negative(before: str, after: str) -> bool:
    is_bracketed = re.search(_OPENING, before) and re.match(_CLOSING, after)
    return bool(
        re.search(_SIGN_BEFORE, before)
        or re.search(_FREE_SIGN_BEFORE, before)
        or re.match(_SIGN_AFTER, after)
        or is_bracketed
    )


def _size(printed: str, whole: bool, decimal_mark: str | None) -> tuple[float | None, str | None]:
    first, *groups = re.split(_MARK, printed)
    marks = re.findall(_MARK, printed)
    may_be_grouped = bool(groups) and len(groups[-1]) == 3 and 0 < len(first) <= 3 and int(first) > 0
    is_grouped = may_be_grouped and len(set(marks)) == 1 and (whole or marks != [decimal_mark or "."])
    fraction = groups.pop() if groups and not is_grouped else None
    if fraction and marks[-1] in marks[:-1]:  # A date or a version.
        return None, f"was read as {printed!r}, which is no number"
    digits = first + "".join(groups)
    value = float(f"{digits}.{fraction}") if fraction else int(digits[:400])
    if not math.isfinite(float(digits or 0)) or (whole and value != int(value)):
        return None, f"was read as {printed!r}, which is no {'integer' if whole else 'number'}"
    is_ambiguous = may_be_grouped and not whole and not decimal_mark and marks in (["."], [","])
    doubt = f"is printed as {printed!r}, and taken to be {value}" if is_ambiguous else None
    return int(value) if whole else value, doubt
