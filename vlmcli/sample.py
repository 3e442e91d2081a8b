"""Draws the picture that `make run`, the example suite and the tests ask about: `python -m vlmcli.sample PATH`."""

from __future__ import annotations

import sys

from PIL import Image, ImageDraw, ImageFont


def draw_sample(word: str = "OPEN") -> Image.Image:
    image = Image.new("RGB", (512, 384), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 320, 512, 384), "forestgreen")
    draw.rectangle((244, 220, 268, 350), "saddlebrown")
    draw.rounded_rectangle((66, 60, 446, 230), 16, "red", "white", 6)
    draw.text((256, 145), word, "white", ImageFont.load_default(104), anchor="mm", stroke_width=2)
    return image


if __name__ == "__main__":
    draw_sample().save(sys.argv[1])
