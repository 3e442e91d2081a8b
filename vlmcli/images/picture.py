"""An image as a part of a request."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.families.geometry import Size
from vlmcli.images.info import ImageInfo


@dataclass(frozen=True)
class Picture:
    info: ImageInfo
    detail: str | None = None  # In place of the request's own.
    tokens: int | None = None  # From an earlier plan, whose view it keeps: the job fails rather than shrink it.

    @property
    def size(self) -> Size:
        return Size(*self.info.size)
