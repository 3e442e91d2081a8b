"""Crops, turns, margins, blank pages and which way is up."""

import random

import pytest
from PIL import Image, ImageChops, ImageDraw

from tests.images.making import page_of_text
from vlmcli import images
from vlmcli.errors import InputError
from vlmcli.session.items import selected_pages
from vlmcli.settings import Settings

PROSE = [
    "The parcel left the depot at seven,",
    "and reached Kirkwall by the last ferry.",
    "Nobody was there to sign for it.",
]
RECEIPT = ["CASH SALE 2745", "BREAD 3.75", "KETTLE 47.25", "TOTAL PAYABLE 51.00", "THANK YOU"]


def info_of(value, **settings):
    (info,) = selected_pages(images.as_source(value, "a.png"), None, Settings(**settings))
    return info


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_any_chain_of_crops_and_turns_matches_pillow_and_maps_back(orientation, encode, shown):
    choose, exif = random.Random(orientation), Image.Exif()
    exif[274] = orientation
    data = encode(Image.frombytes("RGB", (90, 70), choose.randbytes(90 * 70 * 3)), "PNG", exif=exif)
    original = shown(data)
    for _ in range(15):
        info, expected = info_of(data), original
        for _ in range(3):
            box = (
                choose.randrange(9),
                choose.randrange(9),
                info.width - choose.randrange(9),
                info.height - choose.randrange(9),
            )
            degrees = choose.choice([0, 90, 180, 270])
            info, expected = (
                images.rotated(images.cropped(info, box), degrees),
                expected.crop(box).rotate(-degrees, expand=True),
            )
        assert images.render(info, info.size).tobytes() == expected.tobytes()
        assert original.getpixel(images.original_box(info, (3, 5, 4, 6))[:2]) == expected.getpixel((3, 5))
        record = images.image_record(info)
        assert (record.width, record.height) == original.size
        assert original.crop(record.box).rotate(-(record.rotation or 0), expand=True).tobytes() == expected.tobytes()


def test_a_crop_past_the_edge_is_said_and_one_outside_is_refused(quadrants):
    info = info_of(quadrants, crop=(48, 0, 500, 32), rotate=90)
    assert (info.size, "reaches past" in info.notices[0]) == ((32, 48), True)
    with pytest.raises(InputError, match=r"holds nothing of a\.png, which is 96x64"):
        info_of(quadrants, crop=(96, 0, 500, 32))


def scanned(page):
    """On shaded paper, with noise, specks and a dark edge."""
    choose = random.Random(0)
    shade = Image.linear_gradient("L").resize(page.size).point(lambda level: 235 - level // 8)
    noise = Image.frombytes("L", page.size, choose.randbytes(page.width * page.height)).point(lambda level: level // 12)
    scan = ImageChops.subtract(ImageChops.multiply(page, shade), noise)
    for _ in range(12):
        scan.putpixel((choose.randrange(page.width), choose.randrange(page.height)), 0)
    return scan


@pytest.mark.parametrize("finish", [Image.Image.copy, scanned, ImageChops.invert])
def test_trim_keeps_all_the_text_and_little_else(finish):
    page = page_of_text(PROSE)
    left, top, right, bottom = ImageChops.invert(page).getbbox()
    box = images.original_box(info_of(finish(page), trim=True))
    assert all(0 < margin < 20 for margin in (left - box[0], top - box[1], box[2] - right, box[3] - bottom))


@pytest.mark.parametrize(("more", "is_trimmed"), [({}, True), ({"trim": False}, False)])
def test_fields_trim_unless_told_not_to(more, is_trimmed):
    settings = Settings().updated({"fields": "total", **more})
    (info,) = selected_pages(images.as_source(page_of_text(RECEIPT)), None, settings)
    assert (info.adjustment is not None) == is_trimmed


def test_trim_leaves_a_full_or_an_empty_picture_alone(quadrants):
    assert info_of(quadrants, trim=True).adjustment is info_of(page_of_text([]), trim=True).adjustment is None


def test_a_scan_is_blank_until_it_has_a_word_of_small_print():
    empty = scanned(page_of_text([]))
    ImageDraw.Draw(empty).rectangle((0, 0, 5, 800), 0)
    assert images.is_blank(info_of(empty))
    assert not images.is_blank(info_of(scanned(page_of_text(["Void"], points=9))))


@pytest.mark.parametrize("lines", [PROSE, RECEIPT])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_auto_sets_text_upright(lines, degrees):
    info = info_of(scanned(page_of_text(lines, (500, 300))).rotate(degrees, expand=True), rotate="auto")
    assert (images.image_record(info).rotation or 0, len(info.notices)) == (degrees, bool(degrees))


def test_auto_leaves_what_is_not_text_alone(quadrants):
    choose, pebbles = random.Random(0), Image.new("L", (500, 400), 200)
    for _ in range(900):
        x, y = choose.randrange(500), choose.randrange(400)
        ImageDraw.Draw(pebbles).arc((x, y, x + choose.randint(6, 20), y + choose.randint(6, 20)), x, y, 0, 2)
    for picture in (quadrants, pebbles, page_of_text([]), Image.new("L", (1, 1))):
        assert info_of(picture, rotate="auto").adjustment is None
