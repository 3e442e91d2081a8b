"""Who a document is from. That name seldom has a label."""

from __future__ import annotations

import functools
import re
from difflib import get_close_matches
from itertools import islice

from vlmcli.procedures.fields.labelled import LIKELY, UNSURE, hits_in
from vlmcli.procedures.fields.labels import folded, is_usual_label, pattern_of, vocabulary
from vlmcli.procedures.fields.parsed import Reading
from vlmcli.procedures.fields.sheet import Segment, Sheet
from vlmcli.procedures.fields.values import letters_of
from vlmcli.settings.fields import Field

_MOST_WORDS = 8
_HEAD, _FOOT = 0.3, 0.85  # Of the page's height.


def name_in(line: str) -> str | None:
    """The name that a line begins with, without a title, a registration number or an address after it."""
    name = re.split(r"\s[-–|•·]\s|\n", line.strip())[0]
    if form := _legal_form().search(name):
        name = name[: form.end()]
    else:
        name = re.split(r",|\s\(?\w*\d{4}", name)[0]
        if title := _titles().search(folded(name)):
            name = name[: title.start()] if len(name[: title.start()].split()) > 1 else ""
        name = "" if is_usual_label(name) else name.rstrip(" .")
    letters, digits = sum(map(str.isalpha, name)), sum(map(str.isdigit, name))
    is_name = letters > max(2, 3 * digits) and len(name.split()) <= _MOST_WORDS and not re.search(r"[:@]|www\.", name)
    return name.strip() if is_name and (form or not re.match(r"\d+\s|[a-z]+ [a-z]", name)) else None


def has_legal_form(text: str) -> bool:
    return bool(_legal_form().search(text))


def with_legal_form_mended(line: str) -> str:
    """The model often misreads one letter of a form such as "Pty Ltd". Any word may come before a plain "Ltd"."""
    forms = {letters_of(form): form for form in _legal_forms() if " " in form and len(form) > 6}
    for pair in re.finditer(r"(?<=\s)(?=(\w{3}\.? (?!(?i:ltd))\w\.?\w\.?\w\b))", line):
        if close := get_close_matches(letters_of(pair[1]), forms, 1, 0.8):
            form = forms[close[0]].upper() if pair[1].isupper() else forms[close[0]]
            return line if letters_of(pair[1]) in forms else line[: pair.start()] + form + line[pair.end(1) :]
    return line


def issuer_of(sheet: Sheet) -> Reading | None:
    """From a PDF's text: the name that stands highest, has a legal form, recurs, and owns the page's web address."""
    domains = {letters_of(one) for one in re.findall(r"(?:@|www\.|://)(?:www\.)?([\w-]{3,})\.", sheet.text)}
    starts = [hit.cells[-1] for hit in hits_in(sheet, Field("customer"))]
    customers = {letters_of(cell.text) for start in starts for cell in (start, *islice(sheet.beneath(start), 2))}
    named = [(name, cell) for cell in sheet.cells if (name := name_in(cell.text))]
    if not named:
        return None
    usual_height = sorted(cell.height for cell in sheet.cells)[len(sheet.cells) // 2]

    def stem(name: str) -> str:
        return letters_of(_legal_form().sub("", name))

    def score(name: str, cell: Segment) -> float:
        own, height = stem(name), cell.box[1] / sheet.info.height
        signs = (
            has_legal_form(name),
            1.5 * any(own.startswith(domain) or (len(own) > 3 and domain.startswith(own)) for domain in domains),
            max(0, 1 - height / _HEAD),
            0.5 * (cell is named[0][1] and height < _HEAD / 2.5),
            0.5 * (height > _FOOT),
            0.5 * (cell.height > 1.3 * usual_height and height < _HEAD),
            0.5 * (sum(stem(other) == own for other, _ in named) > 1 and has_legal_form(name)),
            0.5 * bool(re.search(r"[-–|•·,] .*\d{4}", cell.text[len(name) :])),  # A sender's address is on one line.
            -3 * any(own in customer for customer in customers),
        )
        return sum(signs)

    scores = {one: score(*one) for one in named}
    name, cell = best = max(named, key=scores.__getitem__)
    lead = scores[best] - max((value for (other, _), value in scores.items() if stem(other) != stem(name)), default=0)
    confidence = 0.9 if lead >= 1 and scores[best] >= 2 else LIKELY if scores[best] >= 1.2 else UNSURE
    return Reading(name, confidence, None, sheet.evidence(cell))


def _legal_forms() -> list[str]:
    return [" ".join(form.split()) for form in vocabulary()["legal_forms"].split(",")]


@functools.cache
def _legal_form() -> re.Pattern[str]:
    """As listed or in capitals, with or without full stops, after some other word."""
    forms = sorted({one for form in _legal_forms() for one in (form, form.upper())}, key=len, reverse=True)
    spelled = (r"[.,]?\s?".join(r"\.?".join(word) for word in form.split()) for form in forms)
    return re.compile(rf"(?<=\S),? (?:{'|'.join(spelled)})(?![\w-])\.?")


@functools.cache
def _titles() -> re.Pattern[str]:
    return pattern_of(vocabulary()["titles"].split(","))
