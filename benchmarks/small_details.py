"""Seeded large pictures that each hold one small detail, with a question about it."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

PHOTO_SIZES = ((4000, 3000), (3024, 4032), (6000, 4000), (8000, 6000))
SCREENSHOT_SIZES = ((1280, 9000), (1440, 8300), (1080, 7200))
COLOURS = {"red": "#e01010", "green": "#10a020", "blue": "#1040e0", "yellow": "#f0d000", "purple": "#8010c0"}
LABELS = ("serial number", "order number", "room number", "coupon code", "tracking number", "invoice number")
SHAPES = ("star", "triangle", "heart", "cross")
_CELL = (640, 480)
_WORDS = """account archive balance calendar change client content daily default design display editor export feature
folder guide history import layout library manage member message network option overview picture profile project report
review schedule search section setting share status storage summary support system team update version the and of for
with your can will from each""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Case:
    ground: str
    is_text: bool
    question: str
    answer: str
    box: tuple[int, int, int, int]
    picture: Image.Image


def make_case(seed: int, photos: list[Path], ground_seed: int | None = None) -> Case:
    """Even seeds hold text. Of each four pairs, two are mosaics, one an enlarged photo and one a screenshot."""
    rng, ground = random.Random(seed), ("mosaic", "screenshot", "mosaic", "enlarged")[seed // 2 % 4]
    picture = _ground(ground, random.Random(seed if ground_seed is None else ground_seed), photos)
    detail, question, answer = _mark(rng) if seed % 2 else _label(rng)
    left, top = (rng.randrange(40, side - own - 40) for side, own in zip(picture.size, detail.size, strict=True))
    picture.paste(detail, (left, top))
    box = left, top, left + detail.width, top + detail.height
    return Case(ground, not seed % 2, question, answer, box, picture)


def _ground(kind: str, rng: random.Random, photos: list[Path]) -> Image.Image:
    if kind == "screenshot":
        return _screenshot(rng, photos)
    size = rng.choice(PHOTO_SIZES)
    if kind == "enlarged":
        return _photo(rng, photos, size)
    picture = Image.new("RGB", size)
    for top in range(0, size[1], _CELL[1]):
        for left in range(0, size[0], _CELL[0]):
            picture.paste(_photo(rng, photos, _CELL), (left, top))
    return picture


def _photo(rng: random.Random, photos: list[Path], size: tuple[int, int]) -> Image.Image:
    with Image.open(rng.choice(photos)) as photo:
        return ImageOps.fit(photo.convert("RGB"), size)


def _screenshot(rng: random.Random, photos: list[Path]) -> Image.Image:
    width, height = rng.choice(SCREENSHOT_SIZES)
    picture, top = Image.new("RGB", (width, height), "white"), 120
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, width, 70), "#20304a")
    while top < height - 500:
        draw.text((90, top), " ".join(rng.sample(_WORDS, 3)).title(), "black", ImageFont.load_default(30))
        top += 60
        for _ in range(rng.randint(3, 8)):
            draw.text((90, top), " ".join(rng.choices(_WORDS, k=width // 90)), "#333", ImageFont.load_default(18))
            top += 28
        if rng.random() < 0.3:
            picture.paste(_photo(rng, photos, (400, 260)), (90, top + 20))
            top += 280
        top += 70
    return picture


def _label(rng: random.Random) -> tuple[Image.Image, str, str]:
    name, font = rng.choice(LABELS), ImageFont.load_default(rng.randint(18, 22))
    code = rng.choice(("", "".join(rng.choices("AEFHKMRTX", k=2)) + "-")) + str(rng.randrange(1000, 100000))
    label = Image.new("RGB", (260, 110), rng.choice(("white", "#fff3c0", "#e4e4e4")))
    draw = ImageDraw.Draw(label)
    draw.rectangle((0, 0, 259, 109), outline="black", width=2)
    draw.multiline_text((24, 24), f"{name.capitalize()}:\n{code}", "black", font, spacing=12)
    return label, rng.choice((f"What is the {name}?", f"Read the {name} on the label.")), code


def _mark(rng: random.Random) -> tuple[Image.Image, str, str]:
    shape, colour, side = rng.choice(SHAPES), rng.choice(list(COLOURS)), rng.randint(70, 110)
    sticker = Image.new("RGB", (side, side), "white")
    points = [(side * (0.5 + 0.42 * x), side * (0.5 + 0.42 * y)) for x, y in _outline(shape)]
    ImageDraw.Draw(sticker).polygon(points, COLOURS[colour])
    return sticker, rng.choice((f"What color is the {shape}?", f"What colour is the small {shape}?")), colour


def _outline(shape: str) -> list[tuple[float, float]]:
    if shape == "cross":
        arm = [(-0.3, -1.0), (0.3, -1.0), (0.3, -0.3)]
        return [*arm, *((-y, x) for x, y in arm), *((-x, -y) for x, y in arm), *((y, -x) for x, y in arm)]
    count = {"star": 10, "triangle": 3, "heart": 60}[shape]
    angles = [2 * math.pi * index / count for index in range(count)]
    if shape == "heart":
        return [
            (math.sin(a) ** 3, -0.2 - 0.8 * math.cos(a) + 0.31 * math.cos(2 * a) + 0.13 * math.cos(3 * a))
            for a in angles
        ]
    radii = (1, 0.4) * 5 if shape == "star" else (1, 1, 1)
    return [(radius * math.sin(a), -radius * math.cos(a)) for radius, a in zip(radii, angles, strict=True)]
