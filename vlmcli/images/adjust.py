"""Crops and turns, as arithmetic on boxes. No pixel is touched before `render`."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.errors import InputError
from vlmcli.images.info import Adjustment, Box, Dimensions, ImageInfo


def original_box(info: ImageInfo, box: Box | None = None) -> Box:
    """Where a box of the picture to be seen, or all of it, lies in the upright original."""
    left, top, right, bottom = box or (0, 0, *info.size)
    if info.adjustment is None:
        return left, top, right, bottom
    width, height = info.size
    for _ in range(info.adjustment.rotation // 90):  # A quarter turn back.
        left, top, right, bottom = top, width - right, bottom, width - left
        width, height = height, width
    across, down = info.adjustment.box[:2]
    return left + across, top + down, right + across, bottom + down


def rotation_of(info: ImageInfo) -> int:
    return info.adjustment.rotation if info.adjustment else 0


def unturned(info: ImageInfo, size: Dimensions) -> Dimensions:
    """A size of the picture to be seen, as the decoder has to make it."""
    return (size[1], size[0]) if rotation_of(info) % 180 else size


def cropped(info: ImageInfo, box: Box) -> ImageInfo:
    """`box` is in the pixels of the picture to be seen. What reaches past its edges is left out, with a notice."""
    inside = max(0, box[0]), max(0, box[1]), min(info.width, box[2]), min(info.height, box[3])
    asked, size = ",".join(map(str, box)), f"{info.width}x{info.height}"
    if inside[0] >= inside[2] or inside[1] >= inside[3]:
        raise InputError(f"The crop {asked} holds nothing of {info.name}, which is {size}. Give LEFT,TOP,RIGHT,BOTTOM.")
    if inside != tuple(box):
        info = info.noting(f"The crop {asked} reaches past {info.name} ({size}), so it ends at the edge.")
    return _adjusted(info, original_box(info, inside), rotation_of(info))


def turned_by(info: ImageInfo, degrees: int) -> ImageInfo:
    """Clockwise, by a multiple of 90 degrees."""
    return _adjusted(info, original_box(info), (rotation_of(info) + degrees) % 360)


def _adjusted(info: ImageInfo, box: Box, rotation: int) -> ImageInfo:
    original = info.original
    if box == (0, 0, *original.size) and not rotation:
        return original
    width, height = box[2] - box[0], box[3] - box[1]
    if rotation % 180:
        width, height = height, width
    return replace(info, width=width, height=height, adjustment=Adjustment(original.size, box, rotation))
