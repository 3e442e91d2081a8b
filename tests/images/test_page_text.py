"""A PDF's text counts only where a reader sees it."""

import pytest
from PIL import Image

from tests.images.making import pdf, pdf_stream, pdf_text
from vlmcli import images

pytest.importorskip("pypdfium2")

NOISE = pdf_stream(bytes(range(256)) * 4, b"/Subtype/Image/Width 32/Height 32/ColorSpace/DeviceGray/BitsPerComponent 8")
SECRET = pdf_text("Secret", y=20)


def page_of(content, **options):
    return images.probe(images.as_source(pdf([content], **options), "a.pdf"))[0]


def text_of(content, **options):
    return images.page_text(page_of(content, **options))


def mapped(pairs):
    """Helvetica, with its codes said to be other characters."""
    rows = b"".join(b"<%02x><%s>\n" % (ord(code), text.encode("utf-16-be").hex().encode()) for code, text in pairs)
    table = b"begincmap 1 begincodespacerange<00><ff>endcodespacerange %d beginbfchar\n%sendbfchar endcmap"
    font = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 4 0 R>>"
    return {"font": font, "objects": [pdf_stream(table % (rows.count(b"\n"), rows))]}


@pytest.mark.parametrize(
    "hidden",
    [
        b"3 Tr " + SECRET,
        b"1 g " + SECRET,
        b"BT/F 1 Tf 10 20 Td(Secret)Tj ET",
        b"0 0 5 5 re W n " + SECRET,
        pdf_text("Secret", x=300),
        SECRET + b"0 15 100 15 re f",
        SECRET + b"1 g 0 15 100 15 re f",
        SECRET + b"100 0 0 20 0 12 cm/I Do",
        b"q 1 g " + pdf_text("Secret") + b"Q ",
        b"q 3 Tr " + pdf_text("Secret") + b"Q ",
        b"q " + pdf_text("Secret") + b"1 g 0 45 100 15 re f Q ",
    ],
)
def test_hidden_text_is_not_the_pages(hidden):
    shown = pdf_text("Shown here")
    content = hidden + shown if hidden.startswith(b"q") else shown + hidden
    assert text_of(content, objects=[NOISE]).text == "Shown here"


def test_white_text_on_black_is_seen_and_a_second_copy_is_not_repeated():
    assert text_of(b"0 0 200 100 re f 1 g " + pdf_text("Night") * 2).text == "Night"


@pytest.mark.parametrize("shift", [3, 0xE000 - 97, 0xE0 - 97])
def test_a_broken_font_is_left_to_the_pixels(shift):
    letters = "abcdefghijklmnopqrstuvwxyz"
    wrong = [(code, chr(ord(code) + shift if shift > 3 else 97 + (ord(code) - 94) % 26)) for code in letters]
    found = text_of(pdf_text("the quick brown fox jumps over a lazy dog"), **mapped(wrong))
    assert not found.lines
    assert {region.kind for region in found.regions} == {"text"}


def test_pictures_and_curves_are_regions_and_rules_are_not():
    table = b"10 10 80 30 re 10 25 m 90 25 l S .8 g 10 70 80 20 re f 0 g "
    found = text_of(table + b"110 10 m 130 90 150 0 190 40 c S 40 0 0 30 150 60 cm/I Do", objects=[NOISE])
    assert [region.kind for region in found.regions] == ["picture", "drawing"]
    assert found.regions[0].box == pytest.approx((417, 28, 528, 111), abs=3)


def test_boxes_follow_the_crop_and_the_turn():
    page = page_of(pdf_text("Above", y=80) + pdf_text("Below", y=10))
    seen = images.rotated(images.cropped(page, (0, page.height // 2, *page.size)), 90)
    (line,) = images.page_text(seen).lines
    assert (line.text, line.angle) == ("Below", 90)
    ink = Image.eval(images.render(seen, seen.size).convert("L"), lambda level: level < 128).getbbox()
    assert line.box == pytest.approx(ink, abs=8)


def test_superscripts_are_marked_and_cells_are_lines():
    found = text_of(b"BT/F 8 Tf 10 50 Td(Area 10)Tj/F 5 Tf 3 Ts(6)Tj/F 8 Tf 0 Ts( m)Tj 100 0 Td(12)Tj ET")
    assert [line.text for line in found.lines] == ["Area 10^6 m", "12"]


def test_right_to_left_text_is_in_logical_order():
    found = text_of(pdf_text("12.50 \\(cba\\) fed"), **mapped(zip("abcdef", "אבגדהו", strict=True)))
    assert found.text == "דהו (אבג) 12.50"


def test_only_web_and_mail_links_are_kept():
    link = b"<</Subtype/Link/Rect[5 %d 100 %d]/A<</S/URI/URI(%s)>>>>"
    keys = b"/Annots[%s%s]" % (link % (45, 60, b"https://example.org/a"), link % (15, 30, b"javascript:x"))
    found = text_of(pdf_text("Form") + SECRET, page_keys=keys)
    assert [word.link for word in found.words] == ["https://example.org/a", None]


def test_a_filled_field_is_text():
    field = b"<</Subtype/Widget/FT/Tx/T(name)/V(Ada Byron)/DA(/Helv 8 Tf)/F 4/Rect[50 45 150 60]>>"
    file = pdf([pdf_text("Name")], page_keys=b"/Annots[4 0 R]", objects=[field])
    file = file.replace(b"/Type/Catalog", b"/Type/Catalog/AcroForm<</Fields[4 0 R]>>")
    found = images.page_text(images.probe(images.as_source(file, "a.pdf"))[0])
    assert found.text == "Name\nAda Byron"
    assert [field[:2] for field in found.fields] == [("name", "Ada Byron")]
    assert not found.regions


def test_other_formats_have_no_text():
    assert images.page_text(images.probe(images.as_source(Image.new("RGB", (9, 9))))[0]) == images.PageText()
