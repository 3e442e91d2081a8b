"""Any picture or page in, upright RGB at an asked size out.

Importing this package is cheap: Pillow loads at first use, and the HEIF and PDF decoders only in a helper process.
"""

from vlmcli.images.cost import render_peak_bytes
from vlmcli.images.info import ImageInfo
from vlmcli.images.pages import PageSelection, parse_pages
from vlmcli.images.reader import probe, release_memory, render
from vlmcli.images.source import ImageSource, as_source

__all__ = [
    "ImageInfo",
    "ImageSource",
    "PageSelection",
    "as_source",
    "parse_pages",
    "probe",
    "release_memory",
    "render",
    "render_peak_bytes",
]
