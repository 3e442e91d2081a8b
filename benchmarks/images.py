"""What reading images costs, and how often `--rotate auto` is right.

python -m benchmarks.images [--pages FOLDER]... [--photos FOLDER]

`--pages` hold upright scans or PDFs, and `--photos` photographs. The commands run on a random-weight model.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pillow_heif
from PIL import Image

from benchmarks.measure import VLMCLI, cpu_seconds, measure, save
from tests.images.making import pdf, pdf_stream, pdf_text, video
from tests.kit import make_pair
from vlmcli import images
from vlmcli.errors import InputError
from vlmcli.system.units import MIB


def pictures_in(folders: list[Path]) -> Iterator[Image.Image]:
    """As pixels, so that no PDF's text layer helps."""
    for path in sorted(path for folder in folders for path in folder.iterdir()):
        try:
            info = images.probe(images.as_source(path))[0]
        except InputError:
            continue
        scale = min(1, 2000 / max(info.size))
        yield images.render(info, (round(info.width * scale), round(info.height * scale)))


def turns(folders: list[Path], angles: tuple[int, ...]) -> dict[str, object]:
    outcomes, seconds = Counter[str](), []
    for picture in pictures_in(folders):
        for angle in angles:
            (info,) = images.probe(images.as_source(picture.rotate(angle, expand=True)))
            started = time.process_time()
            turn = images.image_record(images.rotated(info, "auto")).rotation or 0
            seconds.append(time.process_time() - started)
            outcome = "right" if turn == angle else "wrong" if turn else "left"
            outcomes[f"{'turned' if angle else 'upright'}_{outcome}"] += 1
    return {**outcomes, "cpu_seconds": round(median(seconds), 2)} if seconds else {}


def late_pages(folder: Path) -> dict[str, float]:
    """Milliseconds of CPU for each of 200 pages in turn."""
    path = folder / "long.pdf"
    path.write_bytes(pdf([pdf_text(f"Page {number}") for number in range(2000)]))
    pages, costs = images.probe(images.as_source(path)), {}
    for name, run in (("first", pages[:200]), ("last", pages[-200:])):
        started = cpu_seconds()
        for page in run:
            images.render(page, (512, 256))
        costs[name] = round((cpu_seconds() - started) * 1000 / len(run), 1)
    images.release_memory()
    return costs


def photo(size: tuple[int, int]) -> Image.Image:
    return Image.merge("RGB", [Image.effect_noise((80, 60), 70) for _ in range(3)]).resize(size)


def clips(folder: Path, model: list[object]) -> dict[str, object]:
    import av

    minute, hour = folder / "minute.mp4", folder / "hour.mp4"
    scene = photo((1280, 720))
    video(minute, (scene.rotate(index) for index in range(300)), rate=5, codec="mpeg4", key_frames=10)
    with av.open(str(hour), "w") as long:
        for repeat in range(60):
            with av.open(str(minute)) as short:
                stream = long.streams[0] if repeat else long.add_stream_from_template(short.streams[0])
                for packet in short.demux():
                    if packet.dts is not None:
                        packet.pts = packet.dts = packet.dts + repeat * short.streams[0].duration
                        packet.stream = stream
                        long.mux(packet)
    return {path.stem: command("run", path, *model) for path in (minute, hour)}


def heavy_files(folder: Path, model: list[object]) -> dict[str, object]:
    grey = b"/Subtype/Image/ColorSpace/DeviceGray/BitsPerComponent 8"
    mask = pdf_stream(zlib.compress(bytes(140_000_000), 1), grey + b"/Width 10000/Height 14000/Filter/FlateDecode")
    picture = pdf_stream(b"\0", grey + b"/Width 1/Height 1/SMask 5 0 R")
    (folder / "mask.pdf").write_bytes(pdf([b"200 0 0 100 0 0 cm/I Do"], objects=[picture, mask]))
    (folder / "strokes.pdf").write_bytes(pdf([b"1 1 m 9 9 l S " * 1_000_000]))
    photo((6000, 4000)).save(folder / "progressive.pdf", progressive=True, resolution=600)
    heic, photos = io.BytesIO(), folder / "photos"
    pillow_heif.from_pillow(photo((4000, 3000))).save(heic, enc_params={"preset": "ultrafast"})
    photos.mkdir()
    for number in range(6):
        (photos / f"{number}.heic").write_bytes(heic.getvalue())
    results = {
        f"{verb} {name} --ram 150M": command(verb, folder / name, "--ram", "150M", *model)
        for name in ("mask.pdf", "strokes.pdf", "progressive.pdf")
        for verb in ("plan", "run")
    }
    return results | {"batch photos --ram 300M": command("batch", photos, "--ram", "300M", *model)}


def command(*arguments: object) -> dict[str, object]:
    started = sum(os.times()[2:4])
    result = measure([*VLMCLI, *arguments], interval=0.004)
    seconds = sum(os.times()[2:4]) - started
    return {"exit": result.code, "peak_mib": round(result.peak_bytes / MIB), "cpu_seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=Path, action="append", default=[])
    parser.add_argument("--photos", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = make_pair(folder / "model")
        model = ["-m", files.model, "--mmproj", files.mmproj, "-n", 4, "-t", 1, "--no-cache"]
        results = {
            "pdf_page_ms": late_pages(folder),
            "clips": clips(folder, model),
            "heavy_files": heavy_files(folder, model),
            "rotate_pages": turns(arguments.pages, (0, 90, 180, 270)),
            "rotate_photos": turns(arguments.photos, (0,)),
        }
    print(json.dumps(results, indent=1))
    save("images", results)


if __name__ == "__main__":
    main()
