"""Loading and saving a workbook with openpyxl, without the damage that it does by default."""

from __future__ import annotations

import io
import os
import re
import signal
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.writer.excel import ExcelWriter
from openpyxl.xml.constants import SHARED_STRINGS
from openpyxl.xml.functions import iterparse

from vlmcli.batch.results.stored import NotResultsError
from vlmcli.errors import InputError
from vlmcli.system.outputs import replacing

_SIGNATURE = b"vlmcli"  # The archive's comment, which any other program drops when it saves.
_KEPT_PARTS = re.compile(
    r".*(/|\.rels|\.vml)|\[Content_Types\]\.xml|docProps/.*"
    r"|xl/((workbook|styles|sharedStrings|calcChain)\.xml|(worksheets|theme|tables)/.*|comments.*)"
)
_LOST_MARKUP = re.compile(rb"<(\w+:)?(extLst|r)>")  # Sparklines and newer rules; several fonts in one cell.


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the end, since openpyxl turns them into errors of its own."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the parts of a workbook that the library passes over.
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def load(name: str, **options: bool) -> Any:
    try:
        reader = _Reader(io.BytesIO(Path(name).read_bytes()), **options)
        reader.read()
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: permission denied. Close it in other programs.") from error
    except Exception as error:  # The library passes on whatever its parsers raise.
        raise NotResultsError(f"{name} is not a workbook that can be read ({error}).") from error
    return reader.wb


def save(book: Any, name: str) -> None:
    book.calculation.fullCalcOnLoad = True  # The library drops the values of formulas.
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = _SIGNATURE
        _Writer(book, archive).save()
    with replacing(name) as file:
        file.write(data.getbuffer())


def saving_loses(name: str) -> bool:
    """Whether it may hold something, such as a chart, that openpyxl does not write back as it was."""
    with zipfile.ZipFile(name) as archive:
        return archive.comment != _SIGNATURE and any(
            not _KEPT_PARTS.fullmatch(part)
            or (os.path.basename(part).startswith(("sheet", "shared")) and _LOST_MARKUP.search(archive.read(part)))
            for part in archive.namelist()
        )


class _Reader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Keeps the escapes in texts. The library would undo one of them, and not write it again."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            nodes = (node for _, node in iterparse(self.archive.open(part.PartName[1:])))
            self.shared_strings = [Text.from_tree(node).content for node in nodes if node.tag.endswith("}si")]


class _Writer(ExcelWriter):  # type: ignore[misc]
    def write_worksheet(self, sheet: Any) -> None:
        """Straight into the archive. The library would use a temporary file, which a kill leaves behind."""
        sheet._drawing = SpreadsheetDrawing()
        sheet._drawing.charts, sheet._drawing.images = sheet._charts, sheet._images
        with self._archive.open(sheet.path[1:], "w") as part:
            writer = WorksheetWriter(sheet, part)
            writer.write()
        sheet._rels = writer._rels
        self.manifest.append(sheet)
