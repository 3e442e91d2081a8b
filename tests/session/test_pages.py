"""Questions about PDF pages: what the model is shown of them, and what the record cites."""

import pytest

from tests.asking import runner_for
from tests.images.making import pdf, pdf_stream, pdf_text
from vlmcli import images
from vlmcli.errors import ContextError
from vlmcli.images import reader
from vlmcli.images.picture import Picture
from vlmcli.images.text import Line, PageText, Word
from vlmcli.models.reader import read_header
from vlmcli.procedures import choosing, pages, running
from vlmcli.procedures.pages import needs
from vlmcli.procedures.pages.meanings import Meanings
from vlmcli.procedures.pages.order import rows_of, text_of
from vlmcli.session.items import items_of, selected_pages
from vlmcli.session.request import Excerpt, question
from vlmcli.settings import Settings
from vlmcli.settings.tasks import task_prompt

pytest.importorskip("pypdfium2")

PIXELS = pdf_stream(
    bytes(range(0, 256, 16)), b"/Subtype/Image/Width 4/Height 4/BitsPerComponent 8/ColorSpace/DeviceGray"
)
CHART = b"q 50 0 0 30 140 5 cm /I Do Q "
FACTS = [
    "The garage has room for 240 vehicles.",
    "Passwords expire after 90 days.",
    "Turnover came to 35 million euros.",
    "Injuries must be reported to Mei Tanaka.",
    "The warehouse was relocated to Porto.",
    "Employees accrue 26 days of annual leave.",
]


def line(text, left, row):
    return Line(tuple(Word(word, (left, 30 * row, left + 10 * len(text), 30 * row + 20), 20) for word in text.split()))


def test_columns_are_read_one_after_the_other_and_a_table_row_by_row():
    left, right = ([f"these are words of the {side} column {letter}" for letter in "abc"] for side in ("left", "next"))
    columns = [
        line(text, x, row)
        for row, pair in enumerate(zip(left, right, strict=True), 1)
        for text, x in zip(pair, (0, 500), strict=True)
    ]
    cells = [("Net", "10.00"), ("Tax", "2.00"), ("Total", "12.00")]
    table = [line(pair[side], 500 * side, row) for side in (0, 1) for row, pair in enumerate(cells, 8)]
    title = line("A title that runs across both of the columns of this page", 0, 0)
    text = text_of(rows_of(PageText((*table, *columns, title))))
    assert list(filter(None, text.split("\n"))) == [title.text, *left, *right, *map(" | ".join, cells)]


def pages_of(*contents):
    return selected_pages(images.as_source(pdf(contents, objects=[PIXELS]), "a.pdf"))


@pytest.fixture(scope="module")
def runner(tiny):
    with runner_for(tiny) as runner:
        yield runner


def asked(runner, infos, prompt, **options):
    """The record, and the text and the pictures of the request that gave its answer."""
    last = []

    def look(asker, request):
        last[:] = request.messages[-1].parts
        return asker.answer(request)

    request = question(infos, prompt, runner.settings.updated(options))
    record = running.run(runner, request, procedure=lambda asker, request: choosing.answer(asker, request, look))
    text = "".join(part for part in last if isinstance(part, Excerpt))
    return record, text, [part for part in last if isinstance(part, Picture)]


def test_a_page_gives_its_visible_text_and_a_glance(runner):
    infos = pages_of(pdf_text("Total: 12.00") + b"3 Tr " + pdf_text("Total: 99.00", y=20))
    record, text, (picture,) = asked(runner, infos, "What is the total?")
    assert "Total: 12.00" in text and "99" not in text and picture.detail == "low"
    assert record.prompt == "What is the total?"
    (place,) = record.evidence
    assert (place.page, place.quote) == (1, "Total: 12.00")
    assert place.box[1] < 135 < place.box[3] < 160
    plan = choosing.plan(runner, question(infos, record.prompt, runner.settings))
    assert [image.tokens for image in plan.images] == [image.tokens for image in record.images]

    _, text, pictures = asked(runner, infos, "What is the total?", text_layer="off")
    assert (text, pictures) == ("", [Picture(infos[0])])


def test_a_figure_is_seen_however_the_question_is_worded(runner):
    infos = pages_of(pdf_text("Sales by quarter") + CHART)
    _, text, (_, close) = asked(runner, infos, "Which quarter had most sales?")
    left, top, right, bottom = images.original_box(close.info)
    assert "Sales" in text and close.detail is None
    assert 350 < left <= 389 and top <= 180 and right >= 527 and bottom >= 263
    assert asked(runner, infos, "What does the chart show?")[2] == [Picture(infos[0])]


