"""Telling formats apart by their first bytes."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress

HEAD_BYTES = 1024
GZIP = b"\x1f\x8b"

# Pillow knows more, but some of those start other programs (EPS) or cannot be decoded at all.
PILLOW_FORMATS = (
    *("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF"),
    *("JPEG2000", "QOI", "PSD", "ICO", "PCX", "TGA"),
)
RAW_SUFFIXES = frozenset(
    (".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw")
)
CLIP_SUFFIXES = frozenset(
    (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".flv", ".3gp", ".ogv")
)

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "RAW": rb"II\*\0....CR\x02|II....HEAPCCDR|....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM",
    "TIFF": rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0",
    "WEBP": rb"RIFF....WEBP",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JXL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,8}?avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    # Its root comes after any declarations and comments, and a comment may be longer than the head.
    "SVG": rb"(\xef\xbb\xbf)?(\s|<\?[^>]*>|<!--((?!-->).)*-->)*(<(\w+:)?svg[\s>]|<!DOCTYPE svg|<!--((?!-->).){512,}\Z)",
    "PDF": rb"(?!PK\x03\x04).*%PDF-\d",  # Readers allow junk before the signature.
}
# By FFmpeg's names. Left to guess, it would also take playlists, which name other files and hosts.
_CONTAINERS = {
    "mov": rb"....(ftyp|moov|mdat|wide|free)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "mpegts": rb"(G.{187}){4}|(?!BM)(....G.{187}){4}",
    "mpeg": rb"\0\0\x01\xba",
    "asf": rb"\x30\x26\xb2\x75",
    "flv": rb"FLV\x01",
    "ogg": rb"OggS",
}
_TEXT = rb"[^\0-\x08\x0e-\x1f]+\Z"
_NOT_READ = {
    rb"PK\x03\x04": "it is a ZIP archive or an office document, not an image",
    GZIP: "it is a gzip archive. Unpack it first",
    rb"%!PS|\xc5\xd0\xd3\xc6": "there is no decoder for PostScript. Convert it to PDF or PNG first",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the image with `git lfs pull`",
    rb"(?i).*<(!doctype )?html": "it is a web page, not an image. Download the image itself",
    _TEXT: "it holds text, not an image",
}


def sniff(head: bytes) -> str | None:
    """The format of picture or document that these first bytes announce, if it is a common one."""
    if head.startswith(GZIP):
        with suppress(zlib.error):
            return _first_match({"SVG": _SIGNATURES["SVG"]}, zlib.decompressobj(31).decompress(head, HEAD_BYTES))
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _first_match({"SVG": _SIGNATURES["SVG"]}, head.decode("utf-16", "replace").encode())
    return _first_match(_SIGNATURES, head)


def container(head: bytes) -> str | None:
    """The kind of video file that these first bytes announce."""
    return None if sniff(head) or re.match(_TEXT, head) else _first_match(_CONTAINERS, head)


def is_clip(head: bytes) -> bool:
    return container(head) is not None


def why_unknown(head: bytes) -> str:
    """What to tell the user about a file that no decoder took."""
    if not head:
        return "it is empty"
    if name := sniff(head):
        return f"its {name} header is damaged, incomplete or of an unsupported kind"
    known = "it is not an image in a known format (JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF, BMP or PDF)"
    return _first_match({reason: pattern for pattern, reason in _NOT_READ.items()}, head) or known


def _first_match(patterns: Mapping[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, head, re.DOTALL)), None)
