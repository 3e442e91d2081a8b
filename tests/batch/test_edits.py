"""What a user types into a table outlives every later run."""

import csv
import datetime
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table
from PIL import Image

from tests.batch.driving import run_batch, stored, write_pictures
from tests.systems import with_slashes
from vlmcli.errors import InputError
from vlmcli.settings import Settings

FIELDS = Settings().updated({"fields": "total:number,shop,date:date,items:list,paid:boolean"})
DATA = {"shop": "x_x0041_y", "date": "2024-03-05", "items": ["tea"], "paid": True}
BOTH = pytest.mark.parametrize("name", ["o.csv", "o.xlsx"])


@pytest.fixture(autouse=True)
def receipts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(write_pictures(tmp_path / "p", 3), 1):
        scan(name, 10 * number)


def scan(name, total):
    Image.new("RGB", (total, 9)).save(name)


def run(out, folder="p", **options):
    """A receipt's total is its width."""

    def answer(item):
        data = {"total": item.images[0].width} | DATA
        return {"data": data, "confidence": dict.fromkeys(data, 0.75)}

    return run_batch([folder], out, settings=FIELDS, answer=answer, **options)


def grid(name):
    if name.endswith(".xlsx"):
        return [
            ["" if cell is None else str(cell) for cell in row] for row in openpyxl.load_workbook(name).active.values
        ]
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def column(name, heading):
    header, *rows = grid(name)
    return [[*row, *[""] * len(header)][header.index(heading)] for row in rows]


def type_in(name, row, **cells):
    """`row` is its number in a spreadsheet. A new heading is added on the right."""
    rows = grid(name)
    rows += [[] for _ in range(row - len(rows))]
    rows[0] += [heading for heading in cells if heading not in rows[0]]
    book = openpyxl.load_workbook(name) if name.endswith(".xlsx") else None
    for heading, value in cells.items():
        index = rows[0].index(heading)
        rows[row - 1] += [""] * (index + 1 - len(rows[row - 1]))
        rows[row - 1][index] = value
        if book:
            book.active.cell(1, index + 1).value, book.active.cell(row, index + 1).value = heading, value
    if book:
        book.save(name)
        return
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


@BOTH
def test_a_table_that_nobody_edited_has_no_edits(name):
    odd = {"shop": " =a\r\nb\x07\udcff ", "date": "1850-01-01", "total": 10**20, "items": ["a;b"], "paid": None}
    for out in (name, "o.jsonl"):
        run_batch(
            ["p"], out, settings=FIELDS, answer=lambda _: {"data": odd, "text": "", "confidence": {"shop": 1 / 3}}
        )
    assert stored(name) == stored("o.jsonl")


@BOTH
@pytest.mark.parametrize("folder", ["p", "moved"])
def test_typed_cells_and_rows_stay_when_a_receipt_is_scanned_again(name, folder):
    Path("p/bad.png").touch()
    run(name)
    type_in(name, 2, shop="Baker", checked="yes")
    type_in(name, 5, total=7)
    type_in(name, 6, source="Sum", total=67)
    os.rename("p", folder)
    scan(f"{folder}/000.png", 11)
    scan(f"{folder}/new.png", 50)
    tally, notices = run(name, folder)
    assert (tally.done, tally.skipped) == (2, 2)
    assert column(name, "total") == ["11", "20", "30", "7", "67", "50"]
    assert (column(name, "shop")[0], column(name, "checked")) == ("Baker", ["yes", *[""] * 5])
    assert notices == [f"{folder}/000.png has a new answer. Your cells in its row stay: shop, checked."]
    scan(f"{folder}/bad.png", 8)
    run(name, folder)
    assert (column(name, "total")[3], column(name, "error")[3], len(stored(name))) == ("7", "", 5)
    assert not list(Path().glob("*edited*"))


