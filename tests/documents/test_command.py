"""`vlmcli read` as a user runs it, with a model that writes the same Markdown for every page."""

import json

import pytest

from tests.documents.drawing import draw_page, write_pdf
from tests.images.making import pdf, pdf_text
from tests.program import vlmcli
from tests.systems import share
from vlmcli.batch.documents.ordered import in_order
from vlmcli.batch.inputs.entries import Entry
from vlmcli.batch.items import BatchItem

HEADING = "# \\<b>7\n"


@pytest.fixture(scope="module")
def flags(scripted):
    return [*scripted("# <b>7").flags, "-t", 1, "--text-layer", "off"]


def test_pages_come_in_order_with_their_notices(flags, tmp_path):
    file = write_pdf(tmp_path / "a.pdf", "7", None, "8")
    (tmp_path / "bad.pdf").write_text("%PDF-1.4 and no more")
    done = vlmcli("read", file, tmp_path / "bad.pdf", *flags, expect=1)
    assert done.out == f"{HEADING}\n{HEADING}"
    assert "page 2 is blank" in done.err and "bad.pdf" in done.err
    piped = vlmcli("read", "-", "--pages", "2-", "--to", "json", *flags, stdin=file.read_bytes()).records
    assert [(one["images"][0]["source"], one["images"][0]["page"], len(one["blocks"])) for one in piped] == [
        ("-", 2, 0),
        ("-", 3, 1),
    ]


def test_a_folder_gets_a_file_for_each_document_and_resumes_by_page(flags, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    write_pdf(scans / "2024" / "a.pdf", "7", "7", "7")
    write_pdf(scans / "b.pdf", "7")
    draw_page(size=(200, 150)).save(scans / "b.png")
    command = ["read", scans, "-o", out, *flags]
    vlmcli(*command, "--pages", "2")
    assert (out / "2024" / "a.md").read_text() == (out / "b.png.md").read_text() == HEADING
    (out / "b.png.md").write_text("Edited")

    assert "3 done, 0 failed, 0 downscaled, 2 skipped" in vlmcli(*command).err
    assert (out / "2024" / "a.md").read_text() == "\n".join([HEADING] * 3)
    assert ((out / "b.md").read_text(), (out / "b.png.md").read_text()) == (HEADING, "Edited")

    assert "0 done" in vlmcli(*command, "--to", "html").err
    assert (out / "2024" / "a.html").read_text().count("<h1>&lt;b&gt;7</h1>") == 3
    vlmcli(*command, "--to", "json")
    assert [page["images"][0]["page"] for page in json.loads((out / "2024" / "a.json").read_text())] == [1, 2, 3]


def test_one_file_holds_every_page_of_several_documents(flags, tmp_path):
    pdfs = [write_pdf(tmp_path / name, "7") for name in ("a.pdf", "b.pdf")]
    vlmcli("read", *pdfs, "-o", tmp_path / "out" / "all.txt", *flags)
    assert {path.name: path.read_text() for path in (tmp_path / "out").glob("*t")} == {"all.txt": "<b>7\n\n<b>7\n"}


def test_a_csv_has_the_tables_of_a_pdf_and_says_when_there_are_none(scripted, tmp_path):
    cells = [["Plant", "Packs", "Cost"], ["Dill", "7", "2,10"], ["Kale", "9", "1.65"]]
    table = b"".join(
        pdf_text(cell, 10 + 60 * x, 80 - 14 * y) for y, row in enumerate(cells) for x, cell in enumerate(row)
    )
    (tmp_path / "a.pdf").write_bytes(pdf([table, pdf_text("Words")]))
    command = ["read", tmp_path / "a.pdf", *scripted("No").flags, "-t", 1]
    vlmcli(*command, "-o", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8") == '\ufeffPlant,Packs,Cost\nDill,7,"2,10"\nKale,9,1.65\n'
    assert "No table was found" in vlmcli(*command, "--to", "csv", "--pages", 2).err


def test_an_unreadable_file_is_exit_3_before_any_model_is_fetched(tmp_path):
    (tmp_path / "a.pdf").write_text("no PDF")
    assert vlmcli("read", tmp_path / "a.pdf", "-o", tmp_path / "a.md", "--offline", expect=3).out == ""
    assert not (tmp_path / "a.md").exists()


def test_pages_that_finish_early_wait_for_their_turn():
    items = [BatchItem(Entry("a", "a", "a", ("",)), "", (), None, page) for page in (1, 2, 3)]
    backwards = lambda items, _: ((item, item.page) for item in reversed(list(items)))  # noqa: E731
    assert [record for _, record in in_order(backwards, iter(items), 3)] == [1, 2, 3]


def test_granite_docling_writes_doctags_and_read_makes_markdown_of_them(real_model, home, tmp_path):
    """The real weights, pulled and converted if the user's store lacks them. The second command uses the cache."""
    share(real_model("granite-docling-258m").model.parent, home / "models")
    page = tmp_path / "page.png"
    draw_page(size=(1024, 256)).save(page)
    tags = vlmcli("run", page, "-m", "granite-docling-258m", "-p", "Convert this page to docling.").out
    assert tags.startswith("<doctag>") and tags.rstrip().endswith("</doctag>")
    assert "The total is 1,136 euros.</text>" in tags
    record = vlmcli("read", page, "--json").record
    assert record["text"].lstrip("# ") == "Invoice\n\nThe total is 1,136 euros."
    left, top, right, bottom = record["blocks"][1]["box"]
    assert left < 50 < 250 < right < 400 and 120 < top < 145 < bottom < 175


def test_granite_docling_gives_only_the_structure_of_a_page_with_text(real_model, home, tmp_path):
    share(real_model("granite-docling-258m").model.parent, home / "models")
    record = vlmcli(
        "read", write_pdf(tmp_path / "a.pdf", "Polyketide xq-7 costs 1,136"), "--json", "--detail", "low"
    ).record
    assert record["text"].lstrip("# ") == "Polyketide xq-7 costs 1,136"
    assert 0 < record["usage"]["completion_tokens"] - record["usage"]["drafted_tokens"] < 40
