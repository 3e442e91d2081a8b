"""The caption and keywords inside a photo. Photo managers let a sidecar hide them, so a sidecar starts from them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from PIL import ExifTags, Image, IptcImagePlugin

from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.sidecars.packet import CAPTION, CREDITS_AND_RATING, KEYWORD_LISTS, SUBJECT, Packet
from vlmcli.images.raster.pillow_guard import DAMAGE, pillow_settings
from vlmcli.system.units import MIB

_START, _END = b"<x:xmpmeta", b"</x:xmpmeta>"
_IPTC_KEYWORDS, _IPTC_CAPTION = (2, 25), (2, 120)
_TYPED_WORDS = re.compile(r"[a-z].*\s|\s.*[a-z]|[^\0-\x7f]")  # Cameras write "OLYMPUS DIGITAL CAMERA" or "default".


def inherit(sidecar: Packet, image: str, is_new: bool) -> None:
    """Copies from the image what the sidecar lacks. For darktable, a new one would also hide credits and the rating."""
    keywords = () if any(map(sidecar.items, KEYWORD_LISTS)) else KEYWORD_LISTS
    for packet in _packets_in(image):
        for prop in (CAPTION, *keywords, *(CREDITS_AND_RATING if is_new else ())):
            if prop.array in ("Bag", "Seq"):
                sidecar.add_items(prop, [] if sidecar.items(prop) else packet.items(prop))
            elif not sidecar.text(prop) and (text := packet.text(prop)):
                sidecar.set_text(prop, text)


def _packets_in(image: str) -> Iterator[Packet]:
    """Those in a PDF may belong to its illustrations."""
    if suffix_of(image) != ".pdf":
        for read in (_xmp_in, _iptc_and_exif_in):
            with suppress(*DAMAGE, LookupError, TypeError, Image.DecompressionBombError):
                yield read(image)


def _xmp_in(image: str) -> Packet:
    """XMP is stored as plain text so that it can be found without knowing the format, be it HEIC, raw or video."""
    window = b""
    with open(image, "rb") as file:
        while block := file.read(MIB):
            window = window[-MIB:] + block
            if (start := window.find(_START)) >= 0 and (end := window.find(_END, start)) >= 0:
                return Packet(window[start : end + len(_END)])
    return Packet()


def _iptc_and_exif_in(image: str) -> Packet:
    with pillow_settings, Image.open(image, formats=("JPEG", "TIFF")) as opened:
        iptc = IptcImagePlugin.getiptcinfo(opened) or {}
        exif = str(opened.getexif().get(ExifTags.Base.ImageDescription, "")).encode("latin-1")
    packet, described = Packet(), _decoded(exif)
    captions = [*_decoded(iptc.get(_IPTC_CAPTION)), *filter(_TYPED_WORDS.search, described)]
    if captions:
        packet.set_text(CAPTION, captions[0])
    packet.add_items(SUBJECT, _decoded(iptc.get(_IPTC_KEYWORDS)))
    return packet


def _decoded(field: bytes | list[bytes] | None) -> list[str]:
    """Both standards are older than UTF-8, and seldom name their encoding."""
    texts = []
    for value in filter(None, field if isinstance(field, list) else [field]):
        try:
            texts.append(value.decode().strip("\0 "))
        except UnicodeDecodeError:
            texts.append(value.decode("cp1252", "replace").strip("\0 "))
    return texts
