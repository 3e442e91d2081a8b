"""The results file: one writer at a time, and whole rows whatever happens to the process, the disk or the file."""

from __future__ import annotations

import io
import json
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.results.columns import EXCEL_CELL_LENGTH, HEADINGS, tell_missing_columns
from vlmcli.batch.results.edits import Successors, with_edits
from vlmcli.batch.results.rows import Csv, JsonLines, format_of, read_rows
from vlmcli.batch.results.stored import NotResultsError, StoredRecord
from vlmcli.batch.scratch import Scratch
from vlmcli.errors import InputError, UsageError
from vlmcli.system.outputs import (
    create_private,
    explain_write_errors,
    free_name,
    remove_drafts_of,
    replacing,
    require_writable,
)

OnNotice = Callable[[str], None]
Rows = Generator[tuple[bytes, StoredRecord | None], None, None]

_SYNC_SECONDS = 1.0  # A power cut can lose this many seconds of records. A killed process loses none.
_OTHER_FORMATS = (
    *(".md", ".markdown", ".txt", ".html", ".htm", ".xml", ".pdf", ".doc", ".docx", ".tsv", ".xls", ".xlsx", ".ods"),
    *(".json", ".yaml", ".yml", ".toml", ".parquet", ".db", ".sqlite", ".gz", ".zip"),
)


