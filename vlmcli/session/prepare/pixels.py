"""From a plan to the bitmaps that the encoder takes."""

from __future__ import annotations

from vlmcli.engine.job_protocol import Bitmap, Text
from vlmcli.families.geometry import View
from vlmcli.families.pair import Pair
from vlmcli.images import release_memory, render
from vlmcli.images.picture import Picture
from vlmcli.session.prepare.planned import Planned

Rendered = list[list[Text | Bitmap]]


def views_of(planned: Planned) -> list[tuple[Picture, View]]:
    return [
        (picture, planned_image.view)
        for picture, planned_image in zip(planned.request.pictures, planned.plan.images, strict=True)
    ]


def render_images(pair: Pair, planned: Planned, first: Rendered, keep_helper: bool) -> Rendered:
    """One at a time, so that only one original is ever in memory. The `first` ones are rendered already."""
    views = list(enumerate(views_of(planned)))[len(first) :]
    rendered = [_render(pair, number, picture, view) for number, (picture, view) in views]
    if rendered and not keep_helper:
        release_memory()
    return first + rendered


def _render(pair: Pair, number: int, picture: Picture, view: View) -> list[Text | Bitmap]:
    from PIL.Image import Resampling

    picture.info.source.sha256()  # Now, so that the record names the content that was seen.
    image = render(picture.info, view.pixels)
    parts: list[Text | Bitmap] = []
    for cut in pair.vision.geometry.cuts(view):
        if isinstance(cut, str):
            parts.append(Text(cut, trusted=True))
            continue
        piece = image if cut.box == (0, 0, *image.size) else image.crop(cut.box)
        piece = piece if piece.size == cut.size else piece.resize(cut.size, Resampling.LANCZOS)
        parts.append(Bitmap(number, *cut.size, piece.tobytes()))
    return parts
