"""Fields as the columns of a CSV file and of a workbook."""

import csv
import datetime
import os
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest

from tests.batch.driving import run_batch, sources_in, stored, write_pictures
from tests.systems import with_slashes
from vlmcli.batch.results.columns import HEADINGS, headings_for
from vlmcli.batch.results.file import WorkbookResults
from vlmcli.errors import UsageError
from vlmcli.record import Evidence
from vlmcli.settings import Settings

FIELDS = Settings().updated({"fields": "shop,date:date,total:number,paid:boolean,items:list,text"})
DATA = {"shop": "=1+1", "date": "2024-03-05", "total": -12.5, "paid": True, "items": ["tea", "jam"], "text": "007"}
OWN = [name + end for name in ("shop", "date", "total", "paid", "items", "data.text") for end in ("", "_confidence")]
HEADER = ["source", "page", *OWN, *HEADINGS[2:-1], *(f"{name}_quote" for name in OWN[::2]), "record"]


@pytest.fixture
def receipts(tmp_path, monkeypatch):
    """Runs a batch over `p`, in which every image has these values."""
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "p", 2)

    def run(out, folder="p", after_each=lambda _: None, **changes):
        own = {"data": DATA | changes, "confidence": dict.fromkeys(DATA, 0.75)}
        own["evidence"] = [Evidence(field="total", quote="=Total -12,50"), Evidence(field="shop", box=(0, 0, 9, 9))]
        return run_batch([folder], out, after_each, FIELDS, lambda _: own)

    return run


