"""The user's list of keywords: typed by hand, saved by a spreadsheet or exported from Lightroom."""

from __future__ import annotations

import csv
import os
import re

from vlmcli.errors import InputError
from vlmcli.system.textfiles import read_text

_MOST_KEYWORDS = 10_000
_LONGEST_KEYWORD = 100
_HEADING = re.compile(r"(keyword|tag)s?( ?name)?|vocabulary", re.IGNORECASE)
_HEADING_OF_A_TABLE = re.compile(r"(name|word|term|label|class)(s|es)?", re.IGNORECASE)
_LIGHTROOM_TABLE = "Include On Export"  # Four columns of Y or N, and then the keyword, without a heading.
_NOT_A_KEYWORD = re.compile(r"\[.*\]|\{.*\}|")  # Lightroom's categories and synonyms.
_NUMBER = re.compile(r"[-+]?[\d.,' ]+%?")
_COMMENTS = ("#", "```", "sep=")


def read_vocabulary(value: str) -> tuple[str, ...]:
    """`value` names a file, or is the keywords themselves with commas between them."""
    is_inline = "," in value and not os.path.exists(value)
    lines = (value if is_inline else read_text(value, "vocabulary")).split("\n")
    rows = [row for line in lines if not line.lstrip().startswith(_COMMENTS) and any(row := _cells(line))]
    words: dict[str, str] = {}
    for word in _keywords_in(rows):
        if not _NOT_A_KEYWORD.fullmatch(word):
            words.setdefault(word.casefold(), word)
    if not words or len(words) > _MOST_KEYWORDS or max(map(len, words)) > _LONGEST_KEYWORD:
        raise InputError(
            f"The vocabulary {value:.80} must have from 1 to {_MOST_KEYWORDS:,} keywords, each of at most "
            f"{_LONGEST_KEYWORD} characters. Write one on each line."
        )
    return tuple(words.values())


def _cells(line: str) -> list[str]:
    """A line may mix commas, semicolons and tabs."""
    if _NOT_A_KEYWORD.fullmatch(line.strip()):
        return []
    try:
        cells = next(
            csv.reader([re.sub(r'("[^"]*")|[;\t]', lambda match: match[1] or ",", line)], skipinitialspace=True)
        )
    except csv.Error:  # An endless cell, which the caller refuses.
        cells = [line]
    return [" ".join(re.sub(r"^\s*([-*•]|\d+[.)])\s", "", cell).split()).strip('"“”') for cell in cells]


def _keywords_in(rows: list[list[str]]) -> list[str]:
    """A table's column of keywords, which may have a title above it; or else every cell but counts."""
    if len(rows) > 2 and rows[-1][0].casefold() == "total" and any(map(_NUMBER.fullmatch, rows[-1])):
        rows = rows[:-1]
    for number, row in enumerate(rows[: min(5, len(rows) - 1)]):
        below, width = rows[number + 1 :], sum(map(bool, row))
        if row[0] == _LIGHTROOM_TABLE:
            return [one[-1] for one in below]
        headings = [_HEADING] * (width > 1 or number == 0) + [_HEADING_OF_A_TABLE] * (width > 1)
        for column in (at for heading in headings for at, cell in enumerate(row) if heading.fullmatch(cell)):
            if width == 1:
                return _keywords_in(below)
            return [one[column] for one in below if len(one) > column and one != row]
    has_counts = len(rows) > 1 and all(any(map(_NUMBER.fullmatch, row)) and len(row) > 1 for row in rows[1:])
    if has_counts and not any(map(_NUMBER.fullmatch, rows[0])):  # A heading in any language.
        rows = rows[1:]
    return [cell for row in rows for cell in row if not (has_counts and _NUMBER.fullmatch(cell))]
