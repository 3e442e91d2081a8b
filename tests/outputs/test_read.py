"""`read` loses nothing of the user's."""

import os
import shutil
from pathlib import Path

import pytest

from tests.batch.driving import write_document, write_pictures
from vlmcli.cli.terminal import batch_progress


@pytest.fixture(autouse=True)
def document(cli):
    write_document(Path("a.tif"))


def files(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def texts(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("*.md")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o scans/000.png scans/001.png", "vlmcli did not write it"),
        ("a.tif -o notes.md", "vlmcli did not write it"),
        ("a.tif -o .", "a.md exists, and vlmcli did not write it"),
        ("list.txt -o list.txt", "both an input and the output"),
        ("list.txt -o list.txt --overwrite", "both an input and the output"),
        ("a.tif -o a.tif --overwrite", "both an input and the output"),
    ],
)
def test_a_file_of_the_users_is_refused(cli, line, message):
    write_pictures(Path("scans"), 2)
    for name, text in {"notes.md": "# Notes\n\nBuy milk.\n", "a.md": "Mine", "list.txt": "a.tif\n"}.items():
        Path(name).write_text(text)
    before = files()
    for _ in range(2):
        assert message in cli("read", *line.split(), expect=2).err
        assert files() == before


def test_its_own_unchanged_file_is_replaced(cli):
    cli("read", "a.tif", "-o", "a.md")
    write_document(Path("a.tif"), pages=4)
    write_document(Path("b.tif"), pages=1)
    cli("read", "a.tif", "b.tif", "-o", "a.md")
    assert list(texts(".")) == ["a.md"] and texts(".")["a.md"].count("seen") == 5


@pytest.mark.parametrize("more", [[], ["--pages", "2"]])
def test_a_proofread_file_stays(cli, more):
    cli("read", "a.tif", "-o", "a.md")
    Path("a.md").write_text(proofread := Path("a.md").read_text() + "Corrected\n")
    assert "was changed since" in cli("read", "a.tif", "-o", "a.md", *more, expect=2).err
    assert texts(".") == {"a.md": proofread}
    cli("read", "a.tif", "-o", "a.md", *more, "--overwrite")
    assert "Corrected" not in str(texts("."))


def test_a_proofread_file_in_a_folder_stays_beside_a_new_reading(cli):
    cli("read", "a.tif", "-o", "md/")
    Path("md/a.md").write_text("Corrected")
    cli("read", "a.tif", "-o", "md/")
    assert texts("md") == {"a.md": "Corrected"}
    assert "a.edited.md" in cli("read", "a.tif", "-o", "md/", "--pages", "2").err
    Path("md/a.md").write_text("Corrected again")
    write_document(Path("a.tif"), pages=4)
    cli("read", "a.tif", "-o", "md/")
    found = texts("md")
    assert found.pop("a.md").count("seen") == 4
    assert found == {"a.edited.md": "Corrected", "a.edited-2.md": "Corrected again"}


def test_documents_of_one_name_get_a_file_each_and_keep_it_when_they_move(cli):
    for year, pages in (("2023", 1), ("2024", 2)):
        os.mkdir(year)
        write_document(Path(year, "invoice.tif"), pages)
        cli("read", year, "-o", "md/")
    before = texts("md")
    assert {name: text.count("seen") for name, text in before.items()} == {"invoice.md": 1, "invoice.tif.md": 2}
    os.rename("2024", "later")
    assert "2 skipped" in cli("read", "later", "-o", "md/").err
    assert texts("md") == before
    write_document(Path("later/invoice.tif"), 3)
    shutil.rmtree("2023")
    cli("read", "later", "-o", "md/")
    assert {name: text.count("seen") for name, text in texts("md").items()} == {"invoice.md": 1, "invoice.tif.md": 3}


def test_an_earlier_reading_without_a_stamp_is_kept_beside_the_new_one(cli):
    Path("book.md").write_text(earlier := cli("read", "a.tif").out + "Corrected\n")
    assert "book.old.md" in cli("read", "a.tif", "-o", "book.md").err
    assert texts(".") == {"book.old.md": earlier, "book.md": earlier.removesuffix("Corrected\n")}


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_journals_are_private_and_lose_deleted_documents(cli, monkeypatch):
    write_document(Path("b.tif"), pages=1)
    cli("read", "a.tif", "b.tif", "-o", "md/")
    secret = Path("md/b.md").read_bytes().strip()
    assert secret in Path("md/.vlmcli-read/pages.jsonl").read_bytes()
    for name in ("b.tif", "md/b.md"):
        os.remove(name)
    assert "3 skipped" in cli("read", "a.tif", "-o", "md/").err
    assert not any(secret in data for data in files("md").values())

    answer = batch_progress.answer_here

    def interrupted(*arguments, **hooks):
        yield next(answer(*arguments, **hooks))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(batch_progress, "answer_here", interrupted)
        cli("read", "a.tif", "-o", "a.md", expect=130)
    assert [os.stat(name).st_mode & 0o77 for name in (".a.md.pages.jsonl", "md/.vlmcli-read/pages.jsonl")] == [0, 0]
    assert "1 skipped" in cli("read", "a.tif", "-o", "a.md").err
    assert sorted(os.listdir()) == [".a.md.vlmcli", "a.md", "a.tif", "md"]
