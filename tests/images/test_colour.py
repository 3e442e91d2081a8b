"""Profiles and HDR reach the model as sRGB."""

import struct

import pytest
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from vlmcli import images

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_GREEN = SRGB.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
# Paper white and sRGB's red at that brightness, in BT.2020.
HDR = {16: [(148, 148, 148), (136, 83, 56)], 18: [(191, 191, 191), (181, 68, 33)]}


def png_with(kind, data, colour, encode):
    chunks = PngInfo()
    chunks.add(kind, data)
    return encode(Image.new("RGB", (16, 16), colour), "PNG", pnginfo=chunks)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_an_rgb_profile_is_applied(format_name, encode, shown):
    data = encode(Image.new("RGB", (64, 64), (0, 255, 0)), format_name, icc_profile=RED_IS_GREEN)
    assert shown(data).getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=16)


def test_an_srgb_profile_changes_no_pixel(encode, shown):
    noise = Image.merge("RGB", [Image.effect_noise((32, 32), 90) for _ in range(3)])
    assert shown(encode(noise, "PNG", icc_profile=SRGB)).tobytes() == noise.tobytes()


@pytest.mark.parametrize("transfer", HDR)
def test_hdr_is_tone_mapped(transfer, encode, shown):
    white, red, glare = (
        shown(png_with(b"cICP", bytes((9, transfer, 0, 1)), colour, encode)).getpixel((0, 0))
        for colour in (*HDR[transfer], (255, 255, 255))
    )
    assert 238 <= min(white) <= max(white) < min(glare)
    assert red == pytest.approx((250, 0, 0), abs=20)


@pytest.mark.parametrize("format_name", ["HEIF", "AVIF"])
def test_hdr_in_heif_and_avif(format_name, encode, shown):
    data = bytearray(
        encode(Image.new("RGB", (64, 64), HDR[16][1]), format_name, save_nclx_profile=True, matrix_coefficients=6)
    )
    start = data.index(b"colrnclx") + 8
    data[start : start + 4] = struct.pack(">HH", 9, 16)
    assert shown(data).getpixel((9, 9)) == pytest.approx((250, 0, 0), abs=30)


def test_what_is_not_applied_is_said(quadrants, encode):
    broken = encode(quadrants, "PNG", icc_profile=SRGB[:99])
    linear, usual = (png_with(b"gAMA", struct.pack(">I", gamma), "grey", encode) for gamma in (100000, 45455))
    notices = [" ".join(images.probe(images.as_source(data))[0].notices) for data in (broken, linear, usual)]
    assert ["profile" in notices[0], "gamma of 1" in notices[1], notices[2]] == [True, True, ""]
