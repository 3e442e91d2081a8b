"""Every pixel format to opaque 8-bit grey or RGB, one strip at a time."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce

from PIL import Image, ImageChops

Strips = Callable[[], Iterator[Image.Image]]

_NEAR_WHITE = 200
_NEAR_BLACK = 56
_MAX_16_BIT = 65535


class Flattener:
    """Turns strips of `image` into L or RGB. `strips` reads the picture again, for choices that need all of it.

    `levels` gives the stored values of black and white, where the header says that they are not the usual ones.
    """

    def __init__(self, image: Image.Image, strips: Strips, levels: tuple[float, float] | None = None) -> None:
        self._image = image
        self._strips = strips
        self._given_levels = levels

    def __call__(self, strip: Image.Image) -> Image.Image:
        colour, alpha = self._split(strip)
        if alpha is None or alpha.getextrema() == (255, 255):
            return colour
        flat = Image.new(colour.mode, colour.size, self._background)
        flat.paste(colour, mask=alpha)
        return flat

    def _split(self, strip: Image.Image) -> tuple[Image.Image, Image.Image | None]:
        """The strip's 8-bit colour, and its opacity if it has any."""
        if strip.mode == "F" or strip.mode.startswith("I"):
            return self._split_deep(strip)
        if strip.mode == "CMYK" and self._ink_to_rgb is not None:
            return self._ink_to_rgb(strip), None
        plain = "L" if strip.mode in ("1", "L", "LA", "La") else "RGB"
        if not strip.has_transparency_data:
            return _converted(strip, plain), None
        strip = _converted(strip, plain + "A")
        return strip.convert(plain), strip.getchannel("A")

    def _split_deep(self, strip: Image.Image) -> tuple[Image.Image, Image.Image | None]:
        values = strip if strip.mode == "F" else _converted(strip, "I")
        black, white = self._levels
        gain = 255 / (white - black)
        grey = values.point(lambda value: value * gain + (0.5 - black * gain)).convert("L")
        key = strip.info.get("transparency")
        if not isinstance(key, int):
            return grey, None
        # Conversion to L clips, so each of these is 0 on one side of the key and 255 on the other.
        above = values.point(lambda value: value * 255 - key * 255).convert("L")
        below = values.point(lambda value: value * -255 + key * 255).convert("L")
        return grey, ImageChops.lighter(above, below)

    @cached_property
    def _levels(self) -> tuple[float, float]:
        if self._given_levels is not None:
            return self._given_levels
        if self._image.mode.startswith("I;16") or (self._image.mode == "I" and self._image.format in ("PPM", "PNG")):
            return 0, _MAX_16_BIT
        # 32-bit pixels state no range: take the smallest usual one that holds them, else their own.
        low, high = math.inf, -math.inf
        for strip in self._strips():
            for value in strip.getextrema():
                if isinstance(value, (int, float)) and math.isfinite(value):
                    low, high = min(low, value), max(high, value)
        for white in (1, 255, _MAX_16_BIT):
            if low >= 0 and high <= white:
                return 0, white
        return low, high if high > low else low + max(1, abs(low))

    @cached_property
    def _background(self) -> str:
        """Black if white would hide most of what is visible and black would hide little of it."""
        visible = light = dark = 0
        for strip in self._strips():
            colour, alpha = self._split(strip)
            if alpha is None:
                continue
            palest, darkest = (reduce(pick, colour.split()) for pick in (ImageChops.lighter, ImageChops.darker))
            visible += _total(alpha.histogram())
            light += _total(alpha.histogram(darkest.point(lambda tone: 255 * (tone >= _NEAR_WHITE))))
            dark += _total(alpha.histogram(palest.point(lambda tone: 255 * (tone <= _NEAR_BLACK))))
        return "black" if light > visible / 2 and dark < visible / 10 else "white"

    @cached_property
    def _ink_to_rgb(self) -> Callable[[Image.Image], Image.Image] | None:
        """The conversion that a CMYK file's own profile asks for; without it, print colours come out garish."""
        profile = self._image.info.get("icc_profile")
        if not profile:
            return None
        from PIL import ImageCms

        try:
            return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply
        except (ImageCms.PyCMSError, ImportError):
            return None


def _converted(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _total(histogram: list[int]) -> int:
    return sum(value * count for value, count in enumerate(histogram))
