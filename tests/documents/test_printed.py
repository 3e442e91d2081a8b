"""Pages with text of their own: the words are the file's, whatever the model writes."""

import csv
import io
import random
import re

import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageDraw, ImageFont

from tests.documents.test_page import Prepared, read
from tests.images.making import pdf, pdf_stream
from tests.images.test_page_text import mapped
from vlmcli.documents.arrangement import parts_of
from vlmcli.documents.grids import cells_of
from vlmcli.documents.labels import Labeller
from vlmcli.documents.order import in_order
from vlmcli.documents.writers import write_pages
from vlmcli.images.text import FormField, Line, PageText, Word
from vlmcli.procedures.read.page import reading_settings
from vlmcli.record import Block
from vlmcli.settings.config import load_settings

pytest.importorskip("pypdfium2")

PROSE = ["The board met on Monday and agreed on the plan", "for the northern pier, which is to be rebuilt by the"]


def at(x, y, text, size=10):
    """In points from the top left of a page of 500×500."""
    return b"BT/F %d Tf %d %d Td(%s)Tj ET " % (size, x, 500 - y, text.encode("cp1252"))


def lines(x, y, texts, step=12):
    return b"".join(at(x, y + step * number, text) for number, text in enumerate(texts))


def rows(y, *cells):
    return b"".join(at(40 + 120 * x, y + 16 * n, text) for n, row in enumerate(cells) for x, text in enumerate(row))


def mark(kind, left, top, right, bottom, words="made up"):
    return f"<{kind}><loc_{left}><loc_{top}><loc_{right}><loc_{bottom}>{words}</{kind}>\n"


@pytest.fixture
def written(tmp_path):
    def write(pages, *answers, to="markdown", options=None, **given):
        font = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
        file = pdf(pages, **{"font": font, **(options or {})})
        (tmp_path / "a.pdf").write_bytes(file.replace(b"[0 0 200 100]", b"[0 0 500 500]"))
        write.runner = Prepared(*(answers or [""] * len(pages)))
        write.records = read(tmp_path / "a.pdf", write.runner, text_layer="auto", **given)
        assert not [record.error for record in write.records if record.error]
        return "".join(write_pages([record.to_dict() for record in write.records], to, "")).strip()

    return write


def test_the_model_gives_the_kinds_and_the_file_the_words(written):
    page = at(40, 30, "Annual report", 8) + at(40, 100, "Polyketides") + lines(40, 130, [*PROSE, "council."])
    marks = mark("page_header", 40, 21, 100, 32) + mark("section_header_level_1", 40, 91, 95, 102, "Polystraw")
    assert written([page], marks) == f"## Polyketides\n\n{' '.join(PROSE)} council."
    (request,) = written.runner.requests
    assert [passage.text[:9] for passage in request.draft] == ["Annual re", "Polyketid", "The board"]
    assert request.settings.image_max_tokens == 320


def test_no_word_is_lost_or_invented_whatever_the_model_marks(written):
    page = lines(40, 100, [*PROSE, "council."]) + rows(200, ["Plant", "Packets", "Price"], ["Dill", "7", "2.10"])
    chance = random.Random(0)
    for _ in range(12):
        kinds = chance.choices(["text", "title", "page_footer", "picture", "code", "otsl", "list_item", "caption"], k=4)
        marks = "".join(
            mark(kind, *chance.choices(range(300), k=4), "<fcel>x" * (kind == "otsl") + "y") for kind in kinds
        )
        words = written([page], marks, to="text").split()
        assert sorted(words) == sorted(f"{' '.join(PROSE)} council. Plant Packets Price Dill 7 2.10".split())


def test_a_model_without_boxes_has_its_words_replaced_too(written):
    page = at(40, 100, "The northern pier") + lines(40, 130, [*PROSE, "council."])
    answer = f"## The northern peer\n\n{' '.join(PROSE)} counsel.\n\nNothing like this is there."
    assert written([page], answer, model="qwen3.5-2b") == f"## The northern pier\n\n{' '.join(PROSE)} council."


def test_columns_that_are_drawn_row_by_row_are_read_in_the_models_order(written):
    left, right = [*PROSE, "council and the harbour trust."], [*PROSE, "county and its own engineers."]
    page = b"".join(at(270, 100 + 12 * n, right[n]) + at(20, 100 + 12 * n, left[n]) for n in range(3))
    text = written([page], mark("text", 20, 91, 240, 126) + mark("text", 270, 91, 490, 126))
    assert text == f"{' '.join(left)}\n\n{' '.join(right)}"


def test_a_hyphen_stays_where_the_document_shows_that_it_belongs(written):
    first = lines(40, 100, ["The long planned recon-", "struction is a far-", "reaching job with n-", "hexane."])
    text = written([first, at(40, 100, "It is far-reaching.")])
    assert text.startswith("The long planned reconstruction is a far-reaching job with n-hexane.")


