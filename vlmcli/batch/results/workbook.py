"""Records as the rows of an Excel workbook, which is updated in place: formulas refer to rows, so none ever moves."""

from __future__ import annotations

import datetime
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import openpyxl
from openpyxl.cell import MergedCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange

from vlmcli.batch.results import xlsx
from vlmcli.batch.results.columns import EXCEL_CELL_LENGTH, HEADINGS, cells_of, is_header, tell_missing_columns
from vlmcli.batch.results.edits import Successors, as_edited, changed_cells, column_names
from vlmcli.batch.results.stored import NotResultsError, StoredRecord
from vlmcli.errors import InputError
from vlmcli.system.outputs import keep_copy

_PIECE = 32_000  # A longer record goes on in the cells to its right.
_MOST_ROWS = 1_048_576
_EXACT_INTEGERS = 10**15
_FIRST_YEAR = 1900
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile(r"_(?=x(?!005F)[0-9A-Fa-f]{4}_)")  # Excel would read _x0041_ as A.
_ESCAPED = re.compile(r"_x(005F|00[01][0-9A-F])_", re.IGNORECASE)
_BOOLEANS = {"=TRUE()": True, "=FALSE()": False}  # As LibreOffice saves them.


def records_in(name: str) -> Iterator[StoredRecord]:
    """With their edits. Rows without a record, such as a total that someone added, are passed over."""
    with xlsx.uninterrupted():
        sheet = _Sheet(xlsx.load(name, read_only=True), name)
    rows = sheet.rows()
    while True:
        with xlsx.uninterrupted():
            row = next(rows, None)
        if row is None:
            return
        if row[1]:
            yield row[1]


def write_workbook(
    name: str, records: Iterable[StoredRecord], headings: Sequence[str], on_notice: Callable[[str], None], is_new: bool
) -> None:
    """An item that has a row gets its record there, but for the cells that the user typed. Other items follow."""
    successors = Successors(records, on_notice)
    with xlsx.uninterrupted():
        try:
            sheet = _Sheet(_new_book(headings) if is_new else xlsx.load(name), name, on_notice)
            rows = list(sheet.rows())
        except NotResultsError:
            on_notice(f"{name} was replaced while the batch ran. That file is kept as {keep_copy(name, 'edited')}.")
            sheet, rows, is_new = _Sheet(_new_book(headings), name, on_notice), [], True
        sheet.add_columns(successors.edited_columns)
        for number, old in rows:
            if old and (new := successors.of(old)):
                if new != old:
                    sheet.put(number, changed_cells(old, new), new)
            elif old and old.error and not old.edits:  # The bad file has been deleted.
                sheet.put(number, dict.fromkeys(cells_of(old), (None, "any")), None)
        sheet.append(successors.without_row(), after=rows[-1][0] if rows else 1)
        if not (sheet.is_changed or is_new):
            return
        tell_missing_columns(name, sheet.names, headings, on_notice)
        if not is_new and (sheet.has_lost_cells or xlsx.saving_loses(name)):
            copy = keep_copy(name, "edited")
            on_notice(f"{name} has parts, such as charts, that saving may change. It is kept as it was in {copy}.")
        xlsx.save(sheet.book, name)


def _new_book(headings: Sequence[str]) -> Any:
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "results", "B2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(headings))}1"
    for number, heading in enumerate(headings, 1):
        is_wide = heading == "source" or (heading not in HEADINGS and not heading.endswith("_confidence"))
        sheet.column_dimensions[get_column_letter(number)].width = max(24 * is_wide, len(heading) + 4)
        _set(sheet.cell(1, number), heading)
        sheet.cell(1, number).font = Font(bold=True)
    return book


