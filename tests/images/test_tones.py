"""Transparency, bit depths and colour models."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from vlmcli.images import geometry

RANDOM = np.random.default_rng


def png_file(size, depth, colour_type, rows, **chunks):
    """Pillow cannot write most of PNG's kinds. `rows` start with their filter byte."""
    parts = {"IHDR": struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, 0), **chunks}
    parts |= {"IDAT": zlib.compress(b"".join(rows)), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name.encode() + data + struct.pack(">I", zlib.crc32(name.encode() + data))
        for name, data in parts.items()
    )


def lettering(mode, ink):
    """A bar of `ink`, amid noise that is fully transparent."""
    noise = RANDOM(1).integers(1, 256, (40, 60), np.uint8)
    visible = np.zeros((40, 60), bool)
    visible[15:25, 10:50] = True
    if mode == "P":
        image = Image.fromarray(np.where(visible, 0, noise).astype(np.uint8))
        image.putpalette(bytes([ink] * 3) + RANDOM(2).bytes(255 * 3))
        image.info["transparency"] = b"\xff" + bytes(255)
        return image
    tones, alpha = (
        Image.fromarray(np.where(visible, ink, noise).astype(np.uint8)),
        Image.fromarray(visible).convert("L"),
    )
    return Image.merge(mode, [tones] * (len(mode) - 1) + [alpha])


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(20, 255), (160, 255), (250, 0)])
@pytest.mark.parametrize("size", [(60, 40), (25, 13)])
def test_background_contrasts_and_hidden_pixels_stay_hidden(mode, ink, background, size, encode, shown):
    expected = Image.new("RGB", (60, 40), (background,) * 3)
    expected.paste((ink,) * 3, (10, 15, 50, 25))
    image = lettering(mode, ink)
    for value in (image, encode(image, "PNG")):
        assert shown(value, size).tobytes() == expected.resize(size, Image.Resampling.LANCZOS).tobytes()


def test_a_piece_gets_the_background_of_the_whole(encode, shown, monkeypatch):
    monkeypatch.setattr(geometry, "STRIP_PIXELS", 200)
    assert shown(encode(lettering("RGBA", 255), "PNG"), (4, 4), (0, 0, 4, 4)).getcolors() == [(16, (0, 0, 0))]


def test_dark_text_beside_a_white_panel_stays_on_white(shown):
    image = lettering("RGBA", 255)
    image.paste((0, 0, 0, 255), (10, 30, 50, 33))
    assert shown(image).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("format_name", "dtype", "white"),
    [
        ("PNG", "<u2", 65535),
        ("TIFF", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("PPM", "<u2", 65535),
        ("TIFF", "<i4", 65535),
        ("TIFF", "<f4", 1),
        ("TIFF", "<f4", 1e6),
    ],
)
def test_deep_grey_is_scaled_not_clipped(format_name, dtype, white, encode, shown):
    ramp = Image.fromarray((np.arange(256) * white / 255).round(6).astype(dtype)[None])
    assert np.asarray(shown(encode(ramp, format_name)))[0, :, 1].tolist() == list(range(256))


def test_a_dim_deep_picture_stays_dim(encode, shown):
    for format_name in ("PNG", "TIFF", "PPM"):
        assert shown(encode(Image.new("I;16", (2, 2), 250), format_name)).getpixel((0, 0)) == (1, 1, 1)


def test_deep_tiff_where_zero_is_white(encode, shown):
    data = encode(Image.new("I;16", (2, 2), 257 * 55), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert shown(data.replace(black_is_zero, white_is_zero)).getpixel((0, 0)) == (200, 200, 200)


@pytest.mark.parametrize(
    ("mode", "format_name", "options"),
    [
        ("CMYK", "JPEG", {"quality": 95}),
        ("CMYK", "JPEG", {"quality": 95, "icc_profile": b"not a profile"}),
        ("CMYK", "TIFF", {}),
        ("LAB", "TIFF", {}),
        ("P", "PNG", {}),
        ("P", "GIF", {}),
        ("P", "BMP", {}),
    ],
)
def test_colours_survive_other_colour_models(mode, format_name, options, quadrants, encode, shown):
    picture = shown(encode(quadrants.convert(mode), format_name, **options))
    assert np.abs(np.asarray(picture, int) - np.asarray(quadrants)).mean() < 9


def test_one_bit_scans_shrink_to_grey(encode, shown):
    stripes = Image.fromarray(np.indices((64, 64))[1] % 2 == 0)
    for data in (encode(stripes, "TIFF", compression="group4"), encode(stripes, "PNG")):
        assert shown(data, (16, 16)).getpixel((8, 8)) == pytest.approx((128,) * 3, abs=2)


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "second"),
    [
        (2, 0, b"\x60", b"\0\1", 170),
        (4, 0, b"\x12", b"\0\1", 34),
        (8, 0, b"\x01\x02", b"\0\1", 2),
        (16, 0, b"\x10\x10\x10\x11", b"\x10\x10", 16),
        (16, 2, b"\x10\x20" * 3 + b"\x20\x10" * 3, b"\x10\x20" * 3, 32),
    ],
)
def test_png_colour_key_at_every_depth(depth, colour_type, row, key, second, shown):
    picture = shown(png_file((2, 1), depth, colour_type, [b"\0" + row], tRNS=key))
    assert np.asarray(picture)[0].tolist() == [[255] * 3, [second] * 3]


@pytest.mark.parametrize(
    ("depth", "colour_type", "channels"),
    [*((d, t, 1) for d in (1, 2, 4, 8) for t in (0, 3)), (16, 0, 1), (8, 2, 3), (8, 4, 2), (8, 6, 4), (16, 6, 4)],
)
def test_png_in_strips_equals_png_decoded_whole(depth, colour_type, channels, tmp_path, shown, monkeypatch):
    monkeypatch.setattr(geometry, "STRIP_PIXELS", 40)
    random = RANDOM(3)
    rows = [bytes([row % 5]) + random.bytes((13 * channels * depth + 7) // 8) for row in range(31)]
    palette = {"PLTE": random.bytes(3 << depth)} if colour_type == 3 else {}
    path = tmp_path / "filters.png"
    path.write_bytes(png_file((13, 31), depth, colour_type, rows, **palette))
    with Image.open(path) as whole:
        assert shown(path).tobytes() == shown(whole).tobytes()


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_pillow_mode_is_taken(mode, shown):
    assert shown(Image.new(mode, (5, 4)), (3, 3)).size == (3, 3)
