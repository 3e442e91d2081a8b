"""The files that make up a model, and how work on them reports progress."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Progress = Callable[[str, int, "int | None"], None]
"""Called with a label, the bytes done, and the bytes in all if they are known."""


@dataclass(frozen=True)
class ModelFiles:
    """A language model (its first shard, if it has several) and its projector."""

    model: Path
    mmproj: Path | None
