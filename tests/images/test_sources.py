"""Formats, containers, pages and files that cannot be read."""

import hashlib
import os
import pickle
import random
import re
import struct
import subprocess
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image, features
from PIL.TiffImagePlugin import IFDRational

from tests.systems import WINDOWS
from vlmcli import images
from vlmcli.errors import InputError, UsageError

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PDF", "JPEG2000"]
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def pages():
    first, *rest = (Image.new("RGB", (40 + 10 * index, 30), colour) for index, colour in enumerate(COLOURS))
    return first, {"save_all": True, "append_images": rest}


def failure(value):
    with pytest.raises(InputError) as caught:
        for info in images.probe(images.as_source(value, "given.png")):
            images.render(info, (8, 8))
    message = str(caught.value)
    assert "given.png" in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize("format_name", FORMATS)
def test_format_comes_from_content_and_container_does_not_matter(format_name, quadrants, encode, shown, tmp_path):
    data = encode(quadrants, format_name)
    path = tmp_path / "größe 图.jpg"
    path.write_bytes(data)
    source = images.as_source(path)
    (info,) = images.probe(source)
    assert (info.format, info.source.name, source.sha256()) == (
        format_name,
        str(path),
        hashlib.sha256(data).hexdigest(),
    )
    assert pickle.loads(pickle.dumps(info)) == info
    picture = images.render(info, (20, 30))
    assert picture.getpixel((15, 22)) == pytest.approx((255, 255, 0), abs=12)
    assert picture.tobytes() == shown(data, (20, 30)).tobytes()
    corner = (info.width // 2, 0, info.width, info.height // 2)
    assert images.render(info, (9, 9), corner).getpixel((4, 4)) == pytest.approx((0, 255, 0), abs=12)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(quadrants, encode, shown, tmp_path):
    data, pipe = encode(quadrants, "TIFF"), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    source = images.as_source(pipe)
    assert source.sha256() == hashlib.sha256(data).hexdigest()
    assert shown(source).tobytes() == quadrants.tobytes()


def test_a_pillow_image_is_hashed_by_its_looks_and_left_alone(quadrants, shown):
    paletted = quadrants.convert("P")
    recoloured = paletted.copy()
    recoloured.putpalette(bytes(768))
    hashes = [images.as_source(image).sha256() for image in (paletted, paletted.copy(), recoloured, quadrants)]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3
    before = quadrants.tobytes()
    shown(quadrants).paste(0, (0, 0, 9, 9))
    assert quadrants.tobytes() == before


@pytest.mark.parametrize("format_name", ["TIFF", "PDF"])
def test_each_page_is_an_item(format_name, encode):
    first, options = pages()
    infos = images.probe(images.as_source(encode(first, format_name, resolution=200, **options)))
    assert [(info.page, info.width, info.height) for info in infos] == [(1, 40, 30), (2, 50, 30), (3, 60, 30)]
    for info, colour in zip(infos, COLOURS, strict=True):
        assert images.render(info, (9, 9)).getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_a_tiff_thumbnail_is_not_a_page(encode):
    first, options = pages()
    options["append_images"][0].encoderinfo = {"tiffinfo": {254: 1}}
    infos = images.probe(images.as_source(encode(first, "TIFF", **options)))
    assert [(info.page, images.render(info, (1, 1)).getpixel((0, 0))) for info in infos] == [
        (1, COLOURS[0]),
        (2, COLOURS[2]),
    ]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_cut_tiff_never_loses_pages_silently(compression, encode):
    first, options = pages()
    data = encode(first, "TIFF", compression=compression, **options)
    counts = set()
    for length in range(0, len(data), len(data) // 150):
        try:
            infos = images.probe(images.as_source(data[:length]))
        except InputError:
            continue
        counts.add(len(infos))
        assert len(infos) == 3 or "later pages are lost" in images.notices_of(infos)[-1], length
    assert min(counts, default=3) < 3  # The pages before the cut are still read.


@pytest.mark.parametrize("bad", [0, 1, 2])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_bad_tiff_page_costs_only_itself(bad, compression, encode):
    first, options = pages()
    data = bytearray(encode(first, "TIFF", compression=compression, **options))
    photometric = [found.end() for found in re.finditer(re.escape(struct.pack("<HHI", 262, 3, 1)), data)]
    data[photometric[bad]] = 99
    for index, info in enumerate(images.probe(images.as_source(data, "fax.tif"))):
        if index == bad:
            with pytest.raises(InputError, match=f"fax.tif page {bad + 1}"):
                images.render(info, (1, 1))
        else:
            assert images.render(info, (1, 1)).getpixel((0, 0)) == COLOURS[index]
    assert index == 2


@pytest.mark.parametrize(("orientation", "size"), [(1, (96, 128)), (6, (128, 96))])
def test_a_fax_gets_square_pixels(orientation, size, quadrants, encode, shown):
    data = encode(quadrants, "TIFF", dpi=(200, 100), tiffinfo={274: orientation})
    upright = quadrants.resize((96, 128)).rotate(-90 * (orientation == 6), expand=True)
    assert shown(data).size == size
    assert shown(data, (1, 1), (70, 70, 90, 90)).getpixel((0, 0)) == upright.getpixel((80, 80))


@pytest.mark.parametrize("resolution", [IFDRational(300), IFDRational(0), IFDRational(1, 0)])
def test_a_cameras_resolution_changes_nothing(resolution, quadrants, encode, shown):
    exif = Image.Exif()
    exif.update({282: resolution, 283: resolution, 296: 2})
    assert shown(encode(quadrants, "JPEG", exif=exif)).size == quadrants.size


def test_a_stretched_png_gets_a_notice(quadrants, encode):
    (info,) = images.probe(images.as_source(encode(quadrants, "PNG", dpi=(100, 200))))
    assert info.size == (192, 64)
    assert "not square" in info.notices[0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_too_little_address_space_is_not_blamed_on_the_file(encode, tmp_path):
    (tmp_path / "good.jpg").write_bytes(encode(Image.new("RGB", (3000, 2000)), "JPEG", progressive=True))
    code = """
import resource, psutil
from vlmcli import errors, images
(info,) = images.probe(images.as_source("good.jpg"))
for room in (2, 8, 14):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (room << 20), -1))
    try:
        images.render(info, (300, 200))
    except errors.DoesNotFitError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said.count("good.jpg. `ulimit -v`") == 3


@pytest.mark.parametrize("format_name", ["GIF", "WEBP", "PNG", "MPO"])
def test_an_animation_is_its_first_frame(format_name, encode, shown):
    first, *rest = (Image.new("RGB", (32, 32), colour) for colour in COLOURS)
    picture = shown(encode(first, format_name, save_all=True, append_images=rest))
    assert picture.getpixel((9, 9)) == pytest.approx(COLOURS[0], abs=4)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"hello\n", "text"),
        (b"PK\x03\x04\0\0", "ZIP"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "PostScript"),
        (b"\x89PNG\r\n\x1a\n", "PNG header"),
        (b"\x01\x02\x03" * 9, "known format"),
    ],
)
def test_what_is_not_an_image_is_named(data, reason):
    assert reason in failure(data)


def test_bad_paths(tmp_path):
    assert "no such file" in failure(tmp_path / "missing.png")
    assert "folder" in failure(tmp_path)
    assert "name" in failure("nul\0.png")
    with pytest.raises(UsageError, match="int"):
        images.as_source(7)


@pytest.mark.parametrize("format_name", FORMATS)
def test_half_a_file_is_refused_in_one_line(format_name, encode, capfd):
    data = encode(Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(64 * 64 * 3)), format_name)
    capfd.readouterr()
    failure(data[: len(data) // 2])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("format_name", "options"),
    [("PNG", {}), ("JPEG", {}), ("GIF", {}), ("WEBP", {}), ("AVIF", {}), ("TIFF", {"compression": "tiff_lzw"})],
)
@pytest.mark.filterwarnings("error")
def test_damage_gives_a_picture_or_an_input_error(format_name, options, quadrants, encode, capfd):
    data, choose, refused = encode(quadrants, format_name, **options), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(data)
        damaged[choose.randrange(len(data))] = choose.randrange(256)
        try:
            for info in images.probe(images.as_source(damaged)):
                if images.render_peak_bytes(info, (8, 8)) < 20 << 20 and info.width * info.height < 1e6:
                    assert images.render(info, (8, 8)).size == (8, 8)
        except InputError:
            refused += 1
    assert refused
    if not (WINDOWS and format_name == "TIFF"):  # There Pillow hides libtiff's error handler, which prints.
        assert capfd.readouterr() == ("", "")


def test_a_file_that_is_replaced_after_planning(quadrants, tmp_path):
    path = tmp_path / "a.png"
    quadrants.save(path)
    (info,) = images.probe(images.as_source(path))
    quadrants.resize((5, 5)).save(path)
    with pytest.raises(InputError, match="changed"):
        images.render(info, (8, 8))


def test_a_missing_pillow_decoder_is_named(quadrants, encode, monkeypatch):
    data = encode(quadrants, "AVIF")
    monkeypatch.setattr(features, "check", lambda feature: False)
    assert "no AVIF decoder" in failure(data)


def claiming(side, encode):
    data = bytearray(encode(Image.new("1", (8, 8)), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


def test_the_size_limit_is_applied_to_the_header(encode):
    assert images.probe(images.as_source(claiming(22000, encode)))[0].width == 22000
    assert "30000×30000 is over the limit of 500 megapixels" in failure(claiming(30000, encode))
    assert "500 megapixels" in failure(claiming(900000, encode))


def test_threads_leave_the_hosts_pillow_settings_alone(quadrants, encode, shown, monkeypatch):
    files = [encode(quadrants, name) for name in ("PNG", "TIFF", "BMP")] * 20
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(6) as pool:
        assert {picture.tobytes() for picture in pool.map(shown, files)} == {quadrants.tobytes()}
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (10, filters)


def test_importing_loads_no_decoder():
    code = "import sys, vlmcli.images; print({'PIL', 'numpy', 'pillow_heif', 'pypdfium2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_cost_of_decoding_needs_no_process():
    code = "import sys, vlmcli.images.cost; print('subprocess' in sys.modules)"
    assert (
        subprocess.check_output(
            [sys.executable, "-S", "-c", code], text=True, cwd=Path(images.__file__).parents[2]
        ).strip()
        == "False"
    )


def test_page_selection():
    selection = images.parse_pages("1-3, 7,10-")
    assert [page for page in range(1, 13) if page in selection] == [1, 2, 3, 7, 10, 11, 12]
    assert [page for page in range(1, 5) if page in images.parse_pages("-2")] == [1, 2]


@pytest.mark.parametrize("text", ["", "-", "0", "0-2", "3-1", "1,,2", "a", "1-2-3", "1 2", "²"])
def test_malformed_page_selection(text):
    with pytest.raises(UsageError):
        images.parse_pages(text)
