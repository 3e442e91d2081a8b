"""How many of a page's small numbers the default model reads when the page is shrunk, and when it is cut in pieces."""

from __future__ import annotations

import json
import random
import re
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from benchmarks.measure import VLMCLI, WORK, measure, save

_PAGE = (1240, 1754)  # A4 at 150 dpi.
_COLUMNS, _ROWS, _FONT_PIXELS = 4, 40, 15


def draw_page(path: Path) -> set[str]:
    numbers = [str(number) for number in random.Random(0).sample(range(10_000, 100_000), _COLUMNS * _ROWS)]
    page = Image.new("RGB", _PAGE, "white")
    for index, number in enumerate(numbers):
        row, column = divmod(index, _COLUMNS)
        place = (80 + 300 * column, 60 + 41 * row)
        ImageDraw.Draw(page).text(place, f"Order {number}", "black", ImageFont.load_default(_FONT_PIXELS))
    page.save(path)
    return set(numbers)


def main() -> None:
    WORK.mkdir(exist_ok=True)
    numbers, results = draw_page(WORK / "dense.png"), {}
    for fit in ("shrink", "tile"):
        options = ["--task", "ocr", "--detail", "low", "--fit", fit, "--no-cache", "--json"]
        run = measure([*VLMCLI, "run", WORK / "dense.png", *options], interval=None)
        record = json.loads(run.out)
        read = set(re.findall(r"\b\d{5}\b", record["text"]))
        counts = {"right": len(read & numbers), "wrong": len(read - numbers), "pieces": len(record.get("tiles", [0]))}
        results[fit] = counts | {"seconds": round(run.seconds, 1)}
    print(results)
    save("dense_page", {"numbers": len(numbers), **results})


if __name__ == "__main__":
    main()
