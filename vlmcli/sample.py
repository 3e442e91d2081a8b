"""Draws the pictures that `make run`, the manual and the tests ask about.

`python -m vlmcli.sample sign.png` draws the sign, and `python -m vlmcli.sample FOLDER` everything.
"""

from __future__ import annotations

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont


def _landscape() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (512, 384), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 320, 512, 384), "forestgreen")
    return image, draw


def draw_sample(word: str = "OPEN") -> Image.Image:
    image, draw = _landscape()
    draw.rectangle((244, 220, 268, 350), "saddlebrown")
    draw.rounded_rectangle((66, 60, 446, 230), 16, "red", "white", 6)
    draw.text((256, 145), word, "white", ImageFont.load_default(104), anchor="mm", stroke_width=2)
    return image


def _house() -> Image.Image:
    image, draw = _landscape()
    draw.rectangle((140, 180, 372, 340), "wheat")
    draw.polygon((110, 180, 256, 70, 402, 180), "firebrick")
    draw.rectangle((170, 240, 225, 340), "saddlebrown")
    draw.rectangle((270, 215, 340, 280), "lightcyan", "white", 5)
    return image


def _truck() -> Image.Image:
    image, draw = _landscape()
    draw.rectangle((50, 130, 335, 295), "white", "gray", 3)
    draw.polygon((340, 175, 415, 175, 460, 235, 460, 295, 340, 295), "royalblue")
    draw.polygon((360, 190, 408, 190, 440, 235, 360, 235), "lightcyan")
    for left in (75, 150, 365):
        draw.ellipse((left, 272, left + 66, 338), "silver", "black", 18)
    return image


def _receipt(shop: str, date: str, prices: dict[str, float]) -> Image.Image:
    image = Image.new("RGB", (400, 420), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(24)
    draw.text((200, 50), shop, "black", ImageFont.load_default(34), anchor="mm")
    draw.text((200, 100), f"Date: {date}", "black", font, anchor="mm")
    for row, (name, price) in enumerate([*prices.items(), ("TOTAL", sum(prices.values()))]):
        draw.text((40, 170 + 50 * row), name, "black", font)
        draw.text((360, 170 + 50 * row), f"{price:.2f}", "black", font, anchor="ra")
    return image


def _page() -> Image.Image:
    image = Image.new("RGB", (1000, 700), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(22)
    draw.text((100, 90), "Harvest report", "black", ImageFont.load_default(36), stroke_width=1)
    draw.text((100, 170), "Both orchards did better than last year, despite the late frost.", "black", font)
    for row, cells in enumerate([("Orchard", "Trees", "Tonnes"), ("North", "420", "18.5"), ("South", "310", "12.9")]):
        for column, cell in enumerate(cells):
            left, top = 100 + 220 * column, 250 + 50 * row
            draw.rectangle((left, top, left + 220, top + 50), outline="black")
            draw.text((left + 14, top + 25), cell, "black", font, anchor="lm")
    return image


def _warehouse() -> Image.Image:
    """24 megapixels of crates. One has a label, whose letters are 20 pixels high."""
    image, rng = Image.new("RGB", (6000, 4000), "dimgray"), random.Random(0)
    draw = ImageDraw.Draw(image)
    for top in range(40, 4000, 660):
        draw.rectangle((0, top + 590, 6000, top + 630), "steelblue")
        for left in range(40, 5500, 660):
            colour = rng.choice(("tan", "burlywood", "peru", "sienna"))
            draw.rectangle((left, top + rng.randrange(20, 160), left + 620, top + 590), colour, "saddlebrown", 8)
    draw.rectangle((4190, 2300, 4450, 2410), "white", "black", 2)
    draw.multiline_text((4214, 2324), "Serial number:\nKX-48213", "black", ImageFont.load_default(20), spacing=12)
    return image


def draw_samples(folder: Path) -> None:
    pictures = {
        "sign.png": draw_sample(),
        "warehouse.jpg": _warehouse(),
        "page.pdf": _page(),
        "photos/a.jpg": _house(),
        "photos/b.jpg": _truck(),
        "photos/c.png": draw_sample("SALE"),
        "receipts/1.png": _receipt("Corner Bakery", "14 March 2026", {"Bread": 4.2, "Coffee": 3.5}),
        "receipts/2.png": _receipt("Oak Hardware", "2026-04-02", {"Hammer": 18, "Nails": 6.45}),
    }
    for name, picture in pictures.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(folder / name, resolution=200)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    if target.suffix and not target.is_dir():
        draw_sample().save(target)
    else:
        draw_samples(target)
