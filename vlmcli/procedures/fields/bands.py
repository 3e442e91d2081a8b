"""Reading print from pixels: a few lines at a time to find a field, and then its own line to spell it.

A small model that sees a whole receipt takes one amount for another. From five lines it copies nearly every word.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from vlmcli.images import ImageInfo, as_source, cropped, probe
from vlmcli.images.analysis.layout import preview
from vlmcli.images.boxes import around
from vlmcli.images.info import Box
from vlmcli.images.picture import Picture
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.fields.labelled import LIKELY, UNSURE, Hit
from vlmcli.procedures.fields.letterhead import has_legal_form, name_in, with_legal_form_mended
from vlmcli.procedures.fields.parsed import Reading
from vlmcli.procedures.fields.questions import plain_question, reading_of
from vlmcli.procedures.fields.sheet import Segment, Sheet
from vlmcli.procedures.fields.values import as_copied, is_same, letters_of, signed_as_in, values_in
from vlmcli.session.request import DEFAULT_PROMPT, Message, Request
from vlmcli.settings.fields import Field

_TRANSCRIBE = "Transcribe all the text in this image, exactly as it is written."
_DESCRIPTION = r"(The|This) (image|picture|photo)\b"  # The smallest models describe print, and invent its words.
_BAND_ROWS = 5
_MOST_LOOKS, _LOOK_PIXELS = 27, 512  # About twice the cost of one look at a whole page.
_TOKENS_PER_ROW = 22
_WIDEST_ROW = 48  # In its own heights: what one cheap look still reads.
_MARGIN = 0.3  # Of a row's height.
_ROWS_TRIED, _HEAD_ROWS = 3, 5
_READ_TWICE = 0.9
_WELL_READ = 0.8
_GUESSWORK = 0.45  # Below this mean probability of a token, the model is making words out of specks.


class _Copy(NamedTuple):
    """What the model has read in some rows, and how sure it was of the average token."""

    cell: Segment
    sureness: float


@dataclass
class Bands:
    """Of one picture. Each set of rows is transcribed once."""

    asker: Asker
    request: Request
    info: ImageInfo
    rows: Sequence[Box]
    tokens: int = 0  # Of the images that have been encoded.
    _copies: dict[Sequence[Box], _Copy] = field(default_factory=dict)

    @classmethod
    def of(cls, asker: Asker, request: Request, info: ImageInfo) -> Bands | None:
        """None unless the picture is print, and no more of it than is worth reading through."""
        from vlmcli.procedures.fields.ink_rows import ink_rows

        with asker.decoding():
            image = preview(info).convert("L")
            found, scale = ink_rows(image), info.width / image.width
        rows = tuple((round(a * scale), round(b * scale), round(c * scale), round(d * scale)) for a, b, c, d in found)
        bands = cls(asker, request, info, rows)
        return bands if 0 < sum(2 * _looks_across(band) - 1 for band in bands.bands) <= _MOST_LOOKS else None

    @cached_property
    def bands(self) -> list[Sequence[Box]]:
        total, count = len(self.rows), math.ceil(len(self.rows) / _BAND_ROWS)
        return [self.rows[index * total // count : (index + 1) * total // count] for index in range(count)]

    @cached_property
    def sheet(self) -> Sheet:
        return Sheet(self.info, tuple(copy.cell for copy in self._copied(self.bands)), is_exact=False)

    def confirmed(self, wanted: Field, hit: Hit, confidence: float) -> Reading:
        """The band is asked for the value under its printed label. It is sure only if it reads the same again."""
        reading, band = hit.reading(min(confidence, _READ_TWICE)), self._band_of(hit.cells[0])
        question = plain_question(self._about(band, DEFAULT_PROMPT), wanted, hit.label)
        again = reading_of(wanted, self.asker.ask(question), self.sheet.conventions)
        if wanted.type != "text":
            return (
                self._signed(wanted, hit, reading) if is_same(again.value, reading.value) else reading.at_most(UNSURE)
            )
        # A transcript does not say where a line ends, but an answer ends with the value.
        text, likeness = as_copied(str(again.value), str(reading.value), hit.label)
        return self.spelled(reading._replace(value=text) if likeness else reading.at_most(UNSURE), hit.cells[0])

    def spelled(self, reading: Reading, cell: Segment) -> Reading:
        """A text of this band, as a close look at its own line has it."""
        value = str(reading.value)
        for line in self._lines_near(value, cell):
            text, likeness = as_copied(value, line.text, line.text)
            if likeness:
                found = reading._replace(value=text, evidence=self.sheet.evidence(line))
                return found if letters_of(text) == letters_of(value) else found.at_most(UNSURE)
        return reading.at_most(LIKELY)

    def _signed(self, wanted: Field, hit: Hit, reading: Reading) -> Reading:
        """A minus is too small to be seen among several lines."""
        for line in self._lines_near(hit.quote, hit.cells[0]) if wanted.type == "number" else ():
            numbers = values_in("number", line.text, self.sheet.conventions)
            if any(is_same(one.value, reading.value) for one in numbers) and as_copied(hit.label, line.text, "")[1]:
                return signed_as_in(line.text, reading)._replace(evidence=self.sheet.evidence(line))
        return reading

    def _lines_near(self, words: str, cell: Segment) -> Iterator[Segment]:
        """Close looks at the rows of a band, beginning where its transcript suggests that these words are."""
        band, share = self._band_of(cell), (cell.text.find(words) + len(words) / 2) / max(1, len(cell.text))
        ends = list(accumulate(row[2] - row[0] for row in band))
        middles = {row: (end - (row[2] - row[0]) / 2) / ends[-1] for row, end in zip(band, ends, strict=True)}
        for row in sorted(band, key=lambda row: abs(middles[row] - share))[:_ROWS_TRIED]:
            yield self._copied([(row,)])[0].cell

    def issuer(self, wanted: Field) -> Reading | None:
        """The name at the top, from a close look at its line. The first band confirms it, or has more of it."""
        band = self._copied(self.bands[:1])[0].cell
        head = with_legal_form_mended(band.text)
        answer = self.asker.ask(plain_question(self._about(self.bands[0], DEFAULT_PROMPT), wanted))
        asked = name_in(with_legal_form_mended(answer.text or "")) or ""
        names = self._first_names(has_legal_form(head))
        name, evidence = " ".join(name for name, _ in names), Sheet(self.info, (), is_exact=False).evidence
        # A logo takes several rows.
        if letters_of(name) in letters_of(asked)[1:] and asked and letters_of(asked) in letters_of(head):
            return Reading(asked, LIKELY, None, evidence(band, quote=asked))
        if not names:
            return None
        sureness = min(copy.sureness for _, copy in names)
        if sureness < _WELL_READ and (other := name_in(head)) and as_copied(name, other, other)[1]:
            return Reading(other, UNSURE + 0.05, None, evidence(*(copy.cell for _, copy in names), quote=other))
        is_confirmed = letters_of(name) in letters_of(head) and (
            has_legal_form(name) or as_copied(asked, name, name)[1]
        )
        confidence = _READ_TWICE if is_confirmed else UNSURE + (LIKELY - UNSURE) * sureness
        return Reading(name, confidence, None, evidence(*(copy.cell for _, copy in names)))

    def _first_names(self, to_legal_form: bool) -> list[tuple[str, _Copy]]:
        """The first line that is a name, or the lines of one with a legal form just beneath it."""
        widest = max(row[2] - row[0] for row in self.rows)
        names: list[tuple[str, _Copy]] = []
        for row in [row for row in self.rows if row[2] - row[0] > widest / 5][:_HEAD_ROWS]:
            (copy,) = self._copied([(row,)])
            name = name_in(with_legal_form_mended(copy.cell.text))
            if name and has_legal_form(f"- {name}"):
                # A short line ends a name that began above it, unless it repeats a logo.
                above = [
                    one for one in names[-1:] if len(name.split()) < 4 and letters_of(one[0]) not in letters_of(name)
                ]
                return [*above, (name, copy)]
            names += [(name, copy)] if name else []
            if names and not (name and to_legal_form and len(names) < _ROWS_TRIED):
                break
        return names[:1]

    def _band_of(self, cell: Segment) -> Sequence[Box]:
        return self.bands[self.sheet.cells.index(cell)]

    def _copied(self, parts: Sequence[Sequence[Box]]) -> list[_Copy]:
        new = [rows for rows in parts if rows not in self._copies]
        for rows, record in zip(new, self.asker.ask_all(self._about(rows, _TRANSCRIBE) for rows in new), strict=True):
            logprobs = [entry.logprob for entry in record.logprobs or ()]
            sureness = math.exp(sum(logprobs) / max(1, len(logprobs)))
            text = re.sub(r"[*`]{2,}", "", record.text or "").strip()
            is_copy = sureness > _GUESSWORK and not re.match(_DESCRIPTION, text)
            self._copies[rows] = _Copy(Segment(text * is_copy, self._box_of(rows)), sureness)
            self.tokens += record.images[0].tokens
        return [self._copies[rows] for rows in parts]

    def _box_of(self, rows: Sequence[Box]) -> Box:
        (left, top, right, bottom), margin = around(rows), round(_MARGIN * median(row[3] - row[1] for row in rows))
        width, height = self.info.size
        return (
            max(0, left - 2 * margin),
            max(0, top - margin),
            min(width, right + 2 * margin),
            min(height, bottom + margin),
        )

    def _about(self, rows: Sequence[Box], prompt: str) -> Request:
        """The rows are set on blank paper, since a strip that is stretched to a square cannot be read."""
        from PIL import Image, ImageStat

        with self.asker.decoding():
            strip = preview(cropped(self.info, self._box_of(rows)))
        size = max(strip.size), max(strip.height, strip.width // (2 if rows[1:] else 3))
        paper = Image.new("RGB", size, tuple(ImageStat.Stat(strip).median))
        paper.paste(strip, ((paper.width - strip.width) // 2, (paper.height - strip.height) // 2))
        looks = _looks_across(rows)
        if looks > 1:
            paper.thumbnail((looks * _LOOK_PIXELS, looks * _LOOK_PIXELS))
        picture = Picture(probe(as_source(paper, self.info.name))[0], None if looks > 1 else "low")
        tokens = _TOKENS_PER_ROW * max(2, len(rows)) * looks
        own = replace(
            self.request.settings, fields=None, fit="shrink", logprobs=True, max_tokens=tokens, reasoning="off"
        )
        return Request((Message("user", (picture, prompt)),), own, revisited=True)


def _looks_across(rows: Sequence[Box]) -> int:
    left, _, right, _ = around(rows)
    return math.ceil((right - left) / median(row[3] - row[1] for row in rows) / _WIDEST_ROW)
