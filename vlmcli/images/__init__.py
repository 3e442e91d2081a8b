"""Any picture, page or frame in, upright sRGB at an asked size out.

Importing this package is cheap: Pillow loads at first use, and the other decoders only in a helper process.
"""

from vlmcli.images.adjust import cropped, original_box
from vlmcli.images.analysis.layout import is_blank, page_text, rotated, trimmed
from vlmcli.images.cost import render_peak_bytes
from vlmcli.images.info import ImageInfo
from vlmcli.images.pages import PageSelection, parse_pages
from vlmcli.images.reader import as_source, frame_at, probe, release_memory, render
from vlmcli.images.records import evidence_in, image_record, notices_of
from vlmcli.images.source import ImageSource
from vlmcli.images.text import PageText

__all__ = [
    "ImageInfo",
    "ImageSource",
    "PageSelection",
    "PageText",
    "as_source",
    "cropped",
    "evidence_in",
    "frame_at",
    "image_record",
    "is_blank",
    "notices_of",
    "original_box",
    "page_text",
    "parse_pages",
    "probe",
    "release_memory",
    "render",
    "render_peak_bytes",
    "rotated",
    "trimmed",
]
