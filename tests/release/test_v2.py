"""What was written against commit 18d2387, and what it stored. That commit made everything in v2/: never edit it."""

import functools
import os
import shutil
from pathlib import Path

import openpyxl
import pytest

from tests.batch.driving import command
from tests.documents.drawing import write_pdf
from tests.release.stored import COMMANDS, write_photo
from vlmcli.models import local, store


@pytest.fixture(scope="module")
def says_new(scripted):
    return scripted("New")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, says_new):
    """In a copy of the stored folder, with one photo more. The model has the old name, and another answer."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "v2/job", tmp_path / "job"))
    for photo in Path("photos").glob("*.png"):
        os.utime(photo, (1e9, 1e9))  # Git keeps no times, and a photo is older than its sidecars.
    write_photo("c.png", "green")
    store.add("mine", "here", functools.partial(local.copy_pair, says_new.model))
    return functools.partial(command, capsys)


def texts(pattern):
    return {path.name: path.read_text() for path in Path().glob(pattern)}


def test_a_workbook_resumes_with_its_corrections(cli):
    book = openpyxl.load_workbook("table.xlsx")
    column = [cell.value for cell in book.active[1]].index("name") + 1
    book.active.cell(2, column, "Corrected")
    book.save("table.xlsx")
    assert "1 done, 0 failed, 0 downscaled, 2 skipped" in cli(*COMMANDS["workbook"]).err
    rows = list(openpyxl.load_workbook("table.xlsx").active.values)[1:]
    assert [row[column - 1] for row in rows] == ["Corrected", "Old", "New"]


def test_sidecars_resume(cli):
    before = texts("photos/*.xmp")
    for name in ("xmp", "sidecars"):
        assert "1 done, 0 failed, 0 downscaled, 2 skipped" in cli(*COMMANDS[name]).err
    after = texts("photos/*.xmp")
    assert "New" in after.pop("c.png.xmp") and after == before
    assert texts("photos/*.txt") == {"a.txt": "Old\n", "b.txt": "Old\n", "c.txt": "New\n"}


def test_a_folder_of_read_resumes_and_keeps_what_it_cannot_prove(cli):
    Path("md/b.md").write_text("Corrected")
    assert "3 skipped" in cli(*COMMANDS["folder"]).err
    assert texts("md/*.md") == {"a.md": "Old\n\nOld\n", "b.md": "Corrected"}
    write_pdf(Path("scans/b.pdf"), "New", None)
    assert "2 done, 0 failed, 0 downscaled, 2 skipped" in cli(*COMMANDS["folder"]).err
    assert texts("md/*.md") == {"a.md": "Old\n\nOld\n", "b.md": "New\n", "b.old.md": "Corrected"}


def test_one_file_of_read_is_written_again(cli, scripted):
    Path("book.md").write_text("Old\n\nOld, corrected\n")
    cli("read", "scans/a.pdf", "-o", "book.md", *scripted("Old").flags, "-t", 1)
    assert texts("*.md") == {"book.md": "Old\n\nOld\n", "book.old.md": "Old\n\nOld, corrected\n"}


def test_a_report_is_written_again(cli):
    before = Path("captions.html").read_bytes()
    cli(*COMMANDS["report"])
    assert Path("captions.old.html").read_bytes() == before != Path("captions.html").read_bytes()


def test_a_cache_is_counted_and_cleared(cli, home):
    shutil.copytree("cache", home / "cache")
    assert cli("cache", "--json").record["entries"] == 2
    cli("cache", "clear")
    assert os.listdir(home / "cache") == []
