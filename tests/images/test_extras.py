"""SVG, JPEG XL and camera RAW."""

import base64
import gzip

import pytest
from PIL import Image

from tests.images.making import dng
from vlmcli import images
from vlmcli.errors import InputError

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def svg():
    pytest.importorskip("resvg_py")
    names = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return lambda body, size='width="40" height="20"': f"<svg {names} {size}>{body}</svg>"


@pytest.mark.parametrize(
    ("size", "expected"),
    [('width="40" height="20"', (40, 20)), ('viewBox="0 0 40 20" width="1in"', (96, 48)), ("", (40, 20))],
)
def test_an_svg_is_drawn_sharp_at_any_size(size, expected, svg, shown):
    data = svg(
        '<rect width="20" height="20" fill="red"/><rect x="20" width="20" height="20" fill="blue"/>', size
    ).encode()
    assert shown(data).size == expected
    large = shown(data, (400, 100))
    assert (large.getpixel((198, 50)), large.getpixel((201, 50))) == (RED, BLUE)
    assert shown(data, (9, 9), (expected[0] // 2, 0, *expected)).getcolors() == [(81, BLUE)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f'<?xml version="1.0" encoding="iso-8859-1"?>\r\n<!-- {"© " * 900}-->\r\n{text}'.encode("latin-1"),
        lambda text: f'<!DOCTYPE svg [<!ENTITY c "red">]>{text.replace("red", "&c;")}'.encode(),
    ],
)
def test_an_svg_as_editors_save_it(save, svg, shown):
    assert shown(save(svg('<rect width="40" height="20" fill="red"/>'))).getcolors() == [(800, RED)]


def test_an_svgs_text_is_drawn_without_its_font_or_named(svg):
    (info,) = images.probe(images.as_source(svg('<text y="15" font-family="No Such Font">Total</text>').encode()))
    assert images.is_blank(info) == bool(info.notices)


def test_an_svg_reads_no_other_file(svg, shown, encode, tmp_path, monkeypatch):
    secret = encode(Image.new("RGB", (40, 20), RED), "PNG")
    for name in ("secret.png", "#secret.png"):
        (tmp_path / name).write_bytes(secret)
    images.release_memory()
    monkeypatch.chdir(tmp_path)

    def showing(target, key="href"):
        return svg(f'<image width="40" height="20" {key}="{target}"/>').encode()

    assert shown(showing(f"data:image/png;base64,{base64.b64encode(secret).decode()}")).getcolors() == [(800, RED)]
    linked = showing(tmp_path / "secret.png")
    in_filter = f'<feImage href="{tmp_path}/secret.png"/>'
    for data in (
        linked,
        showing("secret.png", "xlink:href"),
        showing("#secret.png"),
        showing(f"data:image/svg+xml;base64,{base64.b64encode(linked).decode()}"),
        svg(f'<filter id="f">{in_filter}</filter><rect width="9" height="9" filter="url(#f)"/>').encode(),
    ):
        assert RED not in [colour for _, colour in shown(data).getcolors()]
    assert "other files" in images.probe(images.as_source(linked))[0].notices[0]
    with pytest.raises(InputError, match="SVG is damaged"):
        shown(f'<!DOCTYPE svg [<!ENTITY s SYSTEM "secret.png">]>{svg("<text>&s;</text>")}'.encode())


def test_jpeg_xl(quadrants, encode, shown):
    pytest.importorskip("pillow_jxl")
    data = encode(quadrants, "JXL", lossless=True)
    assert shown(data).tobytes() == quadrants.tobytes()
    with pytest.raises(InputError, match="damaged"):
        shown(data[: len(data) // 2])


@pytest.mark.parametrize("size", [(192, 128), (24, 16)])
def test_a_raw_file_is_developed_and_its_thumbnail_ignored(size, quadrants, shown):
    pytest.importorskip("rawpy")
    data = dng(quadrants.resize((192, 128)), Image.new("RGB", (48, 32), WHITE))
    assert images.probe(images.as_source(data))[0].size == (192, 128)
    assert shown(data, size).getpixel((size[0] * 3 // 4, size[1] // 4)) == pytest.approx(GREEN, abs=40)


def test_a_full_size_preview_is_used_and_turned(quadrants, shown):
    pytest.importorskip("rawpy")
    upright = shown(dng(Image.new("RGB", (192, 128)), quadrants.resize((192, 128)), orientation=6))
    assert upright.size == (128, 192)
    assert upright.getpixel((9, 9)) == pytest.approx(BLUE, abs=9)


def test_a_raw_file_that_cannot_be_unpacked_is_never_its_thumbnail(quadrants):
    pytest.importorskip("rawpy")
    with pytest.raises(InputError, match="camera RAW"):
        images.probe(images.as_source(dng(quadrants, quadrants, compression=8)))
    (info,) = images.probe(images.as_source(dng(quadrants, quadrants.resize((1200, 800)), compression=8)))
    assert "1200x800 preview" in info.notices[0]
