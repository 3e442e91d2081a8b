"""One page's steps, with a runner that gives prepared answers."""

from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace

import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.documents.drawing import draw_page, write_pdf
from vlmcli.errors import DoesNotFitError, InputError
from vlmcli.images import as_source, image_record
from vlmcli.procedures.read.loops import without_loop
from vlmcli.procedures.read.page import read_pages, reading_settings
from vlmcli.record import Record, Timings
from vlmcli.session.items import selected_pages
from vlmcli.session.runner import Workload
from vlmcli.settings import Settings
from vlmcli.settings.config import load_settings


class Prepared:
    is_unusable = False
    decoding = nullcontext
    settings, workload = Settings(), Workload()

    def __init__(self, *answers):
        self.answers, self.requests = list(answers), []

    def check_open(self):
        pass

    def submit(self, request, *_):
        future = Future()
        try:
            future.set_result(self._answer(request))
        except Exception as error:
            future.set_exception(error)
        return future

    def _answer(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        text, reason = answer if isinstance(answer, tuple) else (answer, "stop")
        images = [image_record(request.pictures[0].info)]
        return Record(text=text, finish_reason=reason, images=images, timings=Timings(decode_s=1))


def text(words, top=100):
    return f"<text><loc_50><loc_{top}><loc_250><loc_{top + 50}>{words}</text>\n"


def read(path, runner, **given):
    settings = reading_settings(load_settings({"text_layer": "off", **given}))
    return list(read_pages(runner, selected_pages(as_source(path), None, settings), settings))


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", "The total is 1,136 euros")


def test_with_the_text_layer_off_only_the_pixels_count(pdf):
    runner = Prepared(text("The total is 1,186 euros"))
    (record,) = read(pdf, runner)
    assert (runner.requests[0].prompt, runner.requests[0].settings.special) == ("Convert this page to docling.", True)
    assert (record.text, runner.requests[0].draft, record.notices) == ("The total is 1,186 euros", (), [])


def test_a_blank_page_needs_no_model_and_a_bad_one_costs_only_itself(tmp_path):
    runner = Prepared(InputError("Damaged."), text("Two"))
    blank, bad, good = read(write_pdf(tmp_path / "a.pdf", None, "One", "Two"), runner)
    assert (blank.text, blank.blocks, bad.error.kind, good.text) == ("", [], "input", "Two")


def test_a_clips_frame_is_refused_by_name(pdf):
    frame = replace(selected_pages(as_source(pdf))[0], time_s=1.0)
    (record,) = read_pages(Prepared(), [frame], reading_settings(load_settings({})))
    assert "is a clip" in record.error.message


def test_boxes_are_in_the_originals_pixels(tmp_path):
    draw_page(size=(1000, 600)).save(tmp_path / "a.png")
    (upright,) = read(tmp_path / "a.png", Prepared(text("A")), crop="0,50,1000,550")
    (turned,) = read(tmp_path / "a.png", Prepared(text("A")), rotate="90")
    assert (upright.blocks[0].box, turned.blocks[0].box) == ((100, 150, 500, 200), (200, 300, 300, 540))


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_scan_that_is_not_upright_is_turned(tmp_path, degrees):
    lines = ["The quick brown fox jumps over the lazy dog, and then it hides behind the old shed."] * 20
    draw_page(lines, (900, 1200), 18).rotate(degrees, expand=True).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", Prepared(text("A")))[0].images[0].rotation == degrees


def test_a_page_that_loops_is_read_another_way(pdf):
    runner = Prepared((text("Again") * 9, "repetition"), text("The total"))
    (record,) = read(pdf, runner)
    first, second = (request.settings for request in runner.requests)
    assert first.temp == 0 < second.temp and second.image_max_tokens is None and first.image_max_tokens
    assert (record.text, record.finish_reason, record.attempts, record.timings.decode_s) == ("The total", "stop", 2, 2)
    assert "second time" in record.notices[0]


@pytest.mark.parametrize("second", [(text("The"), "length"), DoesNotFitError("No room.")])
def test_a_page_that_fails_twice_keeps_its_best_part_and_is_marked(pdf, second):
    creeping = text("The total") + "".join(text("is due", top) for top in range(20)) + text("is")[:-8]
    (record,) = read(pdf, Prepared((creeping, "length"), second))
    gap = "> **Part of page 1 is missing: the answer reached its limit of tokens.**"
    assert (record.text, record.blocks[-1].kind) == (f"The total\n\nis due\n\n{gap}", "gap")


def test_a_wide_block_that_loops_costs_only_itself(tmp_path):
    draw_page(["Above", "Table", "Below"], (500, 500), 40).save(tmp_path / "a.png")
    table = ("<otsl><loc_20><loc_152><loc_480><loc_248>" + "<ecel>" * 200, "repetition")
    below = (
        "<page_header><loc_0><loc_100><loc_9><loc_200>Below</page_header><page_footer><loc_0><loc_480><loc_9><loc_500>7"
    )
    runner = Prepared(table, text("Above"), table, below)
    (record,) = read(tmp_path / "a.png", runner)
    bands = [image_record(request.pictures[0].info).box for request in runner.requests]
    assert bands == [None, (0, 0, 500, 150), (0, 150, 500, 250), (0, 250, 500, 500)]
    assert record.text == "Above\n\n> **Part of the page is missing: the model began to repeat itself.**\n\nBelow"
    assert (record.blocks[-2].box, record.images[0].box, record.finish_reason) == ((0, 300, 9, 350), None, "repetition")


def test_a_page_that_is_cut_gets_more_room(pdf):
    runner = Prepared((text("The"), "length"), text("The total"))
    assert read(pdf, runner)[0].text == "The total"
    assert runner.requests[0].settings.max_tokens < runner.requests[1].settings.max_tokens


def test_what_the_user_sets_holds_for_both_tries(pdf):
    runner = Prepared(("A", "length"), ("A", "length"))
    read(pdf, runner, max_tokens=9, temp=0, detail="low")
    assert {(one.settings.max_tokens, one.settings.temp, one.settings.detail) for one in runner.requests} == {
        (9, 0, "low")
    }


def test_another_model_is_asked_for_markdown_and_is_greedy(pdf):
    runner = Prepared("## The *total*")
    assert read(pdf, runner, model="qwen3.5-2b")[0].text == "## The total"
    (request,) = runner.requests
    assert "Markdown" in request.prompt
    assert (request.settings.temp, request.settings.presence_penalty) == (0, 0)


def test_a_loop_is_cut_after_its_first_turn():
    assert without_loop("It says " + "so on, " * 50 + "so").startswith("It says so on")
    assert len(without_loop("It says " + "so on, " * 50 + "so")) <= len("It says so on, ")
    assert without_loop("It ends in 1000000") == "It ends in 1000000"


def test_a_lone_digit_is_not_a_blank_page_and_is_seen_from_close_by(tmp_path):
    page = Image.new("RGB", (1700, 2200), "white")
    ImageDraw.Draw(page).text((800, 1000), "7", "black", ImageFont.load_default(24))
    page.save(tmp_path / "a.png")
    runner = Prepared(text("7"))
    assert read(tmp_path / "a.png", runner)[0].text == "7"
    assert runner.requests[0].pictures[0].info.size == (256, 256)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_long_picture_is_read_in_bands_that_cut_no_line(tmp_path, is_wide):
    page = Image.new("RGB", (4000, 900) if is_wide else (900, 4000), "white")
    for start in range(20, 3900, 200):
        place = (start, 400) if is_wide else (40, start)
        ImageDraw.Draw(page).text(place, "Wow", "black", ImageFont.load_default(70 if is_wide else 170))
    page.save(tmp_path / "a.png")
    runner = Prepared(text("One"), text("Two"), text("Three"))
    (record,) = read(tmp_path / "a.png", runner, rotate="0")
    assert (record.text, record.images[0].box) == ("One\n\nTwo\n\nThree", None)
    for request in runner.requests[1:]:
        left, top, right, bottom = image_record(request.pictures[0].info).box
        cut = (left - 1, top, left + 1, bottom) if is_wide else (left, top - 1, right, top + 1)
        assert page.crop(cut).convert("L").getextrema() == (255, 255)