def test_links_and_raised_characters_are_marked_up_and_nothing_else_is(written):
    link = b"/Annots[<</Subtype/Link/Rect[38 395 56 410]/A<</S/URI/URI(https://example.org/a \\(b\\))>>>>]"
    page = b"BT/F 10 Tf 40 400 Td([a]! $x_1$ <b> 10)Tj/F 6 Tf 4 Ts(6)Tj ET "
    html = MarkdownIt().render(written([page], options={"page_keys": link}))
    assert html == '<p><a href="https://example.org/a%20%28b%29">[a]!</a> $x_1$ &lt;b&gt; 10<sup>6</sup></p>\n'
    assert written([page], to="text") == "[a]! $x_1$ <b> 10^6"


def test_lists_keep_their_depth_and_numbers(written):
    page = lines(40, 100, ["• Terns", "• Plovers"]) + at(60, 124, "• Ringed") + lines(40, 160, ["3. Mend", "4. Move"])
    assert written([page]) == "- Terns\n- Plovers\n  - Ringed\n3. Mend\n4. Move"


HEAD, BASIL, DILL = ["Plant", "Packets", "Price"], ["Basil", "12", "-2.40"], ["=Dill", "7", "2,10"]


@pytest.mark.parametrize("repeated", [[], [HEAD]])
def test_a_table_goes_on_over_pages(written, repeated):
    pages = [rows(400, HEAD, BASIL), rows(80, *repeated, DILL, BASIL), rows(80, *repeated, BASIL, BASIL)]
    assert list(csv.reader(io.StringIO(written(pages, to="csv")))) == [HEAD, BASIL, ["'=Dill", *DILL[1:]], *[BASIL] * 3]


def test_a_table_with_a_header_of_its_own_is_another(written):
    text = written([rows(400, HEAD, BASIL, BASIL), rows(80, ["Tool", "Count", "Cost"], BASIL)], to="csv")
    assert text.split("\n\n")[1] == "Tool,Count,Cost\nBasil,12,-2.40"


def test_ruled_cells_may_wrap(written):
    grid = b"".join(b"%d %d 120 32 re S " % (35 + 120 * x, 380 - 32 * y) for x in range(2) for y in range(3))
    page = grid + rows(
        100, ["Term", "Meaning"], [], ["Clutch", "All the eggs in"], ["", "One Nest"], ["Chick", "Young"]
    )
    assert written([page], to="csv") == "Term,Meaning\nClutch,All the eggs in One Nest\nChick,Young"


@pytest.mark.parametrize(
    ("gap", "left", "right", "row"),
    [
        (4.5, "1.50", "15%", "Oil,1.50,15%"),
        (2.8, "1.50", "15%", "Oil,1.50 15%"),
        (4.5, "12", "345.60", "Oil,12 345.60"),
    ],
)
def test_columns_may_be_hardly_further_apart_than_words(written, gap, left, right, row):
    page = b"".join(
        at(40, y, name) + f"BT/F 10 Tf 160 {500 - y} Td[({left}){-100 * gap}({right})]TJ ET ".encode()
        for y, name in ((100, "Tea"), (116, "Oil"), (132, "Jam"))
    )
    assert written([page], mark("otsl", 35, 90, 230, 135), to="csv").splitlines()[1] == row


def test_the_spaces_in_a_column_of_form_fields_are_no_gutter():
    from vlmcli.images.decoders.pdf_text import _lines_in

    values = [("Ann", "New York"), ("Bob", "Los Angeles"), ("Eve", "San Diego")]
    fields = [
        FormField("", value, (400 * x, 50 * y, 400 * x + 300, 50 * y + 30))
        for y, row in enumerate(values)
        for x, value in enumerate(row)
    ]
    cells = cells_of([line for field in fields for line in _lines_in(field)], (), lambda lines: (lines[0].text, []))
    assert [cell.text for cell in cells] == [field.value for field in fields]


def test_a_numbered_listing_with_spread_letters_is_code(written):
    code = ["if (size > limit) {", "  list[i] = first;", "  // fill the rest", "  fill(list);", "}"]
    page = lines(30, 100, "12345")
    for y, line in enumerate(code):
        spread = b"".join(b"<%02x>-180" % ord(letter) if letter != " " else b" -600 " for letter in line)
        page += b"BT/F 10 Tf 60 %d Td[%s]TJ ET " % (400 - 12 * y, spread)
    fence, *listed, _ = written([page], mark("code", 25, 90, 200, 152)).splitlines()
    assert fence == "```"
    assert [line.split() for line in listed] == [[str(n), *line.split()] for n, line in enumerate(code, 1)]


def test_a_paragraph_goes_on_over_a_page_number(written):
    text = written([lines(40, 400, PROSE) + at(250, 480, "12"), at(40, 90, "council.") + at(40, 130, "It met.")])
    assert text == f"{' '.join(PROSE)} council.\n\nIt met."


def test_a_line_that_heads_the_next_page_too_is_a_running_head(written):
    head, body = at(40, 40, "Harbour board minutes"), lines(40, 100, [*PROSE * 5, "council."])
    assert written([head + body] * 2).count("minutes") == 0
    assert written([head + body]).count("minutes") == 1


