"""Finding a field's value by its label: after it, in the next cell, or beneath it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import islice, takewhile
from typing import NamedTuple

from vlmcli.procedures.fields.currencies import CURRENCY
from vlmcli.procedures.fields.dates import dates_in
from vlmcli.procedures.fields.labels import NUMBER, Labels, folded, is_usual_label, labels_of, printed_type, spoken_name
from vlmcli.procedures.fields.parsed import ParsedValue, Reading
from vlmcli.procedures.fields.sheet import Segment, Sheet
from vlmcli.procedures.fields.values import as_copied, is_same, letters_of, read_value, values_in
from vlmcli.settings.fields import Field

SURE, LIKELY, UNSURE = 0.95, 0.7, 0.5

# A value right after one of the surest labels scores 1, and these are taken off.
_WEAKER_LABEL, _EXTRA_WORD, _BENEATH, _ODD, _GUESS = 0.3, 0.02, 0.08, 0.25, 0.42
_UNLABELLED = 0.3
_CLEAR, _WEAK, _TIE = 0.6, 0.5, 0.1
_MOST_EXTRA_WORDS = 5  # With more, it is a sentence.
_CASH_ROUNDING = 0.1
_ADDRESS_LINES = 5
_FAR = 0.4  # Of the page's width.
_CODE = r"(?:[A-Z]{1,4} )?[\w/.-]*\d[\w/.-]*(?: (?=[A-Z]*\d)[A-Z\d-]+(?![^\s,;]))*"
_BEFORE_AMOUNT, _AFTER_AMOUNT = rf"\(?[-−–]?(?:{CURRENCY}\s?)?[-−–]?$", rf"(?:\s?{CURRENCY})?(?:[-)](?!\w)| CR\b)?"
_LEAD = " \t\n:.#=°)"


class Hit(NamedTuple):
    """`printed` is the value as it stands, with its sign and currency. `quote` has the label too."""

    score: float
    parsed: ParsedValue
    printed: str
    label: str
    quote: str
    sheet: Sheet
    cells: tuple[Segment, ...]

    def reading(self, confidence: float) -> Reading:
        evidence = self.sheet.evidence(*self.cells, quote=self.quote)
        return Reading(self.parsed.value, confidence, self.parsed.doubt, evidence)


def hits_in(sheet: Sheet, field: Field) -> list[Hit]:
    labels, hits = labels_of(field), []
    for cell in sheet.cells:
        text, taken = folded(cell.text), set[int]()
        for rank, group in enumerate(labels.groups):
            for match in group.finditer(text):
                if taken.isdisjoint(span := range(*match.span())):
                    for hit in _Label(sheet, cell, *match.span(), field, labels).hits():
                        hits.append(hit._replace(score=hit.score - rank * _WEAKER_LABEL))
                        taken.update(span)
        if labels.kind == printed_type(field) == "date":
            hits += _unlabelled_dates(sheet, cell, labels)
    if field.type == "text" and printed_type(field) != "text":
        return [hit._replace(parsed=ParsedValue(hit.printed)) for hit in hits]
    return hits


def best_of(hits: Sequence[Hit], field: Field) -> tuple[Hit, float]:
    """The likeliest hit, and how sure its label makes it."""
    best = max(hits, key=lambda hit: hit.score)
    is_total = labels_of(field).kind == "total" and printed_type(field) == "number"
    ties = [hit for hit in hits if hit.score >= best.score - (2 * _TIE if is_total else _TIE)]
    if is_total:
        least = max(map(_size, ties)) - _CASH_ROUNDING
        best = [hit for hit in ties if _size(hit) > least][-1]
    if all(hit.parsed.value == best.parsed.value for hit in ties):
        is_only_date = printed_type(field) == "date" and all(hit.parsed.value == best.parsed.value for hit in hits)
        return (
            best,
            SURE if best.score >= _CLEAR else 0.85 if is_only_date else LIKELY if best.score >= _WEAK else UNSURE,
        )
    if is_total and best.score >= _WEAK:  # What is paid is usually printed more than once.
        amounts = [one.value for one in values_in("number", best.sheet.text, best.sheet.conventions)]
        return best, 0.85 if sum(is_same(one, _size(best)) for one in amounts) > 1 and best.score >= _CLEAR else LIKELY
    return best, UNSURE


def place_of(sheet: Sheet, field: Field, answer: Reading) -> tuple[Segment, Reading] | None:
    """Where the sheet holds what the model has answered, with the sheet's own spelling and sign."""
    if field.type != "text":
        named = re.findall(r"\w{3,}", folded(spoken_name(field)))
        for cell in sorted(sheet.cells, key=lambda cell: -sum(word in folded(cell.text) for word in named)):
            for one in values_in(field.type, cell.text, sheet.conventions):
                if is_same(one.value, answer.value):
                    quote = None if sheet.is_exact else cell.text[one.start : one.end]
                    return cell, Reading(one.value, answer.confidence, one.doubt, sheet.evidence(cell, quote=quote))
        return None
    wanted = str(answer.value)
    # A value may run over several lines.
    runs = [
        (cell, *islice(sheet.beneath(cell), more))
        for more in range(min(4, len(wanted) // 15) + 1)
        for cell in _sharing(sheet, wanted)
    ]
    copies = [(*as_copied(wanted, line := " ".join(cell.text for cell in run), line), run) for run in runs]
    text, likeness, run = max(copies, key=lambda copy: copy[1], default=("", 0.0, ()))
    if not likeness:
        return None
    evidence = sheet.evidence(*run, quote=None if sheet.is_exact else text)
    return run[0], Reading(text, answer.confidence * likeness, answer.doubt, evidence)


def _sharing(sheet: Sheet, text: str) -> list[Segment]:
    """The few cells that are worth comparing with a text."""
    letters = letters_of(text)[:40]
    parts = {letters[start : start + 3] for start in range(max(1, len(letters) - 2))}
    return nlargest(8, sheet.cells, key=lambda cell: sum(part in letters_of(cell.text) for part in parts))


def _size(hit: Hit) -> float:
    return abs(float(str(read_value("number", hit.printed, hit.sheet.conventions).value or 0)))


def _extra_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{2,}", folded(re.sub(CURRENCY, " ", text)))


def _unlabelled_dates(sheet: Sheet, cell: Segment, labels: Labels) -> Iterator[Hit]:
    for date in dates_in(cell.text, sheet.conventions.is_day_first):
        before = [other.text for other in sheet.cells if cell in sheet.after(other)[:1]] if not date.start else []
        words = " ".join(_extra_words(" ".join([*before, cell.text[: date.start]]))[-3:])
        if date.value and not (labels.others and labels.others.search(words)):
            printed = cell.text[date.start : date.end]
            yield Hit(_UNLABELLED, date, printed, "date", printed, sheet, (cell,))


class _Label(NamedTuple):
    """One place where a field's label is printed."""

    sheet: Sheet
    cell: Segment
    start: int
    end: int
    field: Field
    labels: Labels

    @property
    def before(self) -> str:
        """The words that lead up to it. After another value, or where lines run on, only the last one counts."""
        words = re.split(r"[\d:\n|•,;]|\w{6}\. | - ", self.cell.text[: self.start])[-1]
        is_whole = self.sheet.is_exact and ":" not in self.cell.text[: self.start]
        return words if is_whole else "".join(re.findall(r"(?<![^\s(])[^\W\d]+\W*$", words))

    @property
    def rest(self) -> str:
        return self.cell.text[self.end :]

    def hits(self) -> Iterator[Hit]:
        if printed_type(self.field) != "text":
            yield from islice(self._typed(), 1)
        elif self.labels.kind == "code" and (code := next(self._codes(), None)):
            yield code
        else:
            yield from self._texts()

    def _places(self) -> Iterator[tuple[float, str, tuple[Segment, ...]]]:
        """Each text that the value may begin: what it costs, the text after the label, and its other cells."""
        after = self.sheet.after(self.cell)
        yield 0, "\t".join([self.rest, *(cell.text for cell in after)]), tuple(after)
        beneath = list(islice(self.sheet.beneath(self.cell), 2))
        # The heading of a column of numbers labels none of them.
        is_column = beneath[1:] and all(re.search(r"\d", cell.text) and not _extra_words(cell.text) for cell in beneath)
        if beneath and not re.search(r"\d", self.rest) and not (is_column and printed_type(self.field) == "number"):
            yield _BENEATH, f"{self.rest}\t{beneath[0].text}", (beneath[0],)

    def _hit(self, cost: float, parsed: ParsedValue, text: str, cells: Sequence[Segment]) -> Iterator[Hit]:
        """None if the words around the label give it another meaning."""
        printed, between = self.cell.text[self.start : self.end], text[: parsed.start]
        extra = [word for word in _extra_words(f"{self.before} {between}") if word != "name"]
        if len(extra) > _MOST_EXTRA_WORDS or (self.labels.others and self.labels.others.search(" ".join(extra))):
            return
        cost += _EXTRA_WORD * len(extra) + _TIE * bool(extra and self.labels.kind != "total")
        cost += _GUESS * (printed.islower() and len(extra) > 1 and not re.search("[:\t]", between))
        cells = (self.cell, *cells[: text.count("\t", 0, parsed.end)])
        lead, tail = re.search(_BEFORE_AMOUNT, between), re.match(_AFTER_AMOUNT, text[parsed.end :])
        start, end = lead.start() if lead else parsed.start, parsed.end + (tail.end() if tail else 0)
        quote = " ".join(cell.text for cell in cells) if self.sheet.is_exact else printed + text[:end]
        label = " ".join(re.sub(CURRENCY, " ", printed + between).split()).strip(" :-(")
        yield Hit(1 - cost, parsed, " ".join(text[start:end].split()), label, quote, self.sheet, cells)

    def _typed(self) -> Iterator[Hit]:
        kind, conventions = printed_type(self.field), self.sheet.conventions
        for cost, text, cells in self._places():
            values = [one for one in values_in(kind, text, conventions) if one.value is not None]
            if self.labels.kind in ("total", "amount") and kind == "number":
                values, is_whole = self._amounts(values, text)
                cost += _ODD * (is_whole and conventions.decimal_mark is not None)
            elif kind in ("date", "currency"):
                values = [one for one in values if not re.search(r"\d", text[: one.start])]
            # Words after the label has ended are another label, and the value is theirs. A weekday is none.
            later = re.sub(r"^[^:\t]*|\(.*?\)|\b\w+, *$", "", text[: values[0].start]) if values else ""
            if values and not _extra_words(later):
                is_table = values[1:] and re.fullmatch(r"\W*\t\W*", text[values[0].end : values[1].start])
                cost += _GUESS * bool(is_table and kind != "date")  # Any of its columns may be meant.
                yield from self._hit(cost, values[0], text, cells)

    def _amounts(self, values: list[ParsedValue], text: str) -> tuple[list[ParsedValue], bool]:
        """Rates, counts and a date may come before the amount. A row of a table ends with its sum."""
        dates = list(dates_in(text))
        values = [
            one
            for one in values
            if not re.match(r" ?%", text[one.end :]) and not any(date.start <= one.start < date.end for date in dates)
        ]
        cents = [one for one in values[:4] if re.search(r"[.,]\d\d$", text[: one.end])]
        if not cents:
            return values, True
        run = list(takewhile(lambda one: not _extra_words(text[cents[0].end : one.start]), cents))
        return run[-1:] if self.sheet.is_exact else run, False

    def _codes(self) -> Iterator[Hit]:
        for cost, text, cells in self._places():
            lead = re.match(rf"(?:[\W_]*\b{NUMBER}\b)?[\W_]*", folded(text))
            start = lead.end() if lead else 0
            code = re.match(_CODE, text[start:])
            if code and not any(date.value and date.end - date.start >= code.end() - 1 for date in dates_in(code[0])):
                parsed = ParsedValue(code[0].rstrip(".-"), None, start, start + code.end())
                yield from self._hit(cost, parsed, text, cells)

    def _texts(self) -> Iterator[Hit]:
        """Any words could be a text's value, so its label has to stand out: by a colon, or in a cell of its own."""
        more, colon, value = self.rest.replace("：", ":").partition(":")
        words = [word for word in _extra_words(f"{self.before * self.sheet.is_exact} {more}") if word != "name"]
        is_number = self.labels.kind != "code" and re.search(rf"\b{NUMBER}\b|#", folded(more))
        stands_out = (
            len(words) < 3 if colon else self.sheet.is_exact and len(words) <= len(_extra_words(self.before)[:1])
        )
        if is_number or re.search(r"\d", more) or not stands_out:
            return
        cost = len(words) * (_ODD if colon else _GUESS - _TIE)
        if value.strip(_LEAD):
            own = re.split(r"\s+[^\s:]+:\s|\n", value.strip())[0].strip().rstrip(",;")
            start = self.rest.replace("：", ":").index(own, len(more))
            yield from self._hit(cost, ParsedValue(own, None, start, start + len(own)), self.rest, ())
            return
        for odd, cells in self._neighbours(bool(colon)):
            text = "\t".join([self.rest, *(cell.text for cell in cells)])
            joined = ", ".join(cell.text.strip(" :,") for cell in cells)
            yield from self._hit(cost + odd, ParsedValue(joined, None, len(self.rest) + 1, len(text)), text, cells)

    def _neighbours(self, has_colon: bool) -> Iterator[tuple[float, list[Segment]]]:
        """What stands beside the label and what beneath it, and how unlikely each is to be its value."""

        def lines(cells: Iterable[Segment]) -> list[Segment]:
            most = _ADDRESS_LINES if "address" in self.field.name.lower() else 1
            return list(islice(takewhile(lambda cell: not _is_label(cell), cells), most))

        def unlikeness(cell: Segment, other: list[Segment]) -> float:
            """Another heading is as bold as this one, and has no digit."""
            is_heading = other and re.search(r"\d", other[0].text) and not re.search(r"\d", cell.text) and not has_colon
            return _ODD * bool(is_heading or (self.cell.is_bold and cell.is_bold))

        beside = lines(one for cell in self.sheet.after(self.cell)[:1] for one in (cell, *self.sheet.beneath(cell)))
        beneath = lines(self.sheet.beneath(self.cell))
        is_near = bool(beside) and abs(beside[0].box[0] - self.cell.box[0]) < _FAR * self.sheet.info.width
        if beside:
            yield 2 * _BENEATH * (not is_near) + unlikeness(beside[0], beneath), beside
        if beneath:
            yield _BENEATH * is_near * (1 + has_colon) + unlikeness(beneath[0], beside * is_near), beneath


def _is_label(cell: Segment) -> bool:
    return bool(re.match(r"[^\d:]{2,30}:(?!//)", cell.text) or is_usual_label(cell.text))
