"""What a file's name says about it."""

from __future__ import annotations

import os

from vlmcli.images.formats import CLIP_SUFFIXES, RAW_SUFFIXES

_DOCUMENT_SUFFIXES = frozenset((".pdf", ".tif", ".tiff"))
_IMAGE_SUFFIXES = _DOCUMENT_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".jp2", ".j2k", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".psd", ".ico", ".pcx", ".tga", ".mpo"),
    *(".jxl", ".svg", ".svgz"),
}
_MEDIA_SUFFIXES = _IMAGE_SUFFIXES | CLIP_SUFFIXES | RAW_SUFFIXES
_SYSTEM_NAMES = frozenset(
    (
        *("@eadir", "@tmp", "@sharebin", "@sharesnap", "#recycle", "#snapshot"),  # Synology
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini"),
        *("__macosx", "network trash folder", "temporary items", "lost+found", "~snapshot"),
    )
)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _IMAGE_SUFFIXES


def is_media_name(name: str) -> bool:
    """An image, or what a folder gives only when asked: a clip or a camera's raw file."""
    return name[name.rfind(".") :].lower() in _MEDIA_SUFFIXES


def is_document_name(name: str) -> bool:
    """Whether it may well have pages. Only its content can tell for sure."""
    return name[name.rfind(".") :].lower() in _DOCUMENT_SUFFIXES


def is_system_name(name: str) -> bool:
    """Thumbnails, bins and snapshots that a NAS or an operating system keeps for itself."""
    return name.lower() in _SYSTEM_NAMES
