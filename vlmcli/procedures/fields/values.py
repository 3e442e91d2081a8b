"""From a model's short answer to a typed value."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from vlmcli.procedures.fields.currencies import currencies_in, main_currency
from vlmcli.procedures.fields.dates import dates_in, day_comes_first
from vlmcli.procedures.fields.numbers import decimal_mark_of, numbers_in
from vlmcli.procedures.fields.parsed import Conventions, ParsedValue, Reading

_NOTHING = re.compile(
    r"(no|none|null|n/?a|nil|nothing|unknown|unanswerable|not (\w+ ){0,2}(given|shown|present|available|provided|"
    r"mentioned|specified|visible|stated|found|applicable)\b.*|there (is|are) no\b.*|\W*)",
    re.IGNORECASE | re.DOTALL,
)
_SAME_VALUE = 0.75
_MAX_LINE_WORDS, _MAX_FIRST_WORDS = 64, 3


def conventions_of(text: str) -> Conventions:
    """No country that writes a decimal comma puts the month first."""
    mark, is_day_first = decimal_mark_of(text), day_comes_first(text)
    return Conventions(mark, True if is_day_first is None and mark == "," else is_day_first)


def values_in(kind: str, text: str, conventions: Conventions) -> list[ParsedValue]:
    """The dates, numbers or currencies of a text, in order."""
    if kind == "date":
        return list(dates_in(text, conventions.is_day_first))
    if kind == "currency":
        return list(currencies_in(text))
    return list(numbers_in(text, kind == "integer", conventions.decimal_mark))


def read_value(kind: str, answer: str, conventions: Conventions = Conventions()) -> ParsedValue:  # noqa: B008
    text = _without_full_stop(answer)
    if _NOTHING.fullmatch(text) and not (kind == "currency" and main_currency(text)):
        return ParsedValue(None)
    if kind == "currency":
        return main_currency(text) or next(currencies_in(text.upper()), ParsedValue(None))
    if kind == "date":
        found = next(dates_in(text, conventions.is_day_first), ParsedValue(None, None, 0, len(text)))
        if found.value is None and re.search(r"\d", printed := text[found.start : found.end]):
            return ParsedValue(printed, f"is no whole date, so it is left as printed: {printed!r}")
        return found
    if kind in ("number", "integer"):
        numbers = values_in(kind, text, conventions)
        # In a sentence, an amount is likelier to be meant than a count or a year.
        amounts = [one for one in numbers if kind == "number" and re.search(r"[.,]\d\d$", text[: one.end])]
        return next(iter(amounts or numbers), ParsedValue(None))
    if kind == "list":
        parts = text.splitlines() if "\n" in text else re.split(r"[,;] (?:and )?", text)
        items = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", part).strip() for part in parts)
        return ParsedValue(list(dict.fromkeys(filter(None, items))))
    return ParsedValue(text)


def signed_as_in(line: str, reading: Reading) -> Reading:
    """A model that is asked for a number drops a sign that it keeps when it copies the line."""
    same = [
        one
        for one in numbers_in(line)
        if isinstance(one.value, int | float) and reading.value in (one.value, -one.value)
    ]
    is_negative = same and all(one.value != reading.value and str(one.value).startswith("-") for one in same)
    return reading._replace(value=same[0].value, doubt=same[0].doubt) if is_negative else reading


def as_copied(answer: str, line: str, name: str) -> tuple[str, float]:
    """The answer as it stands in a line that the model has copied, and how alike the two are.

    A model that answers respells and shortens names. One that copies keeps to the print, but does not know where to
    stop. A name's first words are taken from the line too, unless they are its label.
    """
    words = list(re.finditer(r"\S+", _without_full_stop(line)))[:_MAX_LINE_WORDS]
    most = len(answer.split()) + 2
    spans = [(first, end) for first in range(len(words)) for end in range(first + 1, min(first + most, len(words)) + 1)]
    matcher = SequenceMatcher(b=answer.casefold(), autojunk=False)

    def text(first: int, end: int) -> str:
        return line[words[first].start() : words[end - 1].end()]

    def likeness(span: tuple[int, int]) -> float:
        matcher.set_seq1(text(*span).casefold())
        return matcher.ratio() if matcher.quick_ratio() >= _SAME_VALUE else 0.0

    span = max(spans, key=likeness, default=None)
    if span is None or (alike := likeness(span)) < _SAME_VALUE:
        return answer, 0.0
    before = line[: words[span[0]].start()].casefold()
    is_label = re.search(r"[:#\d\n]", before) or any(word in before for word in re.findall(r"[^\W_]+", name.casefold()))
    is_name = span[0] <= _MAX_FIRST_WORDS and not is_label and not re.search(r"[\d@]", answer)
    return text(0 if is_name else span[0], span[1]).rstrip(",;"), alike


def _without_full_stop(answer: str) -> str:
    """Models end even one word with a full stop."""
    text = answer.rstrip()
    return (
        text
        if re.search(r"(\.\w|\b(Inc|Ltd|Co|Corp|Jr|Sr))\.$", text) and not text[-2].isdigit()
        else text.removesuffix(".")
    )


def letters_of(text: object) -> str:
    """What is left to compare without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(text).casefold())


def is_same(one: object, other: object) -> bool:
    """Whether two readings agree, but for a text's punctuation or a sign that the model has dropped."""
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one) == abs(other)
    return one == other or (
        isinstance(one, str) and isinstance(other, str) and letters_of(one) == letters_of(other) != ""
    )
