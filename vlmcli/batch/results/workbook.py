"""Results as an Excel workbook.

A ZIP archive cannot grow a row at a time, so a run keeps its records in a hidden journal of JSON Lines, and writes the
workbook as it ends. After a kill the journal is still there, and the next run goes on with it.
"""

from __future__ import annotations

import datetime
import json
import os
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from vlmcli.batch.results.columns import EXCEL_CELL_LENGTH, HEADINGS, cells_of, is_header
from vlmcli.batch.results.file import OnNotice, Results, Rows, free_name, journal_of
from vlmcli.batch.results.rows import JsonLines
from vlmcli.batch.results.stored import NotResultsError, StoredRecord
from vlmcli.batch.results.writing import explain_write_errors, replacing
from vlmcli.batch.scratch import Scratch
from vlmcli.errors import InputError

_SHEET = "results"
_SIGNATURE = b"vlmcli"  # The archive's comment, which any other program drops when it saves.
_PIECE = 32_000  # A longer record goes on in the cells to its right.
_MOST_ROWS = 1_048_576
_EXACT_INTEGERS = 10**15
_FIRST_YEAR = 1900
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile(r"_(?=x(?!005F)[0-9A-Fa-f]{4}_)")  # Excel would read _x0041_ as A.


class Workbook(Results):
    def __init__(self, name: str, headings: Sequence[str], on_notice: OnNotice) -> None:
        super().__init__(name, headings, on_notice)
        self._path, self._format = journal_of(name), JsonLines()
        self._is_changed = os.path.exists(self._path)

    def rows(self) -> Rows:
        if self._file is None and not os.path.exists(self._path) and _has_content(self.name):
            super().rewrite(records_in(self.name))
        return super().rows()

    def replace_all(self, records: Iterable[StoredRecord]) -> None:
        self.rewrite(records)
        self._save(keep_cells=False)
        self._is_changed = False

    def rewrite(self, rows: Iterable[bytes | StoredRecord]) -> None:
        super().rewrite(rows)
        self._is_changed = True

    def append(self, record: StoredRecord | None) -> None:
        super().append(record)
        self._is_changed |= record is not None

    def close(self) -> None:
        super().close()
        if os.path.exists(self._path):
            if self._is_changed or not _has_content(self.name):
                self._save(keep_cells=_has_content(self.name))
            with explain_write_errors(self.name):
                os.remove(self._path)

    def _save(self, keep_cells: bool) -> None:
        import openpyxl
        from openpyxl.writer.excel import ExcelWriter

        is_edited = keep_cells and not _is_signed(self.name)
        if is_edited:
            copy = free_name(self.name, "edited")
            with explain_write_errors(copy):
                shutil.copy2(self.name, copy)
            self.on_notice(f"Another program saved {self.name}. Its cells are kept; its styles stay only in {copy}.")
        book = openpyxl.Workbook(write_only=True)
        records = (record for _, record in super().rows() if record)
        with replacing(self.name) as file, ExitStack() as stack:
            old = None
            with suppress(NotResultsError):  # It was replaced during the run, and the copy has it.
                old = stack.enter_context(_opened(self.name)) if keep_cells else None
            self._tell_missing_columns(old[2] if old else self._headings)
            _fill(book, old, self._headings, records, self.on_notice)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.comment = _SIGNATURE
                ExcelWriter(book, archive).save()


def records_in(name: str) -> Iterator[StoredRecord]:
    """Rows without a record, such as a total that someone added, are passed over."""
    with _opened(name) as (_, sheet, header):
        for number, values in enumerate(sheet.iter_rows(min_row=2, values_only=True), 2):
            text, _ = _record_in(values, header.index("record"))
            if text.startswith("{"):
                try:
                    parsed = json.loads(text)
                except (ValueError, RecursionError):
                    parsed = None
                yield StoredRecord.checked(parsed, f"Row {number} of {name}")


@contextmanager
def _opened(name: str) -> Iterator[tuple[Any, Any, list[Any]]]:
    """The workbook, its sheet of results, and that sheet's header."""
    import openpyxl

    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # About the parts of a workbook that the library passes over.
        try:
            book = openpyxl.load_workbook(stack.enter_context(open(name, "rb")), read_only=True)
            firsts = [(sheet, list(next(sheet.values, ()))) for sheet in book.worksheets]
        except PermissionError as error:
            raise InputError(f"Cannot read {name}: permission denied. Close it in other programs.") from error
        except Exception as error:  # The library passes on whatever its parsers raise.
            raise NotResultsError(f"{name} is not a workbook that can be read ({error}).") from error
        found = next(((sheet, header) for sheet, header in firsts if is_header(header)), None)
        if found is None:
            raise NotResultsError(f"The first row of {name} is not a header of `vlmcli batch`.")
        yield book, *found


