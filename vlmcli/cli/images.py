"""Images as `run` and `plan` take them."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from vlmcli.errors import UsageError
from vlmcli.images import ImageSource, as_source

ImageOpt = Annotated[
    list[str] | None, typer.Option("--image", metavar="FILE", help="An image, or several separated by commas.")
]


def image_names(arguments: Sequence[str] | None, options: Sequence[str] | None) -> list[str]:
    """A comma separates images only in `--image`, and only if no file has the whole name."""
    listed = [[value] if os.path.exists(value) else value.split(",") for value in options or ()]
    return [*(arguments or ()), *(name for names in listed for name in names)]


def sources_of(names: Sequence[str]) -> list[ImageSource]:
    if names.count("-") > 1:
        raise UsageError("Only one image can come from stdin. Give - once.")
    if "-" in names and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("- reads an image from stdin, but nothing is piped in. Try: cat a.png | vlmcli run -")
    return [as_source(sys.stdin.buffer.read(), "-") if name == "-" else as_source(name) for name in names]
