"""What a file's name says about it."""

from __future__ import annotations

import os

_DOCUMENT_SUFFIXES = frozenset((".pdf", ".tif", ".tiff"))
_IMAGE_SUFFIXES = _DOCUMENT_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".jp2", ".j2k", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".psd", ".ico", ".pcx", ".tga", ".mpo"),
}


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _IMAGE_SUFFIXES


def is_document_name(name: str) -> bool:
    """Whether it may well have pages. Only its content can tell for sure."""
    return suffix_of(name) in _DOCUMENT_SUFFIXES