@pytest.mark.parametrize("first", ["It rained.", "and so on"])
def test_the_first_line_of_the_body_stays_though_the_model_takes_it_for_a_running_head(written, first):
    page = at(40, 45, first) + lines(40, 66, [*PROSE, "council."])
    assert written([page], mark("page_header", 40, 36, 85, 47)).startswith(first)


def test_a_line_in_a_broken_font_is_read_by_its_pixels(written):
    options = mapped((letter, "\ue000") for letter in "QXZ")
    page = lines(40, 100, [*PROSE, "council and its ofQce."]) + at(40, 200, "XZXZXZXZ")
    answers = [mark("text", 0, 0, 499, 400, words) for words in ("counsel and its office.", "Seen")]
    assert written([page], "", *answers, options=options) == f"{' '.join(PROSE)} council and its office.\n\nSeen"


def test_lines_in_any_places_are_all_written():
    chance = random.Random(0)
    for _ in range(150):
        found = []
        for number in range(chance.randrange(1, 40)):
            x, y, size = 90 * chance.randrange(8), 15 * chance.randrange(20), chance.choice([20, 28, 28, 70])
            texts = [
                *chance.choices(["$", "1.", "•", "A", "12", "word:", "=", "x^2"], k=chance.randrange(3)),
                f"q{number}q",
            ]
            words = (Word(text, (x + 60 * n, y, x + 60 * n + 45, y + size), size) for n, text in enumerate(texts))
            found.append(Line(tuple(words), chance.choice([0] * 9 + [90, 315]), chance.random() < 0.1))
        rules = [(0, y, 900, y + 2) for y in range(0, 400, 90)] + [(x, 0, x + 2, 400) for x in (0, 300, 700)]
        page = PageText(tuple(found), rules=tuple(rules * chance.randrange(2)))
        marks = [Block(kind=chance.choice(["table", "code", "formula"]), text="", box=(0, 0, 600, 300))]
        parts = in_order(parts_of(page, marks), marks, page.lines)
        text = " ".join(block.text for block in Labeller(page, (900, 400), frozenset, str).blocks(parts))
        assert sorted(map(int, re.findall(r"q(\d+)q", text))) == list(range(len(found)))


def picture(image):
    keys = b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceGray/BitsPerComponent 8" % image.size
    return {"objects": [pdf_stream(image.tobytes(), keys)]}


def test_a_picture_of_text_is_read_in_its_place_and_its_hidden_layer_is_not(written):
    image = Image.new("L", (800, 120), 255)
    ImageDraw.Draw(image).text((10, 10), "\n".join(PROSE), 0, ImageFont.load_default(30))
    hidden = b"q 3 Tr " + at(50, 180, "Pay the bearer") + b"Q "
    page = at(40, 100, "Before it.") + at(40, 300, "After it.") + b"q 400 0 0 60 40 280 cm/I Do Q " + hidden
    text = written([page], "", mark("text", 5, 5, 490, 490, "From pixels."), options=picture(image))
    assert text == "Before it.\n\nFrom pixels.\n\nAfter it."


def test_a_photo_is_marked_and_not_read(written):
    page = at(40, 100, "Before it.") + b"200 0 0 150 40 200 cm/I Do "
    assert written([page], options=picture(Image.radial_gradient("L"))) == "Before it.\n\n<!-- image -->"


def test_a_scan_with_a_stamp_is_read_by_its_pixels_but_for_the_stamp(written):
    page = b"q 500 0 0 500 0 0 cm/I Do Q " + at(200, 250, "Exhibit 1047")
    answer = mark("text", 40, 100, 400, 150, "Scanned words.") + mark("text", 198, 240, 260, 254, "Exhibit 1O41")
    assert written(
        [page], answer, options=picture(Image.radial_gradient("L").point(lambda level: 255 - level // 3))
    ) == ("Scanned words.\n\nExhibit 1047")


@pytest.mark.parametrize(
    ("latex", "expected"), [("E = m c ^ { 2 }", "$$E = m c ^ { 2 }$$"), ("c ^ 3", "E = mc<sup>2</sup>")]
)
def test_a_formula_is_the_models_unless_its_digits_are_not_the_files(written, latex, expected):
    page = b"BT/F 10 Tf 200 300 Td(E = mc)Tj/F 6 Tf 4 Ts(2)Tj ET "
    assert written([page], "", latex) == expected
    assert re.search("formula", written.runner.requests[1].prompt)


def test_read_model_is_for_read_alone(monkeypatch):
    monkeypatch.setenv("VLMCLI_MODEL", "smolvlm-500m")
    monkeypatch.setenv("VLMCLI_READ_MODEL", "granite-docling-258m")
    settings = load_settings({})
    assert (settings.model, reading_settings(settings).model) == ("smolvlm-500m", "granite-docling-258m")
    assert reading_settings(settings).special
