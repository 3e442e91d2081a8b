"""Orientation, boxes and resizing, against Pillow working on the whole picture."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from vlmcli import images
from vlmcli.errors import UsageError
from vlmcli.images import geometry

LANCZOS = Image.Resampling.LANCZOS


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def upright(image, orientation):
    image = image.copy()
    image.info["exif"] = exif(orientation)
    return ImageOps.exif_transpose(image)


def difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first, int) - np.asarray(second, int))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_every_orientation_comes_out_upright(format_name, orientation, quadrants, encode, shown):
    picture = shown(encode(quadrants, format_name, exif=exif(orientation)))
    assert difference(picture, upright(quadrants, orientation)).mean() < 8


def test_png_orientation_after_the_pixels_counts(quadrants, encode, shown):
    data = encode(quadrants, "PNG", exif=exif(6))
    start, pixels = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    moved = data[:start] + data[pixels:-12] + data[start:pixels] + data[-12:]
    assert difference(shown(moved), upright(quadrants, 6)).max() == 0


@pytest.mark.parametrize("tags", [b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0nonsense", exif(9)])
@pytest.mark.filterwarnings("error")
def test_broken_exif_is_ignored_quietly(tags, quadrants, encode, shown):
    assert shown(encode(quadrants, "JPEG", exif=tags)).size == quadrants.size


def span(limit):
    return st.lists(st.integers(0, limit), min_size=2, max_size=2, unique=True).map(sorted)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.data(), st.integers(1, 8), st.tuples(st.integers(1, 150), st.integers(1, 150)))
def test_strips_give_what_one_resize_would(data, orientation, size):
    noise = np.random.default_rng(0).integers(70, 186, (53, 71, 3), np.uint8)  # Mid tones: no pass clips.
    stored = Image.fromarray(noise)
    expected = upright(stored, orientation)
    (left, right), (top, bottom) = data.draw(span(expected.width)), data.draw(span(expected.height))
    stored.info["exif"] = exif(orientation)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "STRIP_PIXELS", 400)
        picture = images.render(images.probe(images.as_source(stored))[0], size, (left, top, right, bottom))
    assert difference(picture, expected.resize(size, LANCZOS, (left, top, right, bottom))).max() <= 2


@pytest.mark.parametrize("box", [None, (101, 203, 700, 1001)])
def test_reduced_jpeg_decoding_keeps_the_geometry(box, quadrants, encode, shown):
    large = quadrants.resize((1203, 805))
    picture = shown(encode(large, "JPEG", exif=exif(6), quality=95), (50, 70), box)
    assert difference(picture, upright(large, 6).resize((50, 70), LANCZOS, box)).mean() < 2


@pytest.mark.parametrize("size", [(1, 1), (257, 27), (400, 800), (10000, 1), (1, 10000)])
@pytest.mark.parametrize("format_name", ["PNG", "JPEG"])
def test_any_shape_scales_to_any_other(format_name, size, encode, shown):
    data = encode(Image.new("RGB", size, (128, 128, 128)), format_name)
    for target in [(1, 1), (112, 112), (28, 900)]:
        assert shown(data, target).getcolors() == [(target[0] * target[1], (128, 128, 128))]


@pytest.mark.parametrize(("size", "box"), [((0, 5), None), ((5, 5), (0, 0, 97, 10)), ((5, 5), (4, 4, 4, 9))])
def test_impossible_requests_are_usage_errors(size, box, quadrants, shown):
    with pytest.raises(UsageError):
        shown(quadrants, size, box)
