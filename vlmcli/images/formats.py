"""Telling formats apart by their first bytes."""

from __future__ import annotations

import re

HEAD_BYTES = 1024

# Pillow knows more, but some of those start other programs (EPS) or cannot be decoded at all.
PILLOW_FORMATS = (
    *("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF"),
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
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,8}?avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "PDF": rb"(?!PK\x03\x04).*%PDF-\d",  # Readers allow junk before the signature.
}
_NOT_READ = {
    rb"PK\x03\x04": "it is a ZIP archive or an office document, not an image",
    rb"\x1f\x8b": "it is a gzip archive. Unpack it first",
    rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ": "it is a video. Save a frame as PNG or JPEG first",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "there is no decoder for JPEG XL. Convert it to PNG or JPEG first",
    rb"%!PS|\xc5\xd0\xd3\xc6": "there is no decoder for PostScript. Convert it to PDF or PNG first",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the image with `git lfs pull`",
    rb"(?i).*<(!doctype )?html": "it is a web page, not an image. Download the image itself",
    rb".*<svg": "there is no decoder for SVG. Convert it to PDF or PNG first",
    rb"[^\0-\x08\x0e-\x1f]+\Z": "it holds text, not an image",
}


def sniff(head: bytes) -> str | None:
    """The format that these first bytes announce, if it is a common one."""
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def is_clip(head: bytes) -> bool:
    return sniff(head) is None and re.match(rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ", head, re.DOTALL) is not None


def why_unknown(head: bytes) -> str:
    """What to tell the user about a file that no decoder took."""
    if not head:
        return "it is empty"
    if name := sniff(head):
        return f"its {name} header is damaged, incomplete or of an unsupported kind"
    for pattern, reason in _NOT_READ.items():
        if re.match(pattern, head, re.DOTALL):
            return reason
    return "it is not an image in a known format (JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF, BMP or PDF)"
