import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmcli.errors import UsageError
from vlmcli.procedures.fields.values import as_copied, read_value
from vlmcli.settings.fields import TYPES, Field, parse_fields


def test_the_syntax():
    fields = parse_fields(" shop name, total : Number,status:paid | unpaid,")
    assert fields == (Field("shop name"), Field("total", "number"), Field("status", "choice", ("paid", "unpaid")))
    assert parse_fields(list(map(str, fields))) == parse_fields(fields) == fields
    assert parse_fields({"total": float}) == fields[1:2]


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("number=Rechnungsnr.|Factuurnummer", Field("number", labels=("Rechnungsnr.", "Factuurnummer"))),
        ("sum = Summe: | Total: :number", Field("sum", "number", labels=("Summe", "Total"))),
        ("sum:number=Summe|Total", Field("sum", "number", labels=("Summe", "Total"))),
        ("id=Ticket No:", Field("id", labels=("Ticket No",))),
        ("state=Status:open|shut", Field("state", "choice", ("open", "shut"), ("Status",))),
    ],
)
def test_labels_follow_an_equals_sign(text, field):
    assert parse_fields(text) == parse_fields(str(field)) == (field,)


@pytest.mark.parametrize("text", ["Is x=5?", "What is y if x=5?:number", "x=5:boolean", "sign:<|=|>", "a:b=1|c=2"])
def test_an_equals_sign_in_a_question_or_a_choice_is_no_label(text):
    (field,) = parse_fields(text)
    assert (field.labels, str(field)) == ((), text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,a:date", "named twice"),
        ("a:money", "unknown type"),
        ("a:x|x", "must differ"),
        ("paid|unpaid", "a short name"),
        ("=Summe", "a short name"),
        ("a=Summe|", "not empty"),
    ],
)
def test_a_wrong_field_is_named(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_fields(text)


@pytest.mark.parametrize(
    ("kind", "answer", "value", "is_doubtful"),
    [
        ("text", "Corner Shop.", "Corner Shop", False),
        ("text", "Acme S.A.", "Acme S.A.", False),
        ("text", "Not mentioned in the image.", None, False),
        ("text", "No. 12 High Street", "No. 12 High Street", False),
        ("number", "$1,234.50.", 1234.5, False),
        ("number", "1.234,50 €", 1234.5, False),
        ("number", "1 234 567", 1234567, False),
        ("number", "12,5", 12.5, False),
        ("number", "0.125", 0.125, False),
        ("number", "The total for 2 items is EUR-priced at 3.90.", 3.9, False),
        ("number", "-$4.20", -4.2, False),
        ("number", "(4.20)", -4.2, False),
        ("number", "$58.20 CR", -58.2, True),
        ("number", "(58,20 €)", -58.2, False),
        ("number", "$(58.20)", -58.2, False),
        ("number", "58.20-", -58.2, False),
        ("number", "-kr 58,20", -58.2, False),
        ("number", "-$ 58.20", -58.2, False),
        ("number", "RM-58.20", -58.2, False),
        ("number", "–58.20", -58.2, False),
        ("number", "Total: – 58,20 €", -58.2, False),
        ("number", "Total - 58.20", 58.2, False),
        ("number", "58,- €", 58, False),
        ("number", "Rs. 580/-", 580, False),
        ("number", "58.20 CRC", 58.2, False),
        ("number", "10-12", 10, False),
        ("number", "(2 boxes)", 2, False),
        ("number", "1\u202f234,50", 1234.5, False),
        ("integer", "04417000000238561947", 4417000000238561947, False),
        ("currency", "€.", "EUR", False),
        ("currency", "It is in euros.", "EUR", False),
        ("currency", "chf", "CHF", False),
        ("currency", "$", "$", False),
        ("currency", "kr 58,20", "kr", False),
        ("currency", "$4.20. All prices are in CAD", "CAD", False),
        ("currency", "ALL PEN SETS £4.20", "GBP", False),
        ("currency", "Cash", None, False),
        ("number", "1,234", 1234, True),
        ("number", "1.234", 1.234, True),
        ("number", "12.03.2018", None, True),
        ("number", "A cat", None, False),
        ("integer", "1.234", 1234, False),
        ("integer", "No. A-17", 17, False),
        ("integer", "3.00", 3, False),
        ("integer", "3.50", None, True),
        ("date", "25/12/2017 10:42", "2017-12-25", False),
        ("date", "12/25/17.", "2017-12-25", False),
        ("date", "04.04.2021", "2021-04-04", False),
        ("date", "2018-03-05", "2018-03-05", False),
        ("date", "2018年3月5日", "2018-03-05", False),
        ("date", "09-Oct-2020", "2020-10-09", False),
        ("date", "It is dated March 3rd, 2019.", "2019-03-03", False),
        ("date", "1. März 2020", "2020-03-01", False),
        ("date", "5 de agosto de 2021", "2021-08-05", False),
        ("date", "On 03/04/2021.", "03/04/2021", True),
        ("date", "21-03-19", "21-03-19", True),
        ("date", "31/02/2021", "31/02/2021", True),
        ("date", "May 2021", "May 2021", True),
        ("list", "Tea, milk, and tea cakes, milk.", ["Tea", "milk", "tea cakes"], False),
        ("list", "1. Tea, green\n2. Milk", ["Tea, green", "Milk"], False),
    ],
)
def test_an_answer_becomes_a_typed_value(kind, answer, value, is_doubtful):
    reading = read_value(kind, answer)
    assert (reading.value, type(reading.value), bool(reading.doubt)) == (value, type(value), is_doubtful)


@pytest.mark.parametrize(
    ("answer", "line", "value"),
    [
        ("Millars Garden Centre", "MILLERS GARDEN CENTRE, 4 MILL LANE", "MILLERS GARDEN CENTRE"),
        ("Sons Ltd", "Hill & Sons Ltd. Founded 1901", "Hill & Sons Ltd."),
        ("Ann Lee", "Sold to: Ann Lee", "Ann Lee"),
        ("Ann Lee", "Customer Ann Lee.", "Ann Lee"),
        ("A-17", "Order A-17", "A-17"),
        ("Ann Lee", "Thank you for your visit", "Ann Lee"),
    ],
)
def test_a_text_is_spelled_as_its_copied_line_has_it(answer, line, value):
    assert as_copied(answer, line, "customer_name")[0] == value


@given(st.sampled_from(TYPES), st.text("019٣²./-,' ()ajn\n", max_size=14))
def test_any_answer_can_be_read(kind, answer):
    types = {"number": int | float, "integer": int, "list": list}
    assert isinstance(read_value(kind, answer).value, types.get(kind, str) | None)
