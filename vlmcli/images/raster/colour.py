"""From a file's own colour space to sRGB. It is done after resizing, on the few pixels that are left."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import product
from typing import Any

from PIL import Image, ImageChops, ImageFilter

Convert = Callable[[Image.Image], Image.Image]

# Code points of ITU-T H.273, as HEIF, AVIF, PNG and video carry them.
_LINEAR, _PQ, _HLG = 8, 16, 18
_NEAR_SRGB = (0, 1, 2, 4, 5, 6, 7, 22)  # Unspecified, or television's.
_P3 = ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982))
_BT_2020 = ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188))
_TO_SRGB = {9: _BT_2020, 11: _P3, 12: _P3}
_WHITE_NITS = 203  # Paper white in HDR, by ITU-R BT.2408.
_KNEE = 0.8  # Of paper white. Brighter tones are compressed, and darker ones are kept.
_TABLE_SIDE = 25
_SRGB_GAMMA = 1 / 2.2


def to_srgb(image: Image.Image, tags: Mapping[Any, Any]) -> Image.Image:
    """`tags` are Pillow's `info` of the original, with `cicp` for its primaries and transfer curve."""
    convert = _conversion(tags)
    return convert(image) if convert else image


def needs_conversion(tags: Mapping[Any, Any]) -> bool:
    return _table_codes(tags) is not None or _from_profile(_profile(tags))[0] is not None


def colour_notices(name: str, tags: Mapping[Any, Any]) -> list[str]:
    problem = None
    if _table_codes(tags):
        return []
    if profile := _profile(tags):
        problem = None if _from_profile(profile)[1] else "a colour profile that cannot be used"
    elif tags.get("cicp", (1,))[0] not in _NEAR_SRGB:
        problem = "a colour space that vlmcli does not know"
    elif "srgb" not in tags and abs((tags.get("gamma") or _SRGB_GAMMA) / _SRGB_GAMMA - 1) > 0.25:
        problem = f"a gamma of {tags['gamma']:g}, on which viewers disagree"
    return [f"{name} has {problem}, so its values are read as sRGB."] if problem else []


def _conversion(tags: Mapping[Any, Any]) -> Convert | None:
    if codes := _table_codes(tags):
        return partial(_from_codes, *codes)
    return _from_profile(_profile(tags))[0]


def _profile(tags: Mapping[Any, Any]) -> bytes:
    profile = tags.get("icc_profile")
    return profile if isinstance(profile, bytes) else b""


def _table_codes(tags: Mapping[Any, Any]) -> tuple[int, int] | None:
    """A profile says more than the code points do, except about HDR."""
    primaries, transfer = tags.get("cicp", (1, 1))
    is_plain = primaries not in _TO_SRGB and transfer != _LINEAR
    return (primaries, transfer) if transfer in (_PQ, _HLG) or not (is_plain or _profile(tags)) else None


@lru_cache(maxsize=4)
def _from_profile(profile: bytes) -> tuple[Convert | None, bool]:
    """The conversion, unless it changes nothing, and whether the profile is sound. Ink is converted before resizing."""
    if not profile or profile[16:20] in (b"CMYK", b"Lab "):
        return None, True
    from PIL import ImageCms

    mode = "L" if profile[16:20] == b"GRAY" else "RGB"
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, ImportError):
        return None, False

    def convert(image: Image.Image) -> Image.Image:
        return transform.apply(image.convert("L")) if mode == "L" else transform.apply_in_place(image)

    levels = range(0, 256, 51)
    sample = Image.frombytes("RGB", (len(levels) ** 3, 1), bytes(v for rgb in product(levels, repeat=3) for v in rgb))
    sample = sample.convert(mode).convert("RGB")
    # Profiles of sRGB itself differ by a few levels where a colour is saturated.
    changes = max(ImageChops.difference(convert(sample.copy()), sample).tobytes()) > 8
    return convert if changes else None, True


def _from_codes(primaries: int, transfer: int, image: Image.Image) -> Image.Image:
    if light := {_PQ: _pq_light, _HLG: _hlg_light, _LINEAR: float}.get(transfer):
        shown = [light(level / 255) for level in range(256)]
        shown = shown if transfer == _LINEAR else [_tone_mapped(value) for value in shown]
        image = image.point([round(255 * _srgb_signal(value)) for value in shown] * 3)
    return image.filter(_gamut_table(primaries)) if primaries in _TO_SRGB else image


@lru_cache(maxsize=1)
def _gamut_table(primaries: int) -> ImageFilter.Color3DLUT:
    steps = [_srgb_light(step / (_TABLE_SIDE - 1)) for step in range(_TABLE_SIDE)]
    signals = (
        _srgb_signal(r * red + g * green + b * blue)
        for blue, green, red in product(steps, repeat=3)
        for r, g, b in _TO_SRGB[primaries]
    )
    return ImageFilter.Color3DLUT(_TABLE_SIDE, list(signals))


def _tone_mapped(light: float) -> float:
    return light if light <= _KNEE else 1 - (1 - _KNEE) * math.exp((_KNEE - light) / (1 - _KNEE))


def _pq_light(signal: float) -> float:
    """SMPTE ST 2084, with paper white as 1."""
    power = signal ** (32 / 2523)
    return float((max(0, power - 107 / 128) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305) * 10000 / _WHITE_NITS)


def _hlg_light(signal: float) -> float:
    """ITU-R BT.2100 on a display of 1000 nits, with paper white as 1."""
    scene = signal**2 / 3 if signal <= 0.5 else (math.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return float(scene**1.2 * 1000 / _WHITE_NITS)


def _srgb_light(signal: float) -> float:
    return signal / 12.92 if signal <= 0.04045 else float(((signal + 0.055) / 1.055) ** 2.4)


def _srgb_signal(light: float) -> float:
    """Colours outside sRGB stay below 0 here and are clipped after interpolation, so its edge is not blurred."""
    size = abs(light)
    return math.copysign(min(1.5, 12.92 * size if size <= 0.0031308 else 1.055 * size ** (1 / 2.4) - 0.055), light)
