"""PDFs: passwords, text, fonts, many pages, and pages that take more than the budget."""

import pickle
import zlib

import pytest

from tests.images.making import pdf, pdf_stream, pdf_text
from vlmcli import images
from vlmcli.errors import DoesNotFitError, InputError
from vlmcli.families.clips import ClipFormat
from vlmcli.session.items import items_in, items_of, selected_pages
from vlmcli.session.prepare.labels import labelled
from vlmcli.session.request import question
from vlmcli.settings import Settings
from vlmcli.system import watch
from vlmcli.system.units import MIB

pytest.importorskip("pypdfium2")


def source_of(*contents, **options):
    return images.as_source(pdf(contents, **options), "a.pdf")


def test_a_password_opens_a_pdf_and_is_never_shown():
    locked = source_of(pdf_text("Salary"), password="hunter2")
    (info,) = selected_pages(locked, None, Settings(password="hunter2"))
    assert images.page_text(info).text == "Salary"
    assert not images.is_blank(pickle.loads(pickle.dumps(info)))
    assert "hunter2" not in repr([info, images.image_record(info)])
    with pytest.raises(InputError, match=r"needs a password.*--password"):
        selected_pages(locked)
    with pytest.raises(InputError, match="does not open") as caught:
        selected_pages(locked, None, Settings(password="hunter3"))
    assert "hunter3" not in str(caught.value)


def test_a_password_for_other_files_does_no_harm():
    assert selected_pages(source_of(b"", password=""), None, Settings(password="hunter2"))


def test_the_text_layer_follows_the_crop():
    (info,) = images.probe(source_of(pdf_text("Above", y=80) + pdf_text("Below", y=10)))
    assert images.page_text(info).text == "Above\nBelow"
    assert images.page_text(images.cropped(info, (0, info.height // 2, *info.size))).text == "Below"


def test_a_font_is_named_exactly_when_its_text_is_blank():
    font = (
        b"<</Type/Font/Subtype/Type0/BaseFont/STSong-Light/Encoding/UniGB-UCS2-H/DescendantFonts[<</Type/Font"
        b"/Subtype/CIDFontType0/BaseFont/STSong-Light/CIDSystemInfo<</Registry(Adobe)/Ordering(GB1)/Supplement 2>>>>]>>"
    )
    seen, hidden = images.probe(
        source_of(*(b"BT/F 30 Tf %d Tr 9 50 Td<53d17968>Tj ET" % mode for mode in (0, 3)), font=font)
    )
    assert any("STSong-Light" in notice for notice in seen.notices) == images.is_blank(seen)
    assert hidden.notices == images.probe(source_of(pdf_text("Plain")))[0].notices == ()


@pytest.mark.parametrize("stored", [0, 90, 180, 270])
def test_visible_text_says_which_way_is_up(stored):
    lines = b"".join(pdf_text("o" * 40, y=y) for y in (20, 40, 60))  # Their shapes would say nothing.
    (info,) = selected_pages(source_of(lines, page_keys=b"/Rotate %d" % stored), None, Settings(rotate="auto"))
    assert (images.image_record(info).rotation or 0) == -stored % 360


def test_pages_in_turn_are_found_without_reading_the_file_again(tmp_path, monkeypatch):
    from vlmcli.images.decoders import open_file
    from vlmcli.images.decoders import pdf as decoder

    path = tmp_path / "long.pdf"
    path.write_bytes(pdf([pdf_text(f"Page {number}") for number in range(1, 2001)]))
    source, opened = images.as_source(path), []
    infos = images.probe(source, images.parse_pages("1981-"))
    monkeypatch.setattr(decoder, "_unlocked", lambda *given, real=decoder._unlocked: opened.append(1) or real(*given))
    monkeypatch.setattr(decoder, "resident_bytes", lambda pid: MIB)
    assert [(decoder.page_text(info).text, info.pages) for info in infos] == [
        (f"Page {n}", 2000) for n in range(1981, 2001)
    ]
    assert len(opened) == 1
    path.write_bytes(pdf([pdf_text("New")] * 2000))
    assert decoder.page_text(infos[0]).text == "New"
    open_file.close()


def test_a_page_that_outgrows_the_budget_fails_alone_and_by_name():
    grey = b"/Subtype/Image/ColorSpace/DeviceGray/BitsPerComponent 8"
    mask = pdf_stream(zlib.compress(bytes(150_000_000), 1), grey + b"/Width 10000/Height 15000/Filter/FlateDecode")
    picture = pdf_stream(b"\0", grey + b"/Width 1/Height 1/SMask 5 0 R")
    strokes = b"1 1 m 9 9 l S " * 400_000
    source = source_of(strokes, b"200 0 0 100 0 0 cm/I Do", pdf_text("Light"), objects=[picture, mask])
    with watch.Watch(80 * MIB).applied():
        pages = images.probe(source)
        assert images.render_peak_bytes(pages[1], (200, 100)) > 150_000_000
        for page in pages[:2]:
            with pytest.raises(DoesNotFitError, match=f"a.pdf page {page.page} takes more memory"):
                images.render(page, (200, 100))
        assert images.page_text(pages[2]).text == "Light"
        with pytest.raises(DoesNotFitError, match=r"a\.pdf page 1"):
            selected_pages(source, images.parse_pages("1"))


def test_pages_that_are_listed_but_missing_fail_in_their_places():
    data = pdf([pdf_text("Here")]).replace(b"/Count 1/", b"/Count 99/")
    first, *missing = images.probe(images.as_source(data, "a"))
    assert images.page_text(first).text == "Here"
    assert images.notices_of(missing) == [f"Cannot read a: page {n} is damaged or missing." for n in range(2, 100)]
    (item,) = items_of([first.source], images.parse_pages("1-2"), Settings(together=True))
    assert [(info.page, "page 2 is damaged" in info.notices[0]) for info in item] == [(1, True)]


def test_together_makes_one_item_with_numbered_pages():
    source, settings = source_of(b"", b"", b""), Settings(together=True)
    assert [len(item) for item in items_of([source])] == [1, 1, 1]
    (item,) = items_of([source], images.parse_pages("1,3"), settings)
    request = question(item, "Who signed?", settings)
    words = [part for part in labelled(request, ClipFormat()).messages[0].parts if isinstance(part, str)]
    assert (words, request.prompt) == (["Page 1:", "Page 3:", "Who signed?"], "Who signed?")
    assert list(items_in(source, images.parse_pages("9"), settings)) == []
    with pytest.raises(InputError, match="has 3 pages"):
        items_of([source], images.parse_pages("9"))
