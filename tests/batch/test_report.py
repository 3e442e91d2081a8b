"""The gallery, as a real browser shows it."""

import base64
import io
import json
import os
import shutil
from dataclasses import replace

import pytest
from PIL import Image, ImageChops

from tests.program import vlmcli
from vlmcli.cli.commands.report import report
from vlmcli.errors import InputError, UsageError
from vlmcli.images import as_source, probe
from vlmcli.record import Evidence, Failure, ImageRecord, Record, Tile
from vlmcli.report.cards import read_cards

MARKUP = "</p></script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> {{ 7*7 }} &lt;"


@pytest.fixture
def results(tmp_path):
    def write(*lines, end="\n", encoding="utf-8"):
        text = "\n".join(line.to_json() if isinstance(line, Record) else line for line in lines) + end
        (tmp_path / "out.jsonl").write_bytes(text.encode(encoding))
        return str(tmp_path / "out.jsonl")

    return write


@pytest.fixture
def show(browser, tmp_path):
    def make_and_open(results, **options):
        report(results, **options)
        browser.get((tmp_path / "out.html").as_uri())

    return make_and_open


def answer(source, text="An answer", **image):
    return Record(prompt="What?", text=text, images=[ImageRecord(source=str(source), **image)])


def texts(browser, selector):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return browser.execute_script(f"return {found}.filter(e => e.checkVisibility()).map(e => e.textContent)")