def csv_rows(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def sheet_rows(name):
    header, *rows = openpyxl.load_workbook(name).worksheets[0].values
    return with_slashes([dict(zip(header, row, strict=True)) for row in rows])


def test_a_csv_has_each_field_and_its_confidence_after_source_and_page(receipts):
    Path("p/bad.png").touch()
    receipts("o.csv")
    first, _, bad = sorted(csv_rows("o.csv"), key=lambda row: row["source"])
    assert list(first) == HEADER
    assert [first[name] for name in OWN[::2]] == ["'=1+1", "2024-03-05", "-12.5", "true", "tea; jam", "007"]
    assert ({first[name] for name in OWN[1::2]}, {bad[name] for name in OWN}) == ({"0.75"}, {""})
    assert (first["total_quote"], first["shop_quote"]) == ("'=Total -12,50", "")
    assert receipts("o.csv")[0].skipped == 2
    assert list(csv_rows("o.csv")[0]) == list(first)


def test_an_existing_file_keeps_its_header(receipts):
    Path("o.csv").write_bytes(b"\xef\xbb\xbf" + ",".join(HEADINGS).encode() + b"\r\n")
    assert "lacks the new columns" in receipts("o.csv")[1][0]
    assert [tuple(row) for row in csv_rows("o.csv")] == [HEADINGS] * 2


def test_a_csv_that_a_spreadsheet_saved_resumes_and_keeps_its_corrections_when_moved(receipts):
    receipts("o.csv")
    first, second = csv_rows("o.csv")
    with open("o.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*first, "checked"])
        writer.writeheader()
        writer.writerows([first | {"total": "99", "checked": "yes"}, {}, second])
    shutil.move("p", "q")
    assert receipts("o.csv", "q")[0].skipped == 2
    found = [(row["source"], row["total"], row["checked"]) for row in with_slashes(csv_rows("o.csv"))]
    assert found == [("q/000.png", "99", "yes"), ("q/001.png", "-12.5", "")]


def test_no_two_columns_share_a_heading():
    headings = headings_for(["a_confidence", "a", "page", "data.page", "a_quote", "data.a"], with_confidence=True)
    assert len(set(headings)) == len(headings)


def test_a_workbook_has_typed_cells_and_text_stays_text(receipts):
    receipts("o.xlsx", items=["#N/A\x07_x0041_"])
    row = sheet_rows("o.xlsx")[0]
    day = datetime.datetime(2024, 3, 5)
    assert [row[name] for name in OWN[::2]] == ["=1+1", day, -12.5, True, "#N/A\\x07_x005F_x0041_", "007"]
    assert (row["total_confidence"], row["width"]) == (0.75, 56)
    assert b"<f>" not in zipfile.ZipFile("o.xlsx").read("xl/worksheets/sheet1.xml")
    assert stored("o.xlsx")[0]["data"]["items"] == ["#N/A\x07_x0041_"]
    assert sorted(os.listdir()) in (["o.xlsx", "p"], [".o.xlsx.lock", "o.xlsx", "p"])


@pytest.mark.parametrize("value", ["05/03/2024", "2024-13-45", "1850-01-01"])
def test_a_date_that_a_sheet_cannot_hold_stays_as_printed(receipts, value):
    receipts("o.xlsx", date=value, total=12345678901234567890)
    assert [sheet_rows("o.xlsx")[0][name] for name in ("date", "total")] == [value, "12345678901234567890"]


def test_a_workbook_resumes_when_moved_with_a_record_longer_than_a_cell(receipts, picture):
    assert "is cut to Excel's" in receipts("o.xlsx", shop="x" * 70_000)[1][0]
    before = Path("o.xlsx").read_bytes()
    assert (receipts("o.xlsx")[0].skipped, Path("o.xlsx").read_bytes()) == (2, before)
    shutil.move("p", "q")
    picture("q/new.png")
    assert receipts("o.xlsx", "q")[0].done == 1
    assert [row["source"] for row in sheet_rows("o.xlsx")] == ["q/000.png", "q/001.png", "q/new.png"]
    assert [len(fields["data"]["shop"]) for fields in stored("o.xlsx")] == [70_000, 70_000, 4]


def test_a_killed_run_loses_no_row_of_its_workbook(receipts, picture, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(WorkbookResults, "close", lambda workbook: workbook._release())
        receipts("o.xlsx")
    assert (os.path.exists("o.xlsx"), len(stored("o.xlsx"))) == (False, 2)
    assert os.name == "nt" or os.stat(".o.xlsx.jsonl").st_mode & 0o777 == 0o600
    picture("p/new.png")
    assert receipts("o.xlsx")[0].done == 1
    assert (len(sheet_rows("o.xlsx")), os.path.exists(".o.xlsx.jsonl")) == (3, False)


def test_other_files_of_that_name_are_left_or_resume_as_they_are(receipts):
    openpyxl.Workbook().save("mine.xlsx")
    before = Path("mine.xlsx").read_bytes()
    with pytest.raises(UsageError, match="left as it is"):
        receipts("mine.xlsx")
    assert Path("mine.xlsx").read_bytes() == before
    receipts("o.jsonl")
    shutil.move("o.jsonl", "o.xlsx")
    assert receipts("o.xlsx")[0].skipped == 2
    assert Path("o.xlsx").read_bytes().startswith(b"{")


def test_merge_and_report_keep_the_columns(cli, receipts):
    receipts("o.jsonl")
    cli("merge", "o.jsonl", "-o", "o.xlsx")
    cli("merge", "o.xlsx", "-o", "o.csv")
    assert list(csv_rows("o.csv")[0]) == list(sheet_rows("o.xlsx")[0]) == HEADER
    assert stored("o.csv") == stored("o.jsonl")
    cli("report", "o.xlsx")
    assert "tea; jam" in Path("o.html").read_text(encoding="utf-8")


def test_fields_and_a_schemas_columns_on_the_real_engine(cli, tmp_path, scripted):
    names, flags = write_pictures(tmp_path / "p", 2), [*scripted("12.5").flags, "-t", "1"]
    cli("batch", "p", "--fields", "total:number", "-o", "o.xlsx", *flags)
    assert sources_in("o.xlsx") == names
    assert all(row["total"] == 12.5 and 0 <= row["total_confidence"] <= 1 for row in sheet_rows("o.xlsx"))
    assert "another --fields" in cli("batch", "p", "--fields", "total", "-o", "o.xlsx", *flags, expect=2).err
    schema = '{"type": "object", "properties": {"n": {"const": 3}}, "required": ["n"], "additionalProperties": false}'
    cli("batch", "p", "--schema", schema, "--columns", "-o", "o.xlsx", "--overwrite", *flags)
    assert [list(row.items())[2:4] for row in sheet_rows("o.xlsx")] == [
        [("n", 3), ("prompt", "Describe this image.")]
    ] * 2
    assert "needs a --schema" in cli("batch", "p", "--columns", *flags, expect=2).err
