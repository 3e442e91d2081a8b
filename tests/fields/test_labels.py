"""Finding values among a page's words. No model is needed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from tests.asking import noise
from tests.fields.printing import pdf_of
from vlmcli.images import as_source, page_text, probe
from vlmcli.procedures.fields.ink_rows import ink_rows
from vlmcli.procedures.fields.labelled import best_of, hits_in, place_of
from vlmcli.procedures.fields.letterhead import issuer_of, name_in, with_legal_form_mended
from vlmcli.procedures.fields.parsed import Reading
from vlmcli.procedures.fields.sheet import Segment, Sheet
from vlmcli.session.items import placeholder_image
from vlmcli.settings.fields import Field, parse_fields


def sheet_of(page):
    """A row to a line, with | between cells."""
    rows = [row.split("|") for row in page.splitlines()]
    lines = [
        (40 + 170 * across, 40 + 16 * down, text) for down, row in enumerate(rows) for across, text in enumerate(row)
    ]
    (info,) = probe(as_source(pdf_of(lines)))
    return Sheet.of_text(info, page_text(info))


def found(sheet, text):
    (field,) = parse_fields(text)
    if not (hits := hits_in(sheet, field)):
        return None, False
    hit, confidence = best_of(hits, field)
    return hit.parsed.value, confidence >= 0.8


@pytest.mark.parametrize(
    ("field", "page", "value"),
    [
        ("invoice number", "Order No: 77\nRechnungs-Nr.|R-2291", "R-2291"),
        ("id=Factuurnummer|Nr", "Klant: 4\nFactuurnummer: 2024 0017 van 3 mei", "2024 0017"),
        ("date:date", "Due date|Date|Terms\n30/04/2024|03/04/2024|Net 30", "2024-04-03"),
        ("date:date", "Datum: 05.03.2021\nSumme 12,50", "2021-03-05"),
        ("date:date", "Date: 05/03/2021\nTotal 12.50", "05/03/2021"),
        ("date of birth:date", "Date: 1 May 2020\nBirth date: Monday, 2 June 1980", "1980-06-02"),
        ("total:number", "Item|Total\nTea|5.00\nJam|5.00\nTotal excl. VAT|10.00\nTotal VAT|2.00\nTotal|12.00", 12),
        ("total:number", "Total (3 boxes)|$58.20 CR", -58.2),
        ("total:number", "Total|-kr 58,20", -58.2),
        ("total", "Item|Total\nTea|9.00\nTotal|(10,80 €)", "(10,80 €)"),
        ("date", "Invoice date: 3 May 2024 Page 1", "3 May 2024"),
        ("company", "Name: Ann Lee\nCompany: Hill Farms", "Hill Farms"),
        ("vendor", "Sold by: Hill Farms Ltd.,\nLeeds", "Hill Farms Ltd."),
        ("phone", "Email: ann@hill.example Phone: 0113 496", "0113 496"),
        ("seat", "Flight|Seat|Gate\nLH 402|23A|B14", "23A"),
        ("tax:number", "Subtotal|100.00\nVAT 19%|19.00\nTotal incl. VAT|119.00", 19),
        ("weight:number", "Net weight: 11 kg\nWeight: 12.5 kg", 12.5),
        ("patient_name", "Patient: Ann Lee Ward: 4", "Ann Lee"),
        ("carrier", "Carrier:|Vessel:\nBlue Line|Aurora", "Blue Line"),
        ("address", "Address:\n4 Mill Lane\nLeeds\nPhone: 0113", "4 Mill Lane, Leeds"),
    ],
)
def test_a_value_is_copied_from_beside_its_label(field, page, value):
    assert found(sheet_of(page), field) == (value, True)


@pytest.mark.parametrize(
    ("field", "page"),
    [
        ("customer", "Customer No: 4471"),
        ("date:date", "Delivery date: 13/04/2024"),
        ("total:number", "Subtotal|9.00\nTotal items|3"),
        ("age:integer", "She retired at the age of 61 in May."),
        ("revenue:number", "Revenue|3,423|2,950"),
        ("room:integer", "Room: 4\nRoom: 9"),
    ],
)
def test_another_labels_value_is_not_sure(field, page):
    assert not found(sheet_of(page), field)[1]


@pytest.mark.parametrize(
    ("transcript", "total"),
    [
        ("Total Qty: 4 Total (Excluding GST): 5.66 Total (Inclusive of GST): 6.00 Cash 10.00 Change 4.00", 6),
        ("TOTAL INCL. GST 12.42 ROUNDING -0.02 TOTAL 12.40 CASH 20.00", 12.4),
        ("Total: Cash 50.00", None),
    ],
)
def test_a_total_is_found_in_lines_that_run_on(transcript, total):
    sheet = Sheet(placeholder_image("100x100"), (Segment(transcript, (0, 0, 100, 100)),), is_exact=False)
    assert found(sheet, "total:number")[0] == total


_PIECES = st.lists(
    st.sampled_from([*":.,-(*#$ \n\\İß０合", "Total", "date", "No", "1", "2.50", "3/4/21"]), max_size=9
).map("".join)


@given(
    _PIECES.filter(str.strip), st.sampled_from(["text", "number", "date", "currency"]), _PIECES, _PIECES, st.booleans()
)
def test_any_label_can_be_looked_for_in_any_text(label, kind, rest, beside, is_exact):
    cells = Segment(label + rest, (0, 0, 40, 10)), Segment(beside or "x", (50, 0, 90, 10))
    sheet = Sheet(placeholder_image("100x100"), cells, is_exact)
    for field in (Field(label, kind), Field("a", kind, labels=(label,)), Field("total", kind)):
        if hits := hits_in(sheet, field):
            assert best_of(hits, field)[0].reading(1).evidence.box[0] in (0, 50)
        place_of(sheet, field, Reading(rest or 1, 1))


def test_the_issuer_is_not_the_customer():
    page = "Bill to|INVOICE\nHill Farms Ltd|Oak & Pine\n2 Dale Road|sales@oakpine.example"
    assert issuer_of(sheet_of(page)).value == "Oak & Pine"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("Moulin SARL - 4 rue Haute - 84340", "Moulin SARL"),
        ("HILL FARMS PTY LTO (139386 X)", "HILL FARMS PTY LTD"),
        ("Corner Bakery Receipt", "Corner Bakery"),
        ("TAX INVOICE", None),
        ("12 Mill Road", None),
    ],
)
def test_a_name_is_told_from_the_rest_of_a_letterhead(line, name):
    assert name_in(with_legal_form_mended(line)) == name


@pytest.mark.parametrize(("paper", "ink"), [(235, 60), (20, 230)])
def test_ink_rows_are_the_lines_without_rules_and_frames(paper, ink):
    page = Image.new("L", (400, 300), paper)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    draw.rectangle((10, 10, 390, 290), outline=ink, width=2)
    draw.line((20, 100, 380, 100), ink)
    places = [(40, 40), (120, 64), (40, 200)]
    for place in places:
        draw.text(place, "TOTAL DUE 12.50", ink, font)
    for row, place in zip(ink_rows(page), places, strict=True):
        assert row == pytest.approx(draw.textbbox(place, "TOTAL DUE 12.50", font), abs=4)
    assert ink_rows(noise().convert("L")) == []