class _Sheet:
    """The sheet of results."""

    def __init__(self, book: Any, name: str, on_notice: Callable[[str], None] = lambda _: None) -> None:
        self.book, self._name, self._on_notice = book, name, on_notice
        self.is_changed = self.has_lost_cells = self._has_cut = False
        self._pieces: dict[int, int] = {}  # By row, the cells that its record takes.
        for self._sheet in book.worksheets:
            header = [_plain(value) for value in next(self._sheet.iter_rows(max_row=1, values_only=True), ())]
            if is_header(header):
                self.names, self._column = column_names(header), header.index("record")
                return
        raise NotResultsError(f"The first row of {name} is not a header of `vlmcli batch`.")

    def rows(self) -> Iterator[tuple[int, StoredRecord | None]]:
        """Each row that holds anything, by its number."""
        for number, cells in enumerate(self._sheet.iter_rows(min_row=2), 2):
            pieces = []
            for cell in cells[self._column :]:
                pieces.append(cell.value if isinstance(cell.value, str) else "")
                if len(pieces[-1]) < _PIECE:
                    break
            if pieces and pieces[0].startswith("{"):
                record = StoredRecord.parsed("".join(pieces), f"Row {number} of {self._name}")
                self._pieces[number], end = len(pieces), self._column + len(pieces)
                row = list(zip(column_names(self.names, len(cells)), cells, strict=False))
                yield number, as_edited(record, dict(row[: self._column] + row[end:]), self._read)
            elif any(cell.value is not None for cell in cells):
                yield number, None

    def add_columns(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                self.names.append(name)
                _set(self._sheet.cell(1, len(self.names)), name)

    def append(self, records: Iterable[StoredRecord], after: int) -> None:
        """A filter or a table that ends at the last row grows with the new ones."""
        number = after
        for number, record in enumerate(records, after + 1):
            if number > _MOST_ROWS:
                raise InputError(f"A sheet holds {_MOST_ROWS:,} rows. `vlmcli merge` writes these records as a .csv.")
            self.put(number, cells_of(record), record)
        tables = [table for table in self._sheet.tables.values() if not table.totalsRowCount]
        for part in (self._sheet.auto_filter, *tables, *(table.autoFilter for table in tables)):
            if part and part.ref and (span := CellRange(part.ref)).min_row == 1 and span.max_row == after:
                span.expand(down=number - after)
                part.ref = span.coord

    def put(self, number: int, cells: dict[str, tuple[Any, str]], record: StoredRecord | None) -> None:
        self.is_changed = True
        if record and not self._has_cut and any(len(str(value)) > EXCEL_CELL_LENGTH for value, _ in cells.values()):
            self._has_cut = True
            self._on_notice(
                f"A cell for {record.source} is cut to Excel's {EXCEL_CELL_LENGTH:,} characters; `record` is whole."
            )
        for column, name in enumerate(self.names, 1):
            if name in cells:
                _set(self._sheet.cell(number, column), *cells[name])
        text = json.dumps(record.json).replace("_x", "\\u005fx") if record else ""
        text += " " * bool(text and len(text) % _PIECE == 0)  # A reader finds the end by the shorter last piece.
        pieces, own = (
            [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)],
            self._pieces.get(number, 0),
        )
        for index, piece in enumerate([*pieces, *[None] * (own - len(pieces))]):
            cell = self._sheet.cell(number, self._column + index + 1)
            self.has_lost_cells |= index >= own and cell.value is not None
            _set(cell, piece)

    def _read(self, cell: Any, written: Any, kind: str) -> Any:
        """A formula gives the value that a spreadsheet stored for it, or else its own text."""
        if cell.data_type == "f" and cell.value not in _BOOLEANS:
            value = self._computed.get(cell.coordinate)
            return getattr(cell.value, "text", str(cell.value)) if value is None else _plain(value)
        value = _BOOLEANS[cell.value] if cell.data_type == "f" else _plain(cell.value)
        return written if value == _plain(_as_cell(written, kind)) else value

    @functools.cached_property
    def _computed(self) -> dict[str, Any]:
        sheet = xlsx.load(self._name, read_only=True, data_only=True)[self._sheet.title]
        return {cell.coordinate: cell.value for cells in sheet.iter_rows() for cell in cells if cell.value is not None}


def _as_cell(value: Any, kind: str) -> Any:
    if kind == "date" and isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        with suppress(ValueError):
            value = day if (day := datetime.date.fromisoformat(value)).year >= _FIRST_YEAR else value
    if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS:  # A spreadsheet would round it.
        value = str(value)
    if not isinstance(value, str):
        return value
    text = _NOT_XML.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return _ESCAPE.sub("_x005F_", text)[:EXCEL_CELL_LENGTH]


def _set(cell: Any, value: Any, kind: str = "any") -> None:
    if not isinstance(cell, MergedCell) and (cell.data_type != "f" or cell.value in _BOOLEANS):
        cell.value = _as_cell(value, kind)
        if isinstance(cell.value, str):
            cell.data_type = "s"  # Not a formula or an error, whatever it starts with.


def _plain(value: Any) -> Any:
    """A cell's value as JSON, without what programs write in different ways."""
    if isinstance(value, str):
        text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
        return re.sub("\r\n?", "\n", text).strip() or None
    if isinstance(value, (datetime.date, datetime.time, datetime.timedelta)):
        return str(value).removesuffix(" 00:00:00")
    return value