@BOTH
def test_an_interrupted_run_loses_no_correction(name):
    run(name)
    type_in(name, 3, shop="Baker")
    type_in(name, 4, shop="Corner")
    scan("p/001.png", 21)
    scan("p/002.png", 31)
    with pytest.raises(SystemExit):
        run(name, after_each=sys.exit)
    run(name)
    assert (column(name, "total"), column(name, "shop")[1:]) == (["10", "21", "31"], ["Baker", "Corner"])


@BOTH
def test_corrections_win_in_merge_and_report(cli, name):
    more = "more" + Path(name).suffix
    run(name)
    scan("p/new.png", 50)
    run(more)
    day = datetime.date(2024, 5, 3)
    type_in(name, 2, total=99.5, date=day, items="tea; jam", checked="yes")
    type_in(name, 6, source="Sum")
    type_in(more, 2, total=1, shop="Baker")
    type_in(more, 5, note="late")
    corrected = {"total": 99.5, "shop": "Baker", "date": "2024-05-03", "items": ["tea", "jam"], "paid": True}
    assert cli("merge", name, more).records[0]["data"] == corrected
    for out in ("new.csv", "new.xlsx", name):
        cli("merge", name, more, "-o", out)
        totals, notes = (column(out, heading) for heading in ("total", "note"))
        assert [total for total in totals if total] == ["99.5", "20", "30", "50"]
        assert (column(out, "checked")[0], column(out, "shop")[0], notes[-1]) == ("yes", "Baker", "late")
        assert ("Sum" in column(out, "source"), grid(out)[0][-1] == "record") == (out == name, out != name)
    cli("report", name)
    assert all(f">{value}<" in Path("o.html").read_text(encoding="utf-8") for value in ("99.5", "Baker", "tea; jam"))


@pytest.mark.parametrize(
    ("cells", "edits"),
    [
        ({"date": "25.03.2024", "paid": "TRUE", "total": "10.00", "total_confidence": "0.333333333333333"}, {}),
        ({"date": "3/25/24", "note": "1.10"}, {"note": "1.10"}),
        ({"date": "3/26/2024", "total": "-5.50"}, {"date": "3/26/2024", "total": -5.5}),
    ],
)
def test_what_a_spreadsheet_only_spells_differently_is_no_correction(cells, edits):
    answer = {"data": DATA | {"total": 10, "date": "2024-03-25"}, "confidence": {"total": 1 / 3}}
    run_batch(["p"], "o.csv", settings=FIELDS, answer=lambda _: answer)
    type_in("o.csv", 2, **cells)
    assert stored("o.csv")[0]["batch"].get("edits", {}) == edits


