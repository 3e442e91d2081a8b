"""How a batch grows: its memory with the items answered, and its time with the items listed, resumed or planned.

Runs on a random-weight model. The resumed results are one real record, repeated for each file with its real stamp.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import psutil
from PIL import Image

from benchmarks.measure import VLMCLI, Measurement, family_of, measure, save, tree_bytes
from tests.kit import make_pair
from vlmcli.system.units import MIB

_PHOTO_SIZES = ((4032, 3024), (3024, 4032), (1920, 1080), (1280, 720), (640, 480))
_FILES_IN_A_FOLDER = 1000


def write_images(folder: Path, count: int, sizes: list[tuple[int, int]], suffix: str = ".jpg") -> None:
    """Every image is different, and the sizes repeat."""
    folder.mkdir(parents=True)
    for number in range(count):
        colour = (number % 256, number // 256 * 40 % 256, 90)
        Image.new("RGB", sizes[number % len(sizes)], colour).save(folder / f"{number:06}{suffix}")


def link_images(folder: Path, originals: list[Path], count: int) -> list[Path]:
    paths = [folder / f"{number // _FILES_IN_A_FOLDER:03}" / f"{number:06}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        if number % _FILES_IN_A_FOLDER == 0:
            path.parent.mkdir(parents=True)
        os.link(originals[number % len(originals)], path)
    return paths


def figures(result: Measurement) -> dict[str, float]:
    if result.code:
        raise SystemExit(result.err)
    row = {"seconds": round(result.seconds, 2)}
    return row | ({"peak_mib": round(result.peak_bytes / MIB, 1)} if result.peak_bytes else {})


def memory(folder: Path, out: Path, flags: list[str]) -> dict[int, float]:
    """Read at each record: the median of each hundred, up to 1,000. More items follow, so the engine is still there."""
    write_images(folder, 1200, [(112, 84), (84, 112), (140, 140), (224, 56)], ".png")
    command = [*VLMCLI, "batch", str(folder), "-o", str(out), "--json", "-q", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        root = psutil.Process(process.pid)
        readings = [tree_bytes(family_of(root)) for _ in process.stdout]
    if process.returncode:
        raise SystemExit(process.returncode)
    return {end: round(median(readings[end - 100 : end]) / MIB, 1) for end in range(100, 1001, 100)}


def resume(work: Path, flags: list[str], record: dict, originals: list[Path], count: int) -> dict[str, float]:
    folder, out = work / f"resume-{count}", work / f"resume-{count}.jsonl"
    with out.open("w") as file:
        for path in link_images(folder, originals, count):
            stamp = {"path": str(path), "size": path.stat().st_size, "mtime_ns": path.stat().st_mtime_ns}
            print(json.dumps(record | {"batch": record["batch"] | stamp}), file=file)
    result = measure([*VLMCLI, "batch", folder, "-o", out, "--ram", "150M", *flags], interval=0.05)
    if f"{count:,} skipped" not in result.err:
        raise SystemExit(result.err)
    return figures(result)


def dry_run(folder: Path, flags: list[str], originals: list[Path]) -> dict[str, float]:
    link_images(folder, originals, 10_000)
    return figures(measure([*VLMCLI, "plan", folder, *flags], interval=None))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        os.environ["VLMCLI_HOME"] = str(work / "home")
        flags = [*make_pair(work / "model").flags, "-t", "1", "-n", "4"]
        sides = random.Random(0).randrange
        write_images(work / "photos", len(_PHOTO_SIZES), list(_PHOTO_SIZES))
        write_images(work / "web", 10_000, [(sides(30, 300), sides(30, 300)) for _ in range(10_000)])
        photos, web = (sorted((work / kind).iterdir()) for kind in ("photos", "web"))
        results = {"resident_mib_by_items": memory(work / "small", work / "small.jsonl", flags)}
        record = json.loads((work / "small.jsonl").read_text().splitlines()[0])
        results["list_and_resume"] = {n: resume(work, flags, record, photos, n) for n in (20_000, 200_000)}
        results["plan_10000"] = {
            "five_sizes": dry_run(work / "plan-photos", flags, photos),
            "random_sizes": dry_run(work / "plan-web", flags, web),
        }
    save("batch_scale", results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
