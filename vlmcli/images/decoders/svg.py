"""SVG through resvg, drawn at the size that is asked for. It gets the document without its links."""

from __future__ import annotations

import gzip
import io
import math
import os
import re
import zlib
from functools import cache
from xml.etree.ElementTree import Element, ParseError, parse, tostring

import resvg_py
from PIL import Image

from vlmcli.images.formats import GZIP
from vlmcli.images.geometry import resizing_of
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo
from vlmcli.images.raster.decode import render_loaded
from vlmcli.images.source import ImageSource

_SVG = "{http://www.w3.org/2000/svg}"
_PIXELS_PER_UNIT = {"": 1, "px": 1, "in": 96, "cm": 96 / 2.54, "mm": 96 / 25.4, "pt": 96 / 72, "pc": 16, "em": 16}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MOST_PIXELS = 100_000_000
_PARSED_BYTES = 24  # For each byte of the document: its tree, here and in resvg, and the pictures in it.
_FAMILIES = {
    "sans_serif": ("Arial", "Helvetica", "Liberation Sans", "DejaVu Sans", "Noto Sans", "FreeSans"),
    "serif": ("Times New Roman", "Liberation Serif", "DejaVu Serif", "Noto Serif", "FreeSerif"),
    "monospace": ("Courier New", "Liberation Mono", "DejaVu Sans Mono", "Noto Sans Mono", "FreeMono"),
}


def probe(source: ImageSource) -> ImageInfo:
    root, notices = _document(source)
    width, height = _extent(source, root)
    scale = min(1.0, math.sqrt(_MOST_PIXELS / (width * height)))
    cost = DecodeCost(0, _PARSED_BYTES * len(tostring(root)))
    if root.find(f".//{_SVG}foreignObject") is not None:
        notices.append(
            f"The HTML inside {source.name}, which may hold its labels, is not drawn. Export it as PNG or PDF."
        )
    if _has_text(root) and not _fonts():
        notices.append(
            f"This machine has none of the usual fonts, so text in {source.name} may be blank. Install DejaVu."
        )
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return ImageInfo(ImageSource(source.name), None, *size, "SVG", cost=cost).noting(*notices)


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    root, _ = _document(info.source)
    width, height = _extent(info.source, root)
    root.attrib.update(x="0", y="0", width=str(width), height=str(height))
    across, down = width / info.width, height / info.height
    window = box[0] * across, box[1] * down, (box[2] - box[0]) * across, (box[3] - box[1]) * down
    frame = Element(f"{_SVG}svg", width=str(size[0]), height=str(size[1]), viewBox=" ".join(map(str, window)))
    frame.set("preserveAspectRatio", "none")
    frame.append(root)
    drawn = _drawn(info.source, frame)
    return render_loaded(drawn, resizing_of(ImageInfo(info.source, None, *drawn.size, "PIXELS"), size, None))


def _document(source: ImageSource) -> tuple[Element, list[str]]:
    """Python's parser loads no outside entity, and bounds the growth of inner ones."""
    with source.open() as stream:
        is_packed = stream.read(len(GZIP)) == GZIP
        stream.seek(0)
        try:
            root = parse(gzip.GzipFile(fileobj=stream) if is_packed else stream).getroot()
        except (ParseError, EOFError, LookupError, ValueError, zlib.error) as error:
            raise source.unreadable(f"the SVG is damaged or incomplete ({error})") from None
    links = 0
    for element in root.iter():
        element.tag = element.tag if element.tag.startswith("{") else _SVG + element.tag
        for key, target in list(element.items()):
            if key.endswith("href") and not target.lstrip().startswith(("#", "data:")):
                del element.attrib[key]
                links += element.tag != f"{_SVG}a"
    if root.tag != f"{_SVG}svg":
        raise source.unreadable("it holds XML or a web page, not an image")
    return root, [f"{source.name} takes pictures from other files or hosts, which are left out."] * bool(links)


def _extent(source: ImageSource, root: Element) -> tuple[float, float]:
    """In CSS pixels, as a browser shows it."""
    width, height = _length(root.get("width", "")), _length(root.get("height", ""))
    across, down = [*map(float, re.findall(_NUMBER, root.get("viewBox", ""))[2:4]), 0, 0][:2]
    if not (width and height) and across > 0 and down > 0:
        scale = width / across or height / down or 1
        width, height = across * scale, down * scale
    return (width, height) if 0 < width * height < math.inf else _drawn(source, root).size


def _length(text: str) -> float:
    match = re.fullmatch(rf"\s*({_NUMBER})\s*([a-z]*)\s*", text)
    return max(0, float(match[1])) * _PIXELS_PER_UNIT.get(match[2], 0) if match else 0


def _has_text(root: Element) -> bool:
    return root.find(f".//{_SVG}text") is not None


def _drawn(source: ImageSource, root: Element) -> Image.Image:
    try:
        return _draw(tostring(root, "unicode"), **(_fonts() if _has_text(root) else {}))
    except (ValueError, RecursionError) as error:
        raise source.unreadable(f"the SVG cannot be drawn ({' '.join(str(error).split())})") from None


def _draw(document: str, **fonts: str) -> Image.Image:
    # Whatever still reads as a relative path is looked for where there are no files.
    png = resvg_py.svg_to_bytes(document, dpi=96, resources_dir=os.devnull, **fonts)  # type: ignore[arg-type]
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    image.load()
    return image


@cache
def _fonts() -> dict[str, str]:
    """resvg drops text whose font it lacks, unless the generic families name fonts that this machine has."""

    def is_there(family: str) -> bool:
        letter = f'<svg xmlns="{_SVG[1:-1]}" width="9" height="9"><text y="9" font-family="{family}">M</text></svg>'
        return _draw(letter, serif_family=family).getbbox() is not None

    found = {kind: next(filter(is_there, families), None) for kind, families in _FAMILIES.items()}
    fallback = next(filter(None, found.values()), None)
    if fallback is None:
        return {}
    return {f"{kind}_family": found.get(kind) or fallback for kind in (*_FAMILIES, "font", "cursive", "fantasy")}
