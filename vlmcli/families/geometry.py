"""Sizes, and the way an encoder gets to see an image."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @property
    def area(self) -> int:
        return self.width * self.height

    def with_long_side(self, length: int) -> Size:
        scale = length / max(self)
        return Size(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def fitted_in(self, frame: Size) -> Size:
        """The largest size of this shape inside `frame`; the engine pads the rest."""
        scale = min(frame.width / self.width, frame.height / self.height)
        return Size(
            min(frame.width, math.ceil(self.width * scale - 1e-9)),
            min(frame.height, math.ceil(self.height * scale - 1e-9)),
        )


@dataclass(frozen=True)
class View:
    """One way to show an image to the model."""

    pixels: Size  # What is rendered and handed to the engine.
    used: Size  # The size at which the encoder sees the whole image.
    tokens: int
    piece: Size  # The largest input of one pass through the encoder.
    passes: int = 1
    marker_tokens: int = 2  # At most this many text tokens go around and between the pieces.
    slack: int = 0  # Pixels that a side may lose to the patch grid without counting as a downscale.

    def shrinks(self, size: Size) -> bool:
        return self.used.width < size.width - self.slack or self.used.height < size.height - self.slack


@dataclass(frozen=True)
class Cut:
    """A part of the rendered image that is scaled to `size` and encoded by itself."""

    box: tuple[int, int, int, int]
    size: Size


def single(value: float) -> float:
    """Rounded to single precision. The engine sizes images in `float`, and its ties have to fall the same way here."""
    result: float = struct.unpack("f", struct.pack("f", value))[0]
    return result


def round_half_up(value: float) -> int:
    return math.floor(value + 0.5)
