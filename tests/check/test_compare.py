"""Regions and comparisons, on screenshots from a real browser."""

import random
from urllib.parse import quote

import pytest
from PIL import Image

import vlmcli as library
from tests.program import vlmcli
from vlmcli.check.changes import changed_regions
from vlmcli.images import as_source, probe

PAGE = """<body style="font: 24px sans-serif; margin: 0"><h1 style="margin: 20px">Garden shop</h1>
<p id=clock style="position: absolute; left: 1050px; top: 10px">{clock}</p>
<p id=stock style="position: absolute; left: 500px; top: 420px">{stock}</p>"""


@pytest.fixture(scope="module")
def shots(browser, tmp_path_factory):
    folder, places = tmp_path_factory.mktemp("shots"), {}
    browser.set_window_size(1280, 800)
    pages = {
        "before": ("12:00", "In stock"),
        "again": ("12:00", "In stock"),
        "sold": ("12:00", "Sold out"),
        "later": ("12:05", "Sold out"),
    }
    for name, (clock, stock) in pages.items():
        browser.get("data:text/html," + quote(PAGE.format(clock=clock, stock=stock)))
        browser.save_screenshot(folder / f"{name}.png")
        places = {key: browser.find_element("id", key).rect for key in ("clock", "stock")}
    return folder, places


def run(shots, case, **settings):
    path = shots[0] / "suite.toml"
    path.write_text(f"[[case]]\n{case}\n")
    (verdict,) = library.run_suite(path, threads=1, offline=True, **settings)
    return verdict


def holds(box, place):
    x, y = place["x"] + place["width"] - 5, place["y"] + place["height"] / 2
    return box[0] < x < box[2] and box[1] < y < box[3]


@pytest.mark.parametrize(
    ("image", "more", "passed"),
    [
        ("again", 'prompt = "Is it broken?"\ncontains = "no"', True),
        ("again", 'must_change = true\nprompt = "What is new?"\ncontains = "sold"', False),
        ("sold", "", False),
        ("sold", "must_change = true", True),
        ("later", 'crop = "0,0,900,300"', True),
    ],
)
def test_the_pixels_decide_without_a_model(shots, image, more, passed):
    verdict = run(shots, f'image = "{image}.png"\ncompare = "before.png"\n{more}', model="absent.gguf")
    assert (verdict.passed, verdict.record.attempts) == (passed, 0), verdict
    assert "No model was asked" in verdict.record.notices[0]


def test_the_command_needs_no_model_for_equal_pictures(shots):
    (shots[0] / "equal.toml").write_text('[[case]]\nimage = "again.png"\ncompare = "before.png"')
    assert vlmcli("check", shots[0] / "equal.toml", "--offline").out.startswith("PASS  case 1\n1 passed")


def test_each_change_is_seen_before_and_after_at_its_own_size(shots, scripted):
    case = 'image = "later.png"\ncompare = "before.png"\nprompt = "What changed?"\nequals = "Sold"'
    verdict = run(shots, case, **scripted("Sold").options)
    images = verdict.record.images
    assert verdict.passed, verdict
    assert [image.source[-9:] for image in images] == ["efore.png", "later.png"] * 2
    for pair, place in zip((images[:2], images[2:]), shots[1].values(), strict=True):
        left, top, right, bottom = box = pair[0].box
        assert pair[1].box == box
        assert holds(box, place)
        assert (right - left) * (bottom - top) < 0.1 * pair[0].width * pair[0].height
        assert not any(image.downscaled for image in pair)


def test_the_real_model_reads_the_change_and_a_region(shots, real_model):
    cases = [
        'compare = "before.png"\nprompt = "What does the text say now, after the change?"\n'
        'contains = "sold out"\nnot_contains = ["in stock", "garden"]',
        'crop = [400, 380, 800, 540]\nprompt = "What does it say?"\ncontains = "sold out"\nnot_contains = "garden"',
    ]
    (shots[0] / "real.toml").write_text(
        "max_tokens = 16\n" + "".join(f'[[case]]\nimage = "sold.png"\n{case}\n' for case in cases)
    )
    verdicts = library.run_suite(shots[0] / "real.toml", **real_model("smolvlm-500m").options)
    assert [verdict.passed for verdict in verdicts] == [True, True], verdicts


@pytest.mark.parametrize("seed", range(20))
def test_every_changed_pixel_lies_in_a_region(seed):
    rng = random.Random(seed)
    before = Image.new("RGB", (900, 700), (9, 9, 9))
    after = before.crop((0, 0, 900, rng.choice([700, 650])))
    spots = [(rng.randrange(900), rng.randrange(650)) for _ in range(rng.randint(1, 9))]
    for spot in spots:
        after.putpixel(spot, (9, 9, 12))
    infos = [probe(as_source(image))[0] for image in (before, after)]
    regions = changed_regions(*infos, tolerance=2, free_bytes=1 << 30)
    assert len(regions) <= 4
    for x, y in spots + [(0, 699), (899, 650)] * (after.height < 700):
        assert any(left <= x < right and top <= y < bottom for left, top, right, bottom in regions)
    assert bool(changed_regions(*infos, tolerance=3, free_bytes=1 << 30)) == (after.height < 700)


def test_a_comparison_keeps_to_the_budget(shots):
    verdict = run(shots, 'image = "sold.png"\ncompare = "before.png"', ram="8M")
    assert (verdict.passed, verdict.record.error.kind) == (False, "memory")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ('image = "a.png"\ncompare = "b.png"\nprompt = "What?"', "asserts nothing"),
        ('image = ["a.png", "c.png"]\ncompare = "b.png"', "one earlier picture"),
        ('image = "a.png"\ncompare = "b.png"\ntolerance = 0.1', "whole number"),
        ('image = "a.png"\nmust_change = true\ncontains = "a"', "needs compare"),
        ('image = "a.png"\nfields = "total:number"\nexpect = { sum = 1 }', "some of the fields: total"),
    ],
)
def test_a_wrong_case_is_named(shots, case, message):
    with pytest.raises(library.InputError, match=message):
        run(shots, case)


def test_the_library_refuses_what_could_change_a_verdict(shots):
    with pytest.raises(library.UsageError, match="temp could change a verdict"):
        run(shots, 'prompt = "Hi"\ncontains = "a"', temp=1)


def test_sizes_that_differ_are_named(tmp_path, picture):
    picture("a.png", (400, 300)), picture("b.png", (400, 301))
    (failure,) = run((tmp_path,), 'image = "b.png"\ncompare = "a.png"').failures
    assert failure.actual == "The pictures differ in size: 400x300 before, 400x301 after."


def test_animations_that_differ_after_their_first_frame_do_not_pass(tmp_path):
    for name, colour in (("a", "blue"), ("same", "blue"), ("b", "green")):
        first, second = (Image.new("RGB", (40, 30), one) for one in ("red", colour))
        first.save(tmp_path / f"{name}.gif", save_all=True, append_images=[second])
    verdict = run((tmp_path,), 'image = "b.gif"\ncompare = "a.gif"')
    assert not verdict.passed
    assert "several frames" in verdict.record.error.message
    assert run((tmp_path,), 'image = "same.gif"\ncompare = "a.gif"').passed
