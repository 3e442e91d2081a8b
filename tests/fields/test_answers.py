"""`--fields` on the real engine."""

import json

import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.asking import ask, noise, request, runner_for
from tests.fields.printing import pdf_of
from vlmcli.images import as_source
from vlmcli.procedures import running
from vlmcli.procedures.asker import Listener
from vlmcli.session.items import items_of
from vlmcli.session.request import question

INVOICE = pdf_of(
    [(50, 50, "Oak & Pine Ltd"), (50, 120, "Factuurnummer"), (200, 120, "04417000000238561947")],
    [(50, 50, "Crate 7 of 9"), (300, 700, "Totaal"), (400, 700, "€ 1.234,50")],
)


def read(runner, document, **options):
    """As the command line does it: trimmed, and with all pages together."""
    settings = runner.settings.updated(options | {"together": True})
    return running.run(runner, question(items_of([as_source(document)], None, settings)[0], None, settings))


def note(*lines):
    page = Image.new("RGB", (500, 200), "white")
    for place, line in enumerate(("Hillside Water", *lines)):
        ImageDraw.Draw(page).text((20, 20 + 56 * place), line, "black", ImageFont.load_default(26))
    return page


def test_fields_are_copied_from_the_pages_of_a_pdf_without_the_model(scripted):
    with runner_for(scripted("8")) as runner:
        record = read(runner, INVOICE, fields="vendor,number=Rechnungsnr.|Factuurnummer,total:number,currency:currency")
    assert list(record.data.values()) == ["Oak & Pine Ltd", "04417000000238561947", 1234.5, "EUR"]
    assert min(record.confidence.values()) > 0.8
    assert record.usage.prompt_tokens == 0
    assert [(image.page, len(image.sha256)) for image in record.images] == [(1, 64), (2, 64)]
    total, scale = record.evidence[2], record.images[1].width / 595
    assert (total.field, total.page, total.quote) == ("total", 2, "Totaal € 1.234,50")
    assert [edge / scale for edge in total.box] == pytest.approx([300, 692, 447, 701], abs=4)


@pytest.mark.parametrize(("answer", "quote"), [("7", "Crate 7 of 9"), ("8", None)])
def test_an_answer_that_the_text_does_not_hold_is_not_sure(scripted, answer, quote):
    with runner_for(scripted(answer)) as runner:
        record = read(runner, INVOICE, fields="box:integer")
    assert record.data == {"box": int(answer)}
    assert [place.quote for place in record.evidence] == [quote] * bool(quote)
    assert (record.confidence["box"] < 0.5) == any("does not hold" in one for one in record.notices) == (not quote)
    assert record.usage.cached_tokens > record.usage.prompt_tokens / 3


def test_without_the_text_layer_one_look_at_the_pixels_decides(scripted):
    with runner_for(scripted("8")) as runner:
        record = read(runner, INVOICE, fields="total:number", text_layer="off", fit="shrink")
    assert (record.data, record.evidence) == ({"total": 8}, [])
    assert all(image.tokens for image in record.images)


def test_fields_over_tiles_name_the_tile(scripted):
    record = ask(scripted("7"), [noise((600, 200))], None, fields="a:integer,b:list", fit="tile", image_max_tokens=64)
    assert record.data == {"a": 7, "b": ["7"]}
    assert len(record.tiles) > 1
    assert {place.box for place in record.evidence} <= {tile.box for tile in record.tiles}
    assert [place.field for place in record.evidence] == ["a", "b"]


def test_a_field_is_read_in_the_part_that_a_search_finds(scripted):
    record = ask(
        scripted("7"), [noise((700, 300))], None, fields="a:integer,b:boolean", fit="zoom", image_max_tokens=64
    )
    assert record.data["a"] == 7
    assert record.evidence[0].field == "a"
    assert record.evidence[0].box in [image.box for image in record.images]


@pytest.fixture(scope="module")
def reader(real_model):
    with runner_for(real_model("smolvlm-500m"), max_tokens=None) as runner:
        yield runner


@pytest.mark.parametrize("amount", ["$58.20 CR", "(58,20 EUR)", "58.20-", "-kr 58,20", "-$ 58.20"])
def test_a_printed_credit_is_negative(reader, amount):
    record = read(reader, note("Credit note", f"Total: {amount}"), fields="total:number")
    assert record.data == {"total": -58.2}
    assert any("CR" in notice for notice in record.notices) == ("CR" in amount)
    if amount.endswith("CR"):
        (place,) = record.evidence
        assert (place.quote, 110 < place.box[1] < 145 < place.box[3]) == (f"Total: {amount}", True)


def test_twenty_digits_are_right_or_unsure(reader):
    number = "04417000000238561947"
    record = read(reader, note("Invoice number:", number), fields="invoice number")
    assert record.data["invoice number"] == number or record.confidence["invoice number"] <= 0.5


def test_fields_need_no_prompt_and_encode_the_image_once(scripted):
    with runner_for(scripted("3/4-21."), max_tokens=None, no_cache=True) as runner:
        pieces = []
        asked = request(runner, [noise()], None, fields="code,day:date,count:integer,paid:boolean,kind:3/4|5/6")
        record = running.run(runner, asked, Listener(lambda piece, _: pieces.append(piece)))
    assert record.data == {"code": "3/4-21", "day": "3/4-21", "count": 3, "paid": False, "kind": "3/4"}
    assert pieces == [record.text] == [json.dumps(record.data)]
    assert list(record.confidence) == list(record.data)
    assert record.confidence["kind"] > 0.99
    assert record.notices == ["The field day of <image> is no whole date, so it is left as printed: '3/4-21'."]
    assert record.usage.cached_tokens >= 8 * record.images[0].tokens


@pytest.mark.parametrize(("script", "fields"), [("no", "total:number,shop"), ("N/A", "shop"), ("yes", "total:number")])
def test_what_is_not_there_is_null(scripted, script, fields):
    record = ask(scripted(script), [noise()], None, fields=fields)
    assert set(record.data.values()) == {None}
    assert min(record.confidence.values()) > 0.9


def test_every_question_sees_a_limited_image_at_the_same_size(scripted):
    record = ask(scripted("7"), [noise((840, 840))], None, fields=f"a:integer,{'long ' * 20}:integer", ctx_size=512)
    (image,), (notice,) = record.images, record.notices
    assert (image.limited_by, "to fit the context" in notice) == ("context", True)
    assert record.usage.cached_tokens >= 3 * image.tokens
