"""Sizes, and the way an encoder gets to see an image."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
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

    pixels: Size  # What is handed to the engine.
    used: Size  # The size at which the encoder sees the whole image.
    tokens: int
    piece: Size  # The largest input of one pass through the encoder.
    piece_tokens: int  # The longest run of embeddings.
    passes: int
    marker_tokens: int  # At most this many text tokens go around and between the pieces.
    handed_area: int  # The pixels of all the bitmaps that the engine is handed.
    prepared_area: int  # The pixels that it holds as floats at one time.
    slack: int = 0  # Pixels that a side may lose to the patch grid without counting as a downscale.
    bitmaps: int = 1
    padded_from: Size | None = None  # The image's own part of `pixels`, if black fills the rest.

    def shrinks(self, size: Size) -> bool:
        return self.used.width < size.width - self.slack or self.used.height < size.height - self.slack


@dataclass(frozen=True)
class Cut:
    """A part of the rendered image that is scaled to `size` and encoded by itself. It is black beyond the image."""

    box: tuple[int, int, int, int]
    size: Size


class Geometry(ABC):
    """The views of an image that a projector can take."""

    @abstractmethod
    def view(self, size: Size) -> View:
        """The view of an image at about this size, even beyond the model's usual limit."""

    @abstractmethod
    def low_view(self, size: Size) -> View: ...

    def auto_view(self, size: Size) -> View:
        """The image's own detail, up to the model's usual limit."""
        return self.view(size)

    def high_view(self, size: Size) -> View:
        """What the model's reference preprocessing gives."""
        return self.auto_view(size)

    def smallest_view(self, size: Size) -> View:
        return self.low_view(size)

    def cuts(self, view: View) -> list[str | Cut]:
        """What goes into the prompt for an image: its pieces, and any text between them."""
        return [Cut((0, 0, *view.pixels), view.pixels)]


class OwnGeometry(Geometry):
    """One that vlmcli works out from the header. The engine is asked only what its pieces cost."""

    cuts_itself = False  # `cuts` writes the separators, so the engine's own are dropped.

    @property
    def load_limits(self) -> tuple[int, int]:
        return -1, -1

    @abstractmethod
    def samples(self) -> tuple[Size, ...]:
        """Bitmaps that give each size of piece, from the smallest up."""


def single(value: float) -> float:
    """Rounded to single precision. The engine sizes images in `float`, and its ties have to fall the same way here."""
    result: float = struct.unpack("f", struct.pack("f", value))[0]
    return result
