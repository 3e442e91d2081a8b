"""Commands that install into vlmcli's own environment, which is often not the one that a bare `pip` belongs to."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path


def install_command(arguments: str) -> str:
    if _has_pip():
        return f"{quoted(sys.executable)} -m pip install {arguments}"
    return f"uv pip install {arguments} --python {quoted(sys.executable)}"


def extra_index(url: str) -> str:
    """uv would stop at the first index that knows the package, even if that lacks the version."""
    return f"--extra-index-url {url}" + ("" if _has_pip() else " --index-strategy unsafe-best-match")


def installed_from(package: str) -> Path | None:
    """The wheel or folder on this machine that a package was installed from."""
    import json
    from importlib.metadata import PackageNotFoundError, distribution
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    try:
        url = urlsplit(json.loads(distribution(package).read_text("direct_url.json") or "")["url"])
    except (PackageNotFoundError, ValueError, KeyError):
        return None
    return Path(url2pathname(url.path)) if url.scheme == "file" else None


def quoted(path: str) -> str:
    return f'"{path}"' if " " in path else path


def _has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None  # Environments that uv makes have none.
