"""A record as the cells of a table's row."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vlmcli.batch.results.stored import StoredRecord
from vlmcli.errors import UsageError
from vlmcli.settings import Settings

EXCEL_CELL_LENGTH = 32_767

# The whole record is the last, so that nothing is lost and a table resumes as JSON Lines does.
HEADINGS = (
    *("source", "page", "prompt", "text", "finish_reason", "error_kind", "error"),
    *("width", "height", "used_width", "used_height", "tokens", "downscaled", "limited_by", "record"),
)


def columns_of(settings: Settings, from_schema: bool) -> dict[str, str]:
    """The names of the values that get a column each, with their types."""
    if settings.fields:
        return {field.name: field.type for field in settings.fields}
    if not from_schema:
        return {}
    properties = (settings.schema or {}).get("properties")
    if not isinstance(properties, dict) or not properties:
        raise UsageError("--columns spreads an object over columns, so it needs a --schema with `properties`.")
    return {name: "date" if _is_date(rules) else "any" for name, rules in properties.items()}


def _is_date(rules: object) -> bool:
    return isinstance(rules, dict) and (rules.get("format") == "date" or any(map(_is_date, rules.get("anyOf", ()))))


def headings_for(names: Iterable[str], with_confidence: bool) -> tuple[str, ...]:
    """`with_confidence` is for `--fields`, which also gives each value a quote."""
    own = _own_headings(names, with_confidence)
    suffixes = ("", "_confidence") if with_confidence else ("",)
    values = (heading + suffix for heading in own.values() for suffix in suffixes)
    quotes = _quote_headings(own).values() if with_confidence else ()
    return (*HEADINGS[:2], *values, *HEADINGS[2:-1], *quotes, HEADINGS[-1])


def is_header(cells: Sequence[object]) -> bool:
    return all(heading in cells for heading in HEADINGS)


def tell_missing_columns(name: str, header: Sequence[str], wanted: Sequence[str], tell: Callable[[str], None]) -> None:
    if not set(wanted) <= set(header):
        tell(f"{name} keeps its header, which lacks the new columns. For them, use another -o.")


def cells_of(record: StoredRecord) -> dict[str, tuple[Any, str]]:
    """Each heading's value and type, but for `record`. Lists and objects become text."""
    error, confidence, own = record.error, record.confidence, own_headings(record)
    values = {**record.json["images"][0], **record.json, "page": record.page}
    values |= {"error_kind": error and error.kind, "error": error and error.message}
    cells = {heading: (values.get(heading), "any") for heading in HEADINGS[:-1]}
    for name, kind in record.columns.items():
        cells[own[name]] = flattened(record.data.get(name)), kind
        if confidence:
            cells[f"{own[name]}_confidence"] = confidence.get(name), "any"
    for name, heading in _quote_headings(own).items() if confidence else ():
        quotes = dict.fromkeys(place.quote for place in record.evidence if place.field == name and place.quote)
        cells[heading] = "\n".join(quotes) or None, "text"
    return cells | {heading: (value, cells.get(heading, ("", "date"))[1]) for heading, value in record.edits.items()}


def own_headings(record: StoredRecord) -> dict[str, str]:
    return _own_headings(record.columns, bool(record.confidence))


def flattened(value: object) -> object:
    """A list of words reads best with semicolons. Where that would blur its items, it is JSON."""
    if isinstance(value, list) and all(isinstance(item, str) and item and ";" not in item for item in value):
        return "; ".join(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else value


def _own_headings(names: Iterable[str], with_confidence: bool) -> dict[str, str]:
    """A name that is taken gets `data.` in front."""
    taken, headings = set(HEADINGS), {}
    for name in names:
        heading = name
        while heading in taken or (with_confidence and f"{heading}_confidence" in taken):
            heading = f"data.{heading}"
        headings[name] = heading
        taken |= {heading, f"{heading}_confidence"} if with_confidence else {heading}
    return headings


def _quote_headings(own: dict[str, str]) -> dict[str, str]:
    taken, headings = set(own.values()), {}
    for name, heading in own.items():
        while f"{heading}_quote" in taken:
            heading = f"data.{heading}"
        headings[name] = f"{heading}_quote"
        taken.add(headings[name])
    return headings