def test_a_csv_in_another_encoding_is_refused_and_left():
    run("o.csv")
    type_in("o.csv", 2, shop="Müller")
    Path("o.csv").write_bytes(data := Path("o.csv").read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(InputError, match=r"Row 2 of o\.csv is not UTF-8"):
        run("o.csv")
    assert Path("o.csv").read_bytes() == data


def test_the_row_of_a_bad_file_that_was_deleted_is_emptied_where_it_stands():
    Path("p/000.png").write_bytes(b"")
    run("o.xlsx")
    os.remove("p/000.png")
    run("o.xlsx")
    assert with_slashes(column("o.xlsx", "source")) == ["", "p/001.png", "p/002.png"]


def add_formulas(name):
    book = openpyxl.load_workbook(name)
    sheet, right = book.active, book.active.max_column + 1
    sheet.auto_filter.ref = None
    sheet.add_table(Table(displayName="Receipts", ref="A1:C4"))
    for row, value in enumerate(["gross", "=C2*1.2", "=C3*1.2", "=C4*1.2"], 1):
        sheet.cell(row, right, value)
    sheet["C4"], sheet["C2"].font = "=30+3", Font(italic=True)
    sheet["C2"].comment, sheet["A3"].hyperlink = Comment("Ask", "Me"), "https://example.com/"
    book.defined_names["Second"] = DefinedName("Second", attr_text="results!$C$3")
    sums = book.create_sheet("sums")
    sums.sheet_state = "hidden"
    sums.append(["=Second", "=SUM(results!C2:C9)", "=results!C2", "a_x005F_x0042_b"])
    book.save(name)


def test_a_workbook_keeps_everything_in_its_place():
    run("o.xlsx")
    add_formulas("o.xlsx")
    scan("p/000.png", 15)
    scan("p/new.png", 50)
    run("o.xlsx")
    book = openpyxl.load_workbook("o.xlsx")
    sheet = book.active
    assert column("o.xlsx", "total") == ["15", "20", "=30+3", "50"]
    assert column("o.xlsx", "gross") == ["=C2*1.2", "=C3*1.2", "=C4*1.2", ""]
    assert (sheet["C2"].comment.text, sheet["C2"].font.i, sheet["A3"].hyperlink.target[:5]) == ("Ask", True, "https")
    assert (sheet.tables["Receipts"].ref, book.defined_names["Second"].value) == ("A1:C5", "results!$C$3")
    assert (book["sums"].sheet_state, book["sums"]["D1"].value) == ("hidden", "a_x005F_x0042_b")
    assert not os.path.exists("o.edited.xlsx")


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_saves_a_workbook_and_recalculates_it_after_a_resume(tmp_path):
    def save_in_libreoffice():
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        line = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "saved", "o.xlsx"]
        subprocess.run(line, check=True, capture_output=True, timeout=120)
        os.replace("saved/o.xlsx", "o.xlsx")

    run("o.xlsx")
    add_formulas("o.xlsx")
    save_in_libreoffice()
    edits = [record["batch"]["edits"] for record in stored("o.xlsx")]
    assert edits == [{"gross": 12}, {"gross": 24}, {"total": 33, "gross": 39.6}]
    scan("p/000.png", 15)
    scan("p/new.png", 50)
    run("o.xlsx")
    assert b"a_x005F_x0042_b" in zipfile.ZipFile("o.xlsx").read("xl/worksheets/sheet2.xml")
    save_in_libreoffice()
    results, sums = (list(sheet.values) for sheet in openpyxl.load_workbook("o.xlsx", data_only=True))
    assert [row[-1] for row in results] == ["gross", 18, 24, 39.6, None]
    assert sums[0][:3] == (20, 15 + 20 + 33 + 50, 15)
    assert [record["data"]["shop"] for record in stored("o.xlsx")] == ["x_x0041_y"] * 4


def test_a_workbook_with_a_chart_is_also_kept_as_it_was():
    run("o.xlsx")
    book, chart = openpyxl.load_workbook("o.xlsx"), BarChart()
    chart.add_data(Reference(book.active, 3, 2, 3, 4))
    book.active.add_chart(chart)
    book.save("o.xlsx")
    edited = Path("o.xlsx").read_bytes()
    for total in (50, 60):
        scan(f"p/{total}.png", total)
        run("o.xlsx")
    assert [path.read_bytes() for path in Path().glob("*edited*")] == [edited]


@pytest.mark.skipif(os.name == "nt", reason="signals")
def test_sigterm_waits_for_the_workbook_and_no_temporary_file_is_used(tmp_path, monkeypatch):
    """The library catches everything in places, so the signal is sent from within one of them."""
    from openpyxl.descriptors import base

    convert, seen = base._convert, []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    class Killing:
        def __init__(self, _):
            signal.raise_signal(signal.SIGTERM)

    def interrupted(kind, value):
        seen.extend(tmp_path.glob("openpyxl*"))
        convert(Killing, None)
        return convert(kind, value)

    monkeypatch.setattr(base, "_convert", interrupted)
    try:
        with pytest.raises(SystemExit, match="143"):
            run("o.xlsx")
    finally:
        monkeypatch.setattr(base, "_convert", convert)
        signal.signal(signal.SIGTERM, before)
    assert (column("o.xlsx", "total"), seen) == (["10", "20", "30"], [])