class Results:
    """`headings` are those of a table that is new."""

    _is_private = False

    def __init__(self, name: str, headings: Sequence[str] = HEADINGS, on_notice: OnNotice = lambda _: None) -> None:
        self.name, self.on_notice = name, on_notice
        self._path, self._headings, self._format = os.path.realpath(name), headings, format_of(name, headings)
        self._file: io.FileIO | None = None
        self._synced = time.monotonic()
        self._size = self._records = 0  # What the file holds, unless another program has changed it.
        self._has_long_cell = False

    def rows(self) -> Rows:
        records = 0
        try:
            with open(self._path, "rb") as file:
                for row, record in read_rows(file, self.name, self._format):
                    records += record is not None
                    yield row, record
                if self._file is None:
                    self._size, self._records = file.tell(), records
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {(error.strerror or str(error)).lower()}.") from error

    def revised(self, row: bytes, old: StoredRecord, new: StoredRecord) -> bytes:
        return self._format.revise(row, old, new)

    def typed(self, row: bytes) -> bytes:
        """A row without a record, if it is the user's own. A blank or a torn one gives nothing."""
        return (row if row.endswith(b"\n") else row + b"\r\n") if self._format.is_typed(row) else b""

    def holds_place(self, outdated: StoredRecord) -> bool:
        """Whether an outdated row stays until `settle` replaces it, which keeps the user's edits."""
        return bool(outdated.edits)

    def settle(self) -> None:
        self.update(record for _, record in self.rows() if record)

    def update(self, records: Iterable[StoredRecord]) -> None:
        """An item that has a row gets its record there, but for the cells that the user typed. Other items follow."""
        successors = Successors(records, self.on_notice)
        for _ in self.rows():  # For its header.
            pass

        def rows() -> Iterator[bytes | StoredRecord]:
            for row, old in Results(self.name).rows():  # Our own header may have grown.
                if old is None:
                    yield self.typed(row)
                elif old.edits or not successors.has_row(old):
                    yield self.revised(row, old, successors.of(old) or old)
            yield from successors.without_row()

        self._format.add_columns(successors.edited_columns)
        self.rewrite(rows())

    def replace_all(self, records: Iterable[StoredRecord]) -> None:
        """As a new file, whatever header the old one had."""
        self._format = format_of(self._path, self._headings)
        self.rewrite(records)

    def rewrite(self, rows: Iterable[bytes | StoredRecord]) -> None:
        """All or nothing."""
        records = 0
        with replacing(self._path, self.name, private=self._is_private) as file:
            file.write(self._format.header)
            for row in rows:
                file.write(row if isinstance(row, bytes) else self._encode(row))
                records += bool(row) and not (isinstance(row, bytes) and self.typed(row))
            size = file.tell()
            self._release()
        self._size, self._records = size, records

    def cut(self, torn_bytes: int) -> None:
        """Drops the end of the file. Unlike a rewrite, this needs no room on the disk."""
        with explain_write_errors(self.name):
            self._size -= torn_bytes
            os.truncate(self._path, self._size)

    def append(self, record: StoredRecord | None) -> None:
        """With `None`, only makes sure that the file exists and has all its rows."""
        if self._file is None and isinstance(self._format, Csv):
            tell_missing_columns(self.name, self._format.headings, self._headings, self.on_notice)
        with explain_write_errors(self.name):
            file = self._follow()
            data = (b"" if self._size else self._format.header) + (self._encode(record) if record else b"")
            try:
                written = 0
                while written < len(data):
                    written += file.write(data[written:])
            except OSError:
                with suppress(OSError):
                    file.truncate(self._size)
                raise
            self._size, self._records = self._size + len(data), self._records + bool(record)
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def close(self) -> None:
        if self._file:
            with explain_write_errors(self.name):
                try:
                    os.fsync(self._follow().fileno())
                finally:
                    self._release()

    def _release(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _encode(self, record: StoredRecord) -> bytes:
        row = self._format.encode(record)
        may_be_long = isinstance(self._format, Csv) and len(row) > EXCEL_CELL_LENGTH and not self._has_long_cell
        if may_be_long and (length := len(json.dumps(record.json))) > EXCEL_CELL_LENGTH:
            self._has_long_cell = True
            self.on_notice(
                f"The `record` cell of {record.source} has {length:,} characters. {self.name} keeps "
                f"it whole, but Excel holds only {EXCEL_CELL_LENGTH:,} in a cell. JSON Lines suits such records."
            )
        return row

    def _follow(self) -> io.FileIO:
        """The open file, after checking that no other program has replaced or changed it."""
        while True:
            if self._is_private and not self._file:
                create_private(self._path)
            self._file = file = self._file or io.FileIO(self._path, "a+b")
            with suppress(FileNotFoundError):
                named = os.stat(self._path)
                if os.path.samestat(named, os.fstat(file.fileno())) and named.st_size == self._size:
                    return file
            self._recover(file)

    def _recover(self, held: io.FileIO) -> None:
        """Keeps the other program's edits, and puts back from the open file the rows that its copy lacks."""
        expected, own = self._records, os.dup(held.fileno())
        with open(own, "rb") as old:
            try:
                for _ in self.rows():  # For its header, and to refuse it before anything is written.
                    pass
            except NotResultsError:
                self._rescue(old)
            self.rewrite(self._joined(old))
        if self._records < expected:
            raise InputError(
                f"Another program wrote {self.name} while the batch ran, and {expected - self._records:,} of its rows "
                "are gone. Close that program, and run this again to answer them anew."
            )
        self.on_notice(f"{self.name} was changed or removed while the batch ran. It has all its rows again.")

    def _joined(self, old: io.BufferedReader) -> Iterator[bytes | StoredRecord]:
        keys = Scratch("CREATE TABLE keys (key PRIMARY KEY)")
        add = "INSERT OR IGNORE INTO keys VALUES (?)"
        for row, record in self.rows():
            if record:
                keys.run(add, json.dumps(record.key))
                yield row if row.endswith(b"\n") else self.revised(row, record, record)
            else:
                yield self.typed(row)
        old.seek(0)
        for _, record in read_rows(old, self.name, format_of(self._path)):
            if record and keys.run(add, json.dumps(record.key)):
                yield record
        old.close()  # Windows replaces no file that is open.

    def _rescue(self, old: io.BufferedReader) -> None:
        self._release()
        problem = f"Another program replaced {self.name} while the batch ran, with something that does not resume."
        if os.path.samestat(os.fstat(old.fileno()), os.stat(self._path)):
            raise InputError(f"{problem} Close that program, and start afresh with --overwrite.")
        rescued = free_name(self._path, "rescued")
        old.seek(0)
        with replacing(rescued) as file:
            shutil.copyfileobj(old, file)
        raise InputError(f"{problem} The rows are in {rescued}: go on with that as -o.")


class WorkbookResults(Results):
    """A ZIP archive cannot grow a row at a time, so the records go into a journal, and into the workbook at the end.

    After a kill the journal is still there, and the next run goes on with it.
    """

    _is_private = True

    def __init__(self, name: str, headings: Sequence[str], on_notice: OnNotice) -> None:
        super().__init__(name, headings, on_notice)
        self._path, self._format = journal_of(name), JsonLines()
        self._is_changed = os.path.exists(self._path)

    def rows(self) -> Rows:
        if self._file is None and not os.path.exists(self._path) and _has_content(self.name):
            super().rewrite(_saved_in(self.name))
        return super().rows()

    def holds_place(self, outdated: StoredRecord) -> bool:
        return True

    def settle(self) -> None:
        """Nothing to do: outdated rows are replaced when the workbook is written."""

    def update(self, records: Iterable[StoredRecord]) -> None:
        self.rewrite(records)

    def replace_all(self, records: Iterable[StoredRecord]) -> None:
        self.rewrite(records)
        self._save(is_new=True)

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
                self._save(is_new=not _has_content(self.name))
            with explain_write_errors(self.name):
                os.remove(self._path)

    def _save(self, is_new: bool) -> None:
        from vlmcli.batch.results.workbook import write_workbook

        records = (record for _, record in super().rows() if record)
        write_workbook(self.name, records, self._headings, self.on_notice, is_new)
        self._is_changed = False


def _saved_in(name: str) -> Iterator[StoredRecord]:
    from vlmcli.batch.results.workbook import records_in  # openpyxl is slow to import.

    return records_in(name) if _has_content(name) else iter(())


def _has_content(name: str) -> bool:
    return os.path.isfile(name) and os.path.getsize(name) > 0


def journal_of(name: str) -> str:
    """Where a workbook's records are while its batch runs."""
    folder, base = os.path.split(os.path.realpath(name))
    return os.path.join(folder, f".{base}.jsonl")


def is_workbook(name: str) -> bool:
    """The name alone does not tell: stored results of that name may be JSON Lines."""
    if suffix_of(name) != ".xlsx":
        return False
    try:
        with open(name, "rb") as file:
            return file.read(2) == b"PK"
    except OSError:
        return os.path.exists(journal_of(name))


def read_results(name: str) -> Rows:
    """The rows of any kind of results file, for a reader that will not write."""
    if not is_workbook(name):
        yield from Results(name).rows()
        return
    saved = _saved_in(name)
    if os.path.exists(journal_of(name)):
        edits = {record.key: record.edits for record in saved if record.edits}
        saved = (with_edits(one, edits.get(one.key, {})) for _, one in Results(journal_of(name)).rows() if one)
    yield from ((b"", record) for record in saved)


@contextmanager
def open_results(
    name: str, headings: Sequence[str] = HEADINGS, *, overwrite: bool = False, on_notice: OnNotice = lambda _: None
) -> Iterator[Results]:
    """Holds a lock that the system releases when the process dies. The file itself is not touched yet."""
    import filelock

    if name.endswith(("/", os.sep)) or (os.path.exists(name) and not os.path.isfile(name)):
        raise UsageError(f"-o needs a file, and {name} is a folder or a device. Without -o, records go to stdout.")
    require_writable(name)
    folder, base = os.path.split(os.path.realpath(name))
    lock = filelock.FileLock(os.path.join(folder, f".{base}.lock"))
    with ExitStack() as stack:
        with explain_write_errors(name):
            os.makedirs(folder, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise UsageError(f"Another vlmcli is writing {name}. Wait for it, or choose another -o.") from None
        stack.callback(lock.release)
        for path in (os.path.realpath(name), journal_of(name)):
            remove_drafts_of(path)
        results = _of_its_kind(name, headings, overwrite, on_notice)
        stack.callback(results.close)
        yield results


def _of_its_kind(name: str, headings: Sequence[str], overwrite: bool, on_notice: OnNotice) -> Results:
    if is_workbook(name) or (suffix_of(name) == ".xlsx" and (overwrite or not _has_content(name))):
        return WorkbookResults(name, headings, on_notice)
    if suffix_of(name) in _OTHER_FORMATS:
        on_notice(f"{name} gets JSON Lines, one record a line, despite its name. A .csv or a new .xlsx gets a table.")
    return Results(name, headings, on_notice)
