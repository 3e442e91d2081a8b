"""The estimate against the real peak, each time in a new process."""

import json
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from tests.images.making import dng, video
from vlmcli import images

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peaks from /proc")

MIB = 1 << 20
MEASURE = """
import json, os, sys
import psutil
from vlmcli import images
from vlmcli import images, machine
from vlmcli.images.decoders import helper

info = images.probe(images.as_source(sys.argv[1]), frames=3)[-1]
images.release_memory()
helper.IDLE_SECONDS = 60
before = machine.resident_bytes(os.getpid())
picture = images.render(info, (448, 336))
peak = machine.peak_resident_bytes() - before
for child in psutil.Process().children():
    peak += int(open(f"/proc/{child.pid}/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([peak, images.render_peak_bytes(info, (448, 336)), picture.getextrema()]))
"""


def measure(data, tmp_path):
    path = tmp_path / "picture"
    path.write_bytes(data)
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path]))


@pytest.mark.parametrize(
    ("format_name", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("PNG", "RGBA", {"compress_level": 1}),
        ("TIFF", "RGB", {"compression": "packbits", "strip_size": 1 << 30}),
        ("WEBP", "RGB", {"method": 0}),
        ("AVIF", "RGB", {"speed": 10}),
        ("HEIF", "RGB", {"enc_params": {"preset": "ultrafast"}}),
        ("PDF", "RGB", {}),
        ("PDF", "RGB", {"progressive": True, "subsampling": 0}),
        ("JXL", "RGB", {"effort": 1}),
    ],
)
def test_estimate_covers_the_peak(format_name, mode, options, quadrants, encode, tmp_path):
    if format_name == "JXL":
        pytest.importorskip("pillow_jxl")
    image = quadrants.resize((2000, 1500), Image.Resampling.NEAREST).convert(mode)
    if mode == "RGBA":
        image.putalpha(200)
    peak, estimate, _ = measure(encode(image, format_name, **options), tmp_path)
    assert peak <= estimate <= 1.3 * peak + 12 * MIB


@pytest.mark.parametrize(("kind", "library"), [("video", "av"), ("animation", "PIL"), ("raw", "rawpy")])
def test_estimate_covers_frames_and_sensors(kind, library, quadrants, encode, tmp_path):
    pytest.importorskip(library)
    first, *rest = (quadrants.rotate(degrees).resize((1280, 720)) for degrees in range(0, 48, 4))
    if kind == "video":
        data = video(tmp_path / "a.mp4", [first, *rest], key_frames=250).read_bytes()
    elif kind == "animation":
        data = encode(first, "WEBP", save_all=True, append_images=rest[:2], method=0)
    else:
        data = dng(first, quadrants)
    peak, estimate, _ = measure(data, tmp_path)
    assert peak <= estimate <= 1.3 * peak + 12 * MIB


def test_a_400_megapixel_png_is_read_in_a_few_megabytes(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 1, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff" * 2500) * 20000, 1)
    peak, estimate, extrema = measure(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND"), tmp_path)
    assert peak <= estimate < 12 * MIB
    assert extrema == [[255, 255]] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux frees a strip's pages at once")
@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"exif": b"Exif\0\0" + bytes(40_000)}])
def test_a_jpeg_is_decoded_in_strips_with_the_same_pixels(options, tmp_path):
    Image.effect_mandelbrot((3001, 2003), (-2, -1, 1, 1), 8).convert("RGB").save(tmp_path / "a.jpg", **options)
    (info,) = images.probe(images.as_source(tmp_path / "a.jpg"))
    box = 1200, 1491, 1712, 2003
    assert images.render_peak_bytes(images.cropped(info, box), (512, 512)) < 4 * 3001 * 2003 * 0.7
    with Image.open(tmp_path / "a.jpg") as whole:
        assert images.render(images.cropped(info, box), (512, 512)).tobytes() == whole.crop(box).tobytes()