def thumbnails(browser):
    """The size of each, and which of red, green and blue it is."""
    urls = [element.get_attribute("src") for element in browser.find_elements("tag name", "img")]
    images = [Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/jpeg;base64,")))) for url in urls]
    return [(image.size, "rgb"[max(range(3), key=image.getpixel((0, 0)).__getitem__)]) for image in images]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_real_batch_makes_a_page_that_stands_alone(browser, scripted, picture, tmp_path, name):
    picture("in/a.png", (640, 320), "red")
    (tmp_path / "in" / "broken.png").write_bytes(b"not a picture")
    pages = [Image.new("RGB", (40, 40), colour) for colour in ("green", "blue")]
    pages[0].save(tmp_path / "in" / "two.pdf", save_all=True, append_images=pages[1:])
    flags = [*scripted("<b>Hi").flags, "--image-max-tokens", 32, "-t", 1, "--parallel", 1]
    vlmcli("batch", "in", "-p", "What?", "-o", name, *flags, cwd=tmp_path, expect=1)

    assert vlmcli("report", tmp_path / name).out == f"{tmp_path / 'out.html'}\n"
    shutil.rmtree(tmp_path / "in")
    browser.get((tmp_path / "out.html").as_uri())
    headings = [os.path.basename(heading) for heading in texts(browser, "h2")]
    assert sorted(headings) == ["a.png", "broken.png", "two.pdf · page 1", "two.pdf · page 2"]
    assert texts(browser, ".answer") == ["<b>Hi"] * 3
    assert "640×320, downscaled to 224×112 (user limit), 32 tokens" in texts(browser, ".size")
    assert texts(browser, ".failed .frame") == ["Image not readable"]
    shown = [heading for heading in headings if heading != "broken.png"]  # In the order in which they finished.
    assert [colour for _, (_, colour) in sorted(zip(shown, thumbnails(browser), strict=True))] == ["r", "g", "b"]
    first = f"document.images[{shown.index('a.png')}]"
    assert browser.execute_script(f"return {first}.decode().then(() => {first}.naturalWidth)") == 320
    assert browser.get_log("browser") == []


def test_filters_and_search(browser, show, results):
    failed = replace(answer("c.png", None), error=Failure(kind="input", message="It is cut off."))
    show(results(answer("a.png", "A Cat"), answer("b.png", "A dog", downscaled=True), failed))
    assert [label.strip() for label in texts(browser, "nav label")] == ["All 3", "Failed 1", "Downscaled 1"]
    assert texts(browser, ".error") == ["Failed: It is cut off."]
    for kind, names in (("failed", ["c.png"]), ("downscaled", ["b.png"]), ("item", ["a.png", "b.png", "c.png"])):
        browser.find_element("css selector", f"[value={kind}]").click()
        assert texts(browser, ".name") == names
    browser.find_element("id", "search").send_keys("cAT")
    assert texts(browser, ".name, #count, #nothing") == ["1 shown", "a.png"]
    browser.find_element("css selector", "[value=failed]").click()
    assert texts(browser, ".name, #count, #nothing") == ["0 shown", "No item matches."]


def test_every_field_stays_text(browser, show, results):
    record = answer(MARKUP, MARKUP, page=MARKUP, width=MARKUP, used_width=MARKUP, limited_by=MARKUP)
    extras = {"prompt": MARKUP, "notices": [MARKUP], "probabilities": {MARKUP: 1.0}}
    tiled = replace(record, tiles=[Tile(box=(0, 0, 9, MARKUP), text=MARKUP)], **extras)
    failed = replace(answer("a\udcff\u202e\0.png"), error=Failure(kind="input", message=MARKUP))
    show(results(tiled, failed))
    for summary in browser.find_elements("tag name", "summary"):
        summary.click()
    first = ("name", "prompt", "answer", "notices p", "tiles dd", "soft td:first-child")
    assert [texts(browser, f"article .{name}")[0] for name in first] == [MARKUP] * len(first)
    assert texts(browser, ".failed .name, .error") == ["a\\udcff\\u202e\\x00.png", f"Failed: {MARKUP}"]
    assert browser.title == "out.jsonl · vlmcli report"
    assert browser.execute_script("return [document.scripts.length, document.images.length]") == [1, 0]


def test_images_that_moved_changed_or_are_gone(browser, show, results, picture, capsys):
    picture("beside.png", (2000, 2), "blue")
    changed, last = picture("changed.png", (30, 20), "green"), picture("last.png")
    records = [answer("beside.png"), answer("gone.png"), answer(changed, sha256="other"), answer(last)]
    show(results(*records, Record(prompt="No image", text="")), max_thumbnails=2)
    assert thumbnails(browser) == [((320, 1), "b"), ((30, 20), "g")]
    assert texts(browser, ".frame") == ["", "Image not found", "", "No thumbnail"]
    assert texts(browser, "figcaption .warn") == ["The file has changed since this answer"]
    assert texts(browser, "article > .soft") == ["The answer is empty"]
    assert "not found, and have no thumbnail: 1." in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_torn_line_is_skipped_with_a_notice(results, encoding, capsys):
    path = results(answer("a.png"), "", answer("b.png").to_json()[:40], end="", encoding=encoding)
    cards, skipped = read_cards(path)
    assert ([card.text for card in cards], skipped) == (["An answer"], [3])
    report(path)
    assert "Line 3 of" in capsys.readouterr().err


def test_an_item_that_was_done_again_shows_once(results):
    lines = [answer("a.png", text).to_dict() | {"batch": {"version": 1, "path": "/a.png"}} for text in ("old", "new")]
    assert [card.text for card in read_cards(results(*map(json.dumps, lines)))[0]] == ["new"]


def test_wrong_files_are_refused_and_nothing_is_overwritten(results, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        report(str(tmp_path / "absent.jsonl"))
    with pytest.raises(InputError, match="holds no records"):
        report(results('{"name": "x"}', "[1]", "text", '{"version": 1, "images": [{"source": 5}]}'))
    with pytest.raises(InputError, match="Upgrade vlmcli"):
        report(results(replace(answer("a.png"), version=2)))
    path = results(answer("a.png"))
    with pytest.raises(UsageError, match=r"ends in \.html"):
        report(path, page=path)
    with pytest.raises(InputError, match="Cannot write"):
        report(path, page=os.path.join(path, "page.html"))
    assert os.listdir(tmp_path) == ["out.jsonl"]


def with_fields(source, **values):
    data, confidence = ({name: pair[index] for name, pair in values.items()} for index in (0, 1))
    return replace(answer(source), data=data, confidence=confidence)


def test_fields_sort_by_confidence_beside_a_readable_picture(browser, show, results, picture):
    for name, colour in (("a.png", "red"), ("b.png", "green"), ("c.png", "blue")):
        picture(name, (1500, 2000), colour)
    browser.set_window_size(1400, 900)
    show(
        results(
            with_fields("a.png", shop=(MARKUP, 0.9), total=(12.5, 0.7)),
            with_fields("b.png", shop=("Baker", 0.2), total=(None, 0.95)),
            with_fields("c.png", shop=("Corner", 0.6), total=(3, 0.4)),
            replace(answer("d.png", None), error=Failure(kind="input", message="It is cut off.")),
        )
    )

    def viewed():
        picture = browser.find_element("css selector", "#viewer img")
        browser.execute_script("return arguments[0].decode()", picture)
        assert picture.rect["width"] >= 500
        assert picture.rect["x"] >= browser.find_element("tag name", "table").rect["width"]
        return thumbnails(browser)[-1]

    assert texts(browser, ".name") == ["b.png", "c.png", "a.png", "d.png"]
    assert texts(browser, ".answer") == ["Baker", "—", "Corner", "3", MARKUP, "12.5"]
    assert [text.strip() for text in texts(browser, ".confidence")[:3]] == ["20%", "95%", "20%"]
    total = browser.find_elements("tag name", "th")[2]
    total.click()
    assert texts(browser, ".name") == ["c.png", "a.png", "b.png", "d.png"]
    assert viewed() == ((1200, 1600), "b")
    total.click()
    assert texts(browser, ".name") == ["d.png", "b.png", "a.png", "c.png"]
    browser.find_elements("css selector", ".item")[3].click()
    assert viewed()[1] == "b"
    browser.switch_to.active_element.send_keys("\ue013")  # The up arrow.
    assert viewed()[1] == "r"
    browser.find_element("id", "search").send_keys("corner")
    assert (texts(browser, ".name"), viewed()[1]) == (["c.png"], "b")
    assert (browser.title, browser.get_log("browser")) == ("out.jsonl · vlmcli report", [])


def test_the_picture_is_the_part_that_was_seen(browser, show, results, picture):
    show(results(answer(picture("a.png", (300, 200)), box=(0, 0, 100, 40), rotation=90)))
    assert thumbnails(browser) == [((40, 100), "r")]


def test_a_page_that_is_not_this_report_is_replaced_only_with_overwrite(cli, results, tmp_path):
    path, page = results(answer("a.png")), tmp_path / "out.html"
    page.write_text("My site")
    assert "vlmcli did not write it" in cli("report", path, expect=2).err
    assert page.read_text() == "My site"
    cli("report", path, "--overwrite")
    cli("report", results(answer("b.png")))
    page.write_bytes(edited := page.read_bytes().replace(b"An answer", b"My answer"))
    assert "was changed since" in cli("report", path, expect=2).err
    (tmp_path / ".out.html.vlmcli").unlink()  # As an earlier release left it.
    cli("report", path)
    assert ((tmp_path / "out.old.html").read_bytes(), b"An answer" in page.read_bytes()) == (edited, True)


@pytest.mark.parametrize(
    ("name", "rotation", "has_fields"), [("a.tiff", None, False), ("a.tiff", 90, True), ("a.pdf", 270, False)]
)
def test_evidence_is_marked_where_it_is_on_the_whole_page(browser, show, results, tmp_path, has_fields, name, rotation):
    first, second = (Image.new("RGB", (900, 600), "white") for _ in range(2))
    second.paste("lime", (540, 120, 720, 240))
    first.save(tmp_path / name, save_all=True, append_images=[second])
    width = probe(as_source(str(tmp_path / name)))[1].width
    box = tuple(round(edge * width / 900) for edge in (540, 120, 720, 240))
    record = with_fields(name, total=(3, 0.9)) if has_fields else answer(name)
    views = [ImageRecord(source=name, page=2, box=part, rotation=rotation) for part in (box, (0, 0, 90, 90))]
    evidence = [Evidence(page=2, box=box, quote=MARKUP, field="total")]
    browser.set_window_size(1440, 600)
    show(results(replace(record, images=[ImageRecord(source=name, page=1), *views], evidence=evidence)))

    within = "#viewer" if has_fields else "article"
    if has_fields:  # The mark is below the window until its value is clicked.
        browser.find_element("css selector", ".answer").click()
    pictures = browser.find_elements("css selector", f"{within} img")
    (mark,) = browser.find_elements("css selector", f"{within} mark")
    browser.execute_script("return arguments[0].decode()", pictures[0])
    assert (len(pictures), mark.get_attribute("title")) == (2, MARKUP)
    assert max(pictures[0].rect["width"], pictures[0].rect["height"]) == pytest.approx(
        1.5 * min(pictures[0].rect["width"], pictures[0].rect["height"]), abs=2
    )
    red, green, _ = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB").split()
    is_green = ImageChops.subtract(green, red).point(lambda more: 255 * (more > 230))
    x, y, wide, high = (mark.rect[side] for side in ("x", "y", "width", "height"))
    assert is_green.getbbox() == pytest.approx((x, y, x + wide, y + high), abs=3)


def test_five_fields_can_be_read_on_a_laptop(browser, show, results):
    values = {"company": "Corner Bakery and Sons Ltd", "address": "12 Long Street, 81100 Johor Bahru, Johor"}
    values |= {"date": "2024-03-05", "total": 1234.5, "number": "INV-2024-00017"}
    record = with_fields("receipts/X51005230605.pdf", **{name: (value, 0.5) for name, value in values.items()})
    record = replace(record, images=[replace(record.images[0], page=1)]).to_dict()
    browser.set_window_size(1440, 900)
    show(results(json.dumps(record | {"batch": {"version": 1, "path": "/a", "settings": {"together": True}}})))
    heights = [part.rect["height"] for part in browser.find_elements("css selector", ".name, .answer")]
    assert [round(height / min(heights)) for height in heights[3:]] == [1, 1, 1]
    assert heights[0] < 2.5 * min(heights)
    assert texts(browser, ".name") == ["receipts/X51005230605.pdf"]
    assert browser.find_element("tag name", "table").rect["width"] <= browser.find_element("id", "values").rect["width"]
