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
    next_frame: ImageInfo | None = None  # In a prompt: the frame that the encoder merges with this one.

    @property
    def size(self) -> Size:
        return Size(*self.info.size)

    @property
    def frames(self) -> tuple[ImageInfo, ...]:
        return (self.info, self.next_frame) if self.next_frame else (self.info,)
