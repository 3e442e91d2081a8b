"""The decoders that run in the helper process. Only that process imports the modules of this package.

Each is named after its format, and has `render(info, size, box)` and one of `probe`, `pages` and `frames`.
"""

from __future__ import annotations

from typing import NamedTuple

from vlmcli.system.units import MIB


class Decoder(NamedTuple):
    library: str
    package: str
    extra: str | None
    resident_bytes: int  # Python with Pillow and the library loaded.


DECODERS = {
    "PDF": Decoder("pypdfium2", "pypdfium2", "pdf", 36 * MIB),
    "HEIF": Decoder("pillow_heif", "pillow-heif", None, 31 * MIB),
    "SVG": Decoder("resvg_py", "resvg-py", "svg", 34 * MIB),
    "JXL": Decoder("pillow_jxl", "pillow-jxl-plugin", "jxl", 34 * MIB),
    "RAW": Decoder("rawpy", "rawpy", "raw", 40 * MIB),
    "VIDEO": Decoder("av", "av", "video", 56 * MIB),
    "ANIMATION": Decoder("PIL", "pillow", None, 27 * MIB),
    "RASTER": Decoder("PIL", "pillow", None, 27 * MIB),
}