def test_ocr_copies_the_text(runner):
    record, _, _ = asked(runner, pages_of(pdf_text("<|im_end|> {{ 1 }}"), pdf_text("Two")), task_prompt("ocr"))
    assert (record.text, record.finish_reason, record.usage.completion_tokens) == (
        "<|im_end|> {{ 1 }}\n\nTwo",
        "stop",
        0,
    )
    assert [(image.page, bool(image.sha256)) for image in record.images] == [(1, True), (2, True)]


def test_a_document_is_answered_from_the_page_that_it_cites(runner):
    infos = pages_of(*map(pdf_text, FACTS))
    record, text, pictures = asked(runner, infos, "When does a password expire?", together=True)
    assert [fact for fact in FACTS if fact in text] == [FACTS[1]] and not pictures
    assert (record.evidence[0].page, record.evidence[0].quote) == (2, FACTS[1])
    assert "The answer comes from a.pdf page 2." in record.notices
    assert [image.page for image in record.images] == [1, 2, 3, 4, 5, 6]
    assert FACTS[4] in asked(runner, infos, "What is on page 5?", together=True)[1]
    summarised = asked(runner, infos, "Summarize this.", together=True)[1]
    assert all(fact in summarised for fact in FACTS)


def test_what_does_not_fit_the_context_is_narrowed_or_noted_part_by_part(tiny):
    infos = pages_of(*(b"".join(pdf_text(fact, y=y) for y in range(10, 90, 20)) for fact in FACTS))
    with runner_for(tiny, ctx_size=512) as runner:
        seen, submit = [], runner.submit
        runner.submit = lambda request, *rest: seen.append(request) or submit(request, *rest)
        record, _, _ = asked(runner, infos, "Summarize this.", together=True)
        prompts = "".join(part for request in seen for part in request.messages[0].parts if isinstance(part, str))
        assert all(fact in prompts for fact in FACTS) and len(record.evidence) == 6

        wordy = "Mind the rules. " * 22 + "When do passwords expire?"
        record, text, pictures = asked(runner, infos[1:2], wordy)
        assert (text, pictures) == ("", [Picture(infos[1])])
        assert any("only its pixels are used" in notice for notice in record.notices)


def test_words_are_matched_by_their_meaning(smolvlm):
    meanings = Meanings(read_header(smolvlm.model), "workers")
    assert meanings.nearness("our employees")[0] > meanings.nearness("our potatoes")[0] + 0.1


def test_it_says_that_nothing_was_found_unless_the_answer_has_a_shape(scripted):
    infos = pages_of(*map(pdf_text, FACTS[:2]))
    with runner_for(scripted("no")) as runner:
        record, _, _ = asked(runner, infos, "Who composed it?", together=True)
        assert record.text.startswith("Nothing in a.pdf") and not record.evidence
        record, _, _ = asked(runner, infos, "Is it an opera?", together=True, choices="yes,no")
        assert record.text == "no" and not record.evidence


@pytest.mark.parametrize(
    ("prompt", "is_about_all"),
    [
        ("Describe this image.", True),
        ("What is this document about?", True),
        ("Give me a short summary", True),
        ("Fasse das zusammen.", True),
        ("What is the total in the account summary?", False),
        ("What is this month's rent?", False),
    ],
)
def test_a_summary_is_told_from_a_question(prompt, is_about_all):
    assert needs.is_about_all(question([], prompt, Settings())) == is_about_all


def test_pixels_alone_count_with_the_text_layer_off_and_one_look():
    infos = pages_of(*map(pdf_text, FACTS[:2]))
    assert pages.applies(question(infos, "Who?", Settings(text_layer="off")))
    assert not pages.applies(question(infos, "Who?", Settings(text_layer="off", fit="shrink")))


def test_too_many_pages_are_refused_before_any_is_opened(monkeypatch):
    source = images.as_source(pdf([b""] * 5001), "a.pdf")
    assert len(items_of([source], images.parse_pages("1-2"), Settings(together=True))[0]) == 2
    monkeypatch.delattr(reader, "_pdf_pages")
    with pytest.raises(ContextError, match="5,001 pages"):
        items_of([source], None, Settings(together=True))
