"""From a model's short answer to a typed value."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

_NOTHING = re.compile(
    r"(no|none|null|n/?a|nil|nothing|unknown|unanswerable|not (\w+ ){0,2}(given|shown|present|available|provided|"
    r"mentioned|specified|visible|stated|found|applicable)\b.*|there (is|are) no\b.*|\W*)",
    re.IGNORECASE | re.DOTALL,
)
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w])[-−(][^\w\s]?)?(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<!\w)\.\d+)"
)
_NUMERIC_DATE = re.compile(r"(?<!\d)(\d{4}|\d\d?) ?([-/.年]) ?(\d\d?) ?(?:\2|月) ?(\d{4}|\d\d?)(?!\d)")
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<month>[^\W\d_]{3,})", r"(?P<year>\d{4}|\d\d)(?![\d:])"
_NAMED_DATES = (
    re.compile(rf"(?<!\d){_DAY}(?:[-/., ]*| (?:of|de) ){_MONTH}(?:[-/.,' ]*| de ){_YEAR}"),
    re.compile(rf"{_MONTH}[-/. ]*{_DAY}[-/.,' ]+{_YEAR}"),
    re.compile(rf"(?<!\d)(?P<year>\d{{4}})[-/. ]+{_MONTH}[-/. ]+{_DAY}(?!\d)"),
)
# How each month begins in English, German, Dutch and the Romance languages.
_MONTHS = (
    *("jan|ene|gen", "feb|fev", "mar|maa|mrt|mrz", "apr|avr|abr", "may|mai|mei|mag", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aou|ago", "sep|set", "oct|okt|ott|out", "nov", "dec|dez|dic"),
)
_SAME_VALUE = 0.75
_MAX_LINE_WORDS, _MAX_FIRST_WORDS = 64, 3


class ParsedValue(NamedTuple):
    """A `doubt` is the rest of a sentence about it."""

    value: object
    doubt: str | None = None


def read_value(kind: str, answer: str) -> ParsedValue:
    text = _without_full_stop(answer)
    if _NOTHING.fullmatch(text):
        return ParsedValue(None)
    if kind == "date":
        return _date(text)
    if kind in ("number", "integer"):
        return _number(text, whole=kind == "integer")
    if kind == "list":
        parts = text.splitlines() if "\n" in text else re.split(r"[,;] (?:and )?", text)
        items = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", part).strip() for part in parts)
        return ParsedValue(list(dict.fromkeys(filter(None, items))))
    return ParsedValue(text)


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


def _number(text: str, whole: bool) -> ParsedValue:
    matches = list(_NUMBER.finditer(text))
    if not matches:
        return ParsedValue(None)
    # In a sentence, an amount is likelier to be meant than a count or a year.
    match = next((one for one in matches if not whole and re.search(r"[.,]\d\d$", one["digits"])), matches[0])
    printed = match["digits"]
    first, *groups = re.split(r"[., '’]", printed)
    marks = re.findall(r"[., '’]", printed)
    may_be_grouped = bool(groups) and len(groups[-1]) == 3 and 0 < len(first) <= 3 and int(first) > 0
    is_grouped = may_be_grouped and len(set(marks)) == 1 and (whole or len(marks) > 1 or marks != ["."])
    fraction = groups.pop() if groups and not is_grouped else None
    if fraction and marks[-1] in marks[:-1]:  # A date or a version.
        return ParsedValue(None, f"was read as {printed!r}, which is no number")
    digits = first + "".join(groups)
    value = float(f"{digits}.{fraction}") if fraction else int(digits[:400])
    if not math.isfinite(float(digits or 0)) or (whole and value != int(value)):
        return ParsedValue(None, f"was read as {printed!r}, which is no {'integer' if whole else 'number'}")
    minus = match["minus"] and (match["minus"][0] != "(" or text[match.end() :].startswith(")"))
    value = (-1 if minus else 1) * (int(value) if whole else value)
    is_ambiguous = may_be_grouped and not whole and marks in (["."], [","])
    return ParsedValue(value, f"is printed as {printed!r}, and taken to be {value}" if is_ambiguous else None)


def _date(text: str) -> ParsedValue:
    orders: list[tuple[str, object, str]] = []  # Of year, month and day.
    if match := _NUMERIC_DATE.search(text):
        first, mark, second, third = match.groups()
        if len(first) == 4 or mark == "年" or (mark == "-" and len(first) == len(third) == 2):
            orders.append((first, second, third))
        if len(first) < 4 and mark != "年":
            orders += [(third, second, first), (third, first, second)]
    elif match := next(filter(None, (pattern.search(text) for pattern in _NAMED_DATES)), None):
        name = unicodedata.normalize("NFKD", match["month"].lower()).encode("ascii", "ignore").decode()
        months = (number for number, starts in enumerate(_MONTHS, 1) if re.match(starts, name))
        orders = [(match["year"], month, match["day"]) for month in months]
    elif not re.search(r"\d", text):
        return ParsedValue(None)
    dates = set()
    for year, month, day in orders:
        with suppress(ValueError):
            pattern = "%Y %m %d" if len(year) == 4 else "%y %m %d"
            dates.add(datetime.datetime.strptime(f"{year} {month} {day}", pattern).date().isoformat())
    if len(dates) == 1:
        return ParsedValue(dates.pop())
    why = f"could be {' or '.join(sorted(dates))}" if dates else "is no whole date"
    printed = match[0] if match else text
    return ParsedValue(printed, f"{why}, so it is left as printed: {printed!r}")
