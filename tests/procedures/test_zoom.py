"""Zooming, with the real planner and a stand-in for the model that sees only what is large enough in its view."""

import random
from concurrent.futures import Future
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from tests.asking import request, runner_for
from vlmcli.check.assertions import Expectations
from vlmcli.check.looking import ThoroughLook
from vlmcli.families.geometry import Size
from vlmcli.images import cropped, original_box
from vlmcli.images.analysis.sharpness import DetailMap
from vlmcli.procedures import choosing, running
from vlmcli.procedures.hints import BRIEFLY
from vlmcli.procedures.zoom import squares
from vlmcli.procedures.zoom.intent import Scope, intent_of
from vlmcli.procedures.zoom.transcript import Cutter, without_doubles
from vlmcli.record import Usage
from vlmcli.session.request import Message
from vlmcli.settings.tasks import task_prompt

SIZE, LABEL = (4000, 3000), (2950, 1900, 3110, 1970)


def holds(outer, inner):
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("zoom"), random.Random(0)
    busy = Image.new("RGB", SIZE, "white")
    for _ in range(400):
        left, top = rng.randrange(SIZE[0]), rng.randrange(SIZE[1])
        ImageDraw.Draw(busy).rectangle((left, top, left + 90, top + 60), outline="black", width=2)
    busy.save(folder / "busy.jpg")
    busy.resize((400, 300)).resize(SIZE, Image.Resampling.BICUBIC).save(folder / "enlarged.jpg")
    busy.resize((800, 600)).save(folder / "small.jpg")
    return folder


@pytest.fixture
def seeing(smolvlm):
    """`seeing(thing, reach)` is a runner whose model sees that box in any view of it with a side up to `reach`.

    With `fooled`, the search's own questions are also answered yes, more surely, in every close view without it.
    """
    with runner_for(smolvlm, plan_only=True) as runner:

        def make(thing=LABEL, reach=1500, fooled=False):
            def submit(asked, *_):
                view = original_box(asked.pictures[-1].info)
                runner.views.append(view)
                runner.last = asked
                sees = bool(thing) and holds(view, thing) and view[2] - view[0] <= reach
                record = replace(runner.plan(asked, count=False), usage=Usage(prompt_tokens=1), finish_reason="stop")
                if asked.settings.choices:
                    is_fooled = fooled and asked.revisited and view[2] - view[0] <= reach
                    share = 0.98 if sees else 0.9999 if is_fooled else 0.02
                    record = replace(
                        record, text="yes" if sees else "no", probabilities={"yes": share, "no": 1 - share}
                    )
                future = Future()
                future.set_result(replace(record, text=record.text or ("An error, KX-48." if sees else "Nothing.")))
                return future

            runner.views, runner.submit, runner.check_open = [], submit, lambda: None
            return runner

        yield make


def test_the_answer_comes_from_a_close_view_and_says_where(seeing, pictures):
    runner = seeing()
    record = running.run(runner, request(runner, [pictures / "busy.jpg"], "What is the serial number?"))
    (image,), (place,) = record.images, record.evidence
    assert "KX-48" in record.text
    assert holds(place.box, LABEL)
    assert (image.box, image.width, image.downscaled) == (place.box, 4000, False)
    assert record.usage.prompt_tokens == len(runner.views) > 12
    assert ",".join(map(str, place.box)) in record.notices[0]
    assert not any("downscaled" in notice for notice in record.notices)


def test_a_box_maps_back_through_a_crop(seeing, pictures):
    runner = seeing()
    asked = request(runner, [pictures / "busy.jpg"], "What is the serial number?")
    asked = asked.with_pictures(lambda one: replace(one, info=cropped(one.info, (500, 300, 4000, 3000))))
    assert holds(running.run(runner, asked).evidence[0].box, LABEL)


@pytest.mark.parametrize(
    ("name", "prompt", "options"),
    [
        ("busy", None, {}),
        ("busy", task_prompt("caption"), {}),
        ("busy", task_prompt("alt-text"), {}),
        ("busy", "How many boxes are there?", {}),
        ("busy", "What is the serial number?", {"fit": "shrink"}),
        ("busy", "What is the serial number?", {"detail": "low"}),
        ("busy", "What is the serial number?", {"image_max_tokens": 320}),
        ("enlarged", "What is the serial number?", {}),
        ("small", "What is the serial number?", {}),
    ],
)
def test_one_look_is_all_where_a_closer_one_is_not_wanted_or_cannot_help(seeing, pictures, name, prompt, options):
    runner = seeing()
    record = running.run(runner, request(runner, [pictures / f"{name}.jpg"], prompt, **options))
    assert (len(runner.views), record.evidence, record.images[0].box) == (1, [], None)


@pytest.mark.parametrize(("thing", "reach", "most_looks"), [(LABEL, 4000, 4), (None, 0, 43)])
def test_what_is_large_or_absent_is_answered_from_the_whole_picture(seeing, pictures, thing, reach, most_looks):
    runner = seeing(thing, reach)
    record = running.run(runner, request(runner, [pictures / "busy.jpg"], "What colour is the truck?"))
    assert (record.evidence, record.images[0].box) == ([], None)
    assert len(runner.views) <= most_looks


def test_zoom_always_looks_closer(seeing, pictures):
    runner = seeing((10, 10, 50, 50), 4000)
    record = running.run(runner, request(runner, [pictures / "busy.jpg"], "What colour is the truck?", fit="zoom"))
    assert record.images[0].box[2] < 1500


