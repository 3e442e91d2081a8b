"""From a plan to the bitmaps that the encoder takes."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from vlmcli.engine.job_protocol import Bitmap, Text
from vlmcli.families.geometry import View
from vlmcli.families.pair import Pair
from vlmcli.images import ImageInfo, release_memory, render
from vlmcli.images.picture import Picture
from vlmcli.session.prepare.planned import Planned

Rendered = list[list[Text | Bitmap]]


def views_of(planned: Planned) -> list[tuple[Picture, View]]:
    return list(zip(planned.prompt.pictures, planned.work.views, strict=True))


def render_images(pair: Pair, planned: Planned, first: Rendered, keep_helper: bool) -> Rendered:
    """One at a time, so that only one original is ever in memory. The `first` ones are rendered already."""
    views = views_of(planned)
    indices = accumulate((len(picture.frames) for picture, _ in views), initial=0)  # Among the record's images.
    missing = list(zip(indices, views, strict=False))[len(first) :]
    rendered = [_render_picture(pair, index, picture, view) for index, (picture, view) in missing]
    if rendered and not keep_helper:
        release_memory()
    return first + rendered


def _render_picture(pair: Pair, index: int, picture: Picture, view: View) -> list[Text | Bitmap]:
    parts = [part for info in picture.frames for part in _render(pair, index, info, view)]
    if picture.next_frame is None:
        return parts
    first, second = (part for part in parts if isinstance(part, Bitmap))  # An encoder that merges takes them whole.
    return [replace(first, pixels=first.pixels + second.pixels, frames=2)]


def _render(pair: Pair, index: int, info: ImageInfo, view: View) -> list[Text | Bitmap]:
    from PIL.Image import Resampling

    info.source.sha256()  # Now, so that the record names the content that was seen.
    image = render(info, view.padded_from or view.pixels)
    image = image.crop((0, 0, *view.pixels)) if view.padded_from else image
    parts: list[Text | Bitmap] = []
    for cut in pair.vision.geometry.cuts(view):
        if isinstance(cut, str):
            parts.append(Text(cut, trusted=True))
            continue
        piece = image if cut.box == (0, 0, *image.size) else image.crop(cut.box)
        piece = piece if piece.size == cut.size else piece.resize(cut.size, Resampling.LANCZOS)
        parts.append(Bitmap(index, *cut.size, piece.tobytes(), number=index if pair.family.numbers_images else 0))
    return parts
