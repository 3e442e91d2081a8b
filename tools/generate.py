"""Writes the files that follow from the program's declarations: `python -m tools.generate`."""

from __future__ import annotations

from pathlib import Path

from tools import keywords, reference

ROOT = Path(__file__).parents[1]
GENERATED = {"docs/reference.md": reference.render, "vlmcli/api/keywords.py": keywords.render}

if __name__ == "__main__":
    for name, render in GENERATED.items():
        (ROOT / name).write_bytes(render().encode())
