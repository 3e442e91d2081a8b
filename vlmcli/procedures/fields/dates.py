"""Dates, in figures or with the month's name."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

from vlmcli.procedures.fields.parsed import ParsedValue

_NUMERIC = re.compile(r"(?<!\d)(\d{4}|\d\d?) ?([-/.年]) ?(\d\d?) ?(?:\2|月) ?(\d{4}|\d\d?)(?!\d)")
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<month>[^\W\d_]{3,})", r"(?P<year>\d{4}|\d\d)(?![\d:])"
_NAMED = (
    re.compile(rf"(?<!\d){_DAY}(?:[-/., ]*| (?:of|de) ){_MONTH}(?:[-/.,' ]*| de ){_YEAR}"),
    re.compile(rf"(?<![^\W\d_]){_MONTH}[-/. ]*{_DAY}[-/.,' ]+{_YEAR}"),
    re.compile(rf"(?<!\d)(?P<year>\d{{4}})[-/. ]+{_MONTH}[-/. ]+{_DAY}(?!\d)"),
)
# In English, German, Dutch, the Scandinavian and the Romance languages. A name may be cut to three letters or more.
_MONTHS = (
    "january januari janner janvier janeiro enero gennaio",
    "february februari fevrier febrero fevereiro febbraio",
    "march marz maerz mrz maart mrt mars marts marzo marco",
    "april avril abril aprile",
    "mayo mai maio mei maj maggio",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "augustus augusti aout agosto",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember desember decembre diciembre dezembro dicembre",
)


def dates_in(text: str, is_day_first: bool | None = None) -> Iterator[ParsedValue]:
    """ISO 8601, or as printed if it could be two dates. One that no calendar has is None."""
    found = [_parsed(match, _orders(match, is_day_first)) for match in _NUMERIC.finditer(text)]
    for match in (match for pattern in _NAMED for match in pattern.finditer(text)):
        name = unicodedata.normalize("NFKD", match["month"].lower()).encode("ascii", "ignore").decode()
        months = [number for number, names in enumerate(_MONTHS, 1) if len(name) > 2 and f" {name}" in f" {names}"]
        if months and not any(one.start < match.end() and match.start() < one.end for one in found):
            found.append(_parsed(match, [(match["year"], month, match["day"]) for month in months]))
    return iter(sorted(found, key=lambda one: one.start))


def day_comes_first(text: str) -> bool | None:
    """As the text's dates show that can be read in only one way."""
    pairs = [(int(match[1]), int(match[3])) for match in _NUMERIC.finditer(text) if match[2] != "-" or match[4][2:]]
    orders = {first > 12 for first, second in pairs if 0 < min(first, second) <= 12 < max(first, second) <= 31}
    return orders.pop() if len(orders) == 1 else None


def _orders(match: re.Match[str], is_day_first: bool | None) -> list[tuple[str, object, str]]:
    """Of year, month and day."""
    first, mark, second, third = match.groups()
    if len(first) == 4 or mark == "年":
        return [(first, second, third)]
    orders: list[tuple[str, object, str]] = [(third, second, first), (third, first, second)]
    if is_day_first is not None and _dates([usual := orders[not is_day_first]]):
        return [usual]
    return orders + [(first, second, third)] * (mark == "-" and len(first) == len(third) == 2)


def _dates(orders: Sequence[tuple[str, object, str]]) -> list[str]:
    dates = set()
    for year, month, day in orders:
        with suppress(ValueError):
            pattern = "%Y %m %d" if len(year) == 4 else "%y %m %d"
            dates.add(datetime.datetime.strptime(f"{year} {month} {day}", pattern).date().isoformat())
    return sorted(dates)


def _parsed(match: re.Match[str], orders: Sequence[tuple[str, object, str]]) -> ParsedValue:
    dates = _dates(orders)
    if len(dates) < 2:
        return ParsedValue(next(iter(dates), None), None, *match.span())
    doubt = f"could be {' or '.join(dates)}, so it is left as printed: {match[0]!r}"
    return ParsedValue(match[0], doubt, *match.span())
