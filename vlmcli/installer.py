"""Commands that install into vlmcli's own environment, which is often not the one that a bare `pip` belongs to."""

from __future__ import annotations

import importlib.util
import sys


def install_command(arguments: str) -> str:
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    if importlib.util.find_spec("pip"):
        return f"{python} -m pip install {arguments}"
    return f"uv pip install {arguments} --python {python}"  # Environments that uv makes have no pip.