def _fill(
    book: Any,
    old: tuple[Any, Any, list[Any]] | None,
    headings: Sequence[str],
    records: Iterable[StoredRecord],
    on_notice: OnNotice,
) -> None:
    """Rows that are there keep their place and their cells, with any corrections. New ones follow."""
    waiting = Scratch("CREATE TABLE records (answer, record); CREATE INDEX answers ON records (answer)")
    for record in records:
        waiting.run("INSERT INTO records VALUES (?, ?)", _answer_of(record), json.dumps(record.json))
    sheet = _Sheet(book.create_sheet(old[1].title if old else _SHEET), old[2] if old else headings, on_notice)
    for cells in old[1].iter_rows(min_row=2) if old else ():
        text, pieces = _record_in([cell.value for cell in cells], sheet.record_column)
        row = [sheet.copy(cell) for cell in cells]
        if not text.startswith("{"):
            sheet.add(row)
        elif found := waiting.one(
            "SELECT rowid, record FROM records WHERE answer = ?", _answer_of(StoredRecord(json.loads(text)))
        ):
            waiting.run("DELETE FROM records WHERE rowid = ?", found[0])
            if json.loads(found[1]) != json.loads(text):  # Its file has moved.
                row[0] = sheet.cell(json.loads(found[1])["images"][0]["source"])
                row[sheet.record_column : sheet.record_column + pieces] = sheet.record_cells(found[1])
            sheet.add(row)
    for (text,) in waiting.all("SELECT record FROM records ORDER BY rowid"):
        sheet.add_record(text)
    sheet.finish()
    for other in old[0].worksheets if old else ():
        if old and other is not old[1]:
            copy = book.create_sheet(other.title)
            for cells in other.iter_rows():
                copy.append([sheet.copy(cell) for cell in cells])


class _Sheet:
    def __init__(self, sheet: Any, headings: Sequence[Any], on_notice: OnNotice) -> None:
        from openpyxl.styles import Font
        from openpyxl.utils import get_column_letter

        self._sheet, self._on_notice = sheet, on_notice
        self._headings, self.record_column = headings, list(headings).index("record")
        self._rows, self._has_cut, self._last_column = 0, False, get_column_letter(len(headings))
        sheet.freeze_panes = "B2"
        for number, heading in enumerate(headings, 1):
            is_wide = heading == "source" or (heading not in HEADINGS and not str(heading).endswith("_confidence"))
            sheet.column_dimensions[get_column_letter(number)].width = max(24 * is_wide, len(str(heading)) + 4)
        header = [self.cell(heading) for heading in headings]
        for cell in header:
            cell.font = Font(bold=True)
        self.add(header)

    def add(self, row: list[Any]) -> None:
        self._rows += 1
        if self._rows > _MOST_ROWS:
            raise InputError(f"A sheet holds {_MOST_ROWS:,} rows. `vlmcli merge` writes these records as a .csv.")
        self._sheet.append(row)

    def add_record(self, text: str) -> None:
        record = StoredRecord(json.loads(text))
        cells = cells_of(record)
        if not self._has_cut and any(len(str(value)) > EXCEL_CELL_LENGTH for value, _ in cells.values()):
            self._has_cut = True
            source = record.source
            self._on_notice(
                f"A cell for {source} is cut to Excel's {EXCEL_CELL_LENGTH:,} characters; `record` is whole."
            )
        row = [self.cell(*cells.get(heading, (None, "any"))) for heading in self._headings[: self.record_column]]
        self.add(row + self.record_cells(text))

    def finish(self) -> None:
        self._sheet.auto_filter.ref = f"A1:{self._last_column}{self._rows}"

    def record_cells(self, text: str) -> list[Any]:
        """The last piece is shorter than the others, which is how a reader finds the end."""
        text = text.replace("_x", "\\u005fx")
        text += " " * (len(text) % _PIECE == 0)
        return [self.cell(text[start : start + _PIECE]) for start in range(0, len(text), _PIECE)]

    def cell(self, value: Any, kind: str = "any") -> Any:
        from openpyxl.cell import WriteOnlyCell

        if kind == "date" and isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            with suppress(ValueError):
                value = day if (day := datetime.date.fromisoformat(value)).year >= _FIRST_YEAR else value
        if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS:  # A spreadsheet would round it.
            value = str(value)
        if not isinstance(value, str):
            return WriteOnlyCell(self._sheet, value)
        text = _NOT_XML.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
        cell = WriteOnlyCell(self._sheet, _ESCAPE.sub("_x005F_", text))
        cell.data_type = "s"  # Not a formula or an error, whatever it starts with.
        return cell

    def copy(self, old: Any) -> Any:
        if old.value is None:
            return None
        cell = self.cell(old.value)
        if old.data_type == "f":
            cell.value = old.value
        cell.number_format = old.number_format
        return cell


def _record_in(values: Sequence[Any], column: int) -> tuple[str, int]:
    """Its text, and the number of cells that it takes."""
    pieces = []
    for value in values[column:]:
        pieces.append(value if isinstance(value, str) else "")
        if len(pieces[-1]) < _PIECE:
            break
    return "".join(pieces), len(pieces)


def _answer_of(record: StoredRecord) -> str:
    """The same for a record and for what it becomes when its file is moved or touched."""
    return repr((os.path.basename(record.path), record.images[0].sha256, record.key[1:], record.error, record.timings))


def _has_content(name: str) -> bool:
    return os.path.isfile(name) and os.path.getsize(name) > 0


def _is_signed(name: str) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(name) as archive:
        return archive.comment == _SIGNATURE
    return False