def test_a_later_turn_zooms_into_the_picture_of_an_earlier_one(seeing, pictures):
    runner = seeing()
    first = request(runner, [pictures / "busy.jpg"], "Describe this.")

    def follow_up(text):
        messages = (*first.messages, Message("assistant", ("Boxes.",)), Message("user", (text,)))
        return running.run(runner, replace(first, messages=messages))

    assert "KX-48" in follow_up("What is the serial number?").text
    assert follow_up("Can you say that in French?").evidence == []


def test_a_plan_says_what_the_search_may_cost(seeing, pictures):
    runner = seeing()
    asked = request(runner, [pictures / "busy.jpg"], "What is the serial number?")
    assert "up to 37 more looks" in choosing.plan(runner, asked).notices[-1]


@pytest.mark.parametrize(
    ("prompt", "options", "expected"),
    [
        ("Is there an error banner?", {"choices": ["yes", "no"]}, Expectations(choice="no")),
        ("Describe this page.", {}, Expectations(not_contains=("error",))),
    ],
)
def test_a_check_does_not_pass_for_what_is_too_small_to_see(seeing, pictures, prompt, options, expected):
    def passes(runner):
        asked = request(runner, [pictures / "busy.jpg"], prompt, **options)
        return not expected.mismatches(running.run(runner, asked, procedure=ThoroughLook(expected)))

    assert not passes(seeing((3000, 1900, 3060, 1930), reach=1050))
    assert not passes(seeing((3000, 1900, 3060, 1930), reach=1050, fooled=True))
    assert passes(seeing(None))


@pytest.mark.parametrize(
    ("prompt", "scope", "subject"),
    [
        ("What is the serial number? Answer with the number only.", Scope.DETAIL, "serial number"),
        ("What’s the price of the blue mug in this photo?", Scope.DETAIL, "blue mug"),
        ("What does the error message say?", Scope.DETAIL, "error message"),
        ("Is there an error in the whole list?", Scope.DETAIL, "error in the whole list"),
        ("Read the coupon code.", Scope.DETAIL, "coupon code"),
        ("Wie lautet die Seriennummer?", Scope.DETAIL, None),
        ("Read all the text in this image.", Scope.ALL_TEXT, None),
        ("Beschreibe das Bild.", Scope.SCENE, None),
        ("What is in this image?", Scope.SCENE, None),
        ("What is the weather like?", Scope.SCENE, None),
        ("Is this a photo of a city?", Scope.SCENE, None),
        ("Is the truck to the left or right of the crane?", Scope.SCENE, None),
    ],
)
def test_what_a_prompt_is_after(prompt, scope, subject):
    intent = intent_of(prompt)
    assert (intent.scope, intent.subject) == (scope, subject)


@given(st.integers(1, 20_000), st.integers(1, 20_000), st.data())
def test_any_point_can_be_reached_at_full_detail(width, height, data):
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    boxes, limit = squares.coarse_squares(Size(width, height), 512), (0, 0, width, height)
    while boxes:
        assert all(holds(limit, box) for box in boxes)
        limit = next(box for box in boxes if holds(box, (x, y, x + 1, y + 1)))
        boxes = squares.quarters(limit, 512)
    assert max(limit[2] - limit[0], limit[3] - limit[1]) < 1024


def test_a_tall_picture_is_searched_in_bands():
    assert {(box[0], box[2]) for box in squares.coarse_squares(Size(1440, 8300), 512)} == {(0, 1440)}


def test_text_is_cut_between_its_lines_and_columns():
    page, lines = Image.new("RGB", (5000, 3000), "white"), []
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    for left in (100, 3600):
        for top in range(60, 2900, 44):
            draw.text((left, top), f"Line {top} of the quarterly report, which goes on", "black", font)
            lines.append(draw.textbbox((left, top), f"Line {top} of the quarterly report, which goes on", font))
    pieces = list(Cutter(DetailMap.of(page.reduce(2), page.size), 2048, 1024).pieces((0, 0, *page.size)))
    owners = [[index for index, piece in enumerate(pieces) if holds(piece, line)] for line in lines]
    assert all(len(one) == 1 for one in owners)
    assert owners == sorted(owners)
    assert all(piece[3] - piece[1] <= 1024 and piece[2] - piece[0] <= 2048 for piece in pieces)


def test_only_what_overlapping_pieces_share_is_dropped():
    boxes = [(0, 0, 9, 10), (0, 8, 9, 20), (0, 20, 9, 30)]
    texts = ["Line 1\nLine 2", "Line 2\nLine 3 is the last", "Line 3 is the last"]
    assert without_doubles(boxes, texts) == ["Line 1\nLine 2", "Line 3 is the last", "Line 3 is the last"]
    assert without_doubles(boxes[:2], ["a b c d e", "c d e f"]) == ["a b c d e", "f"]


@pytest.mark.parametrize(("more", "is_hinted"), [("", True), (" Spell it out in a sentence.", False)])
def test_only_a_bare_question_is_told_to_be_brief(seeing, pictures, more, is_hinted):
    runner, prompt = seeing(), "What is the serial number?" + more
    record = running.run(runner, request(runner, [pictures / "busy.jpg"], prompt))
    assert (record.prompt, BRIEFLY in runner.last.messages[-1].parts) == (prompt, is_hinted)
