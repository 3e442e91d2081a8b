"""A case that compares its image with an earlier one."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from vlmcli.check.suite import Case
from vlmcli.errors import InputError
from vlmcli.images import ImageInfo, as_source, cropped, image_record, original_box
from vlmcli.images.info import Box
from vlmcli.images.picture import Picture
from vlmcli.machine import free_ram_bytes, resident_bytes
from vlmcli.record import Record
from vlmcli.session.items import selected_pages
from vlmcli.session.request import Message, Request, question
from vlmcli.settings import Settings

_DESCRIBE = "What is the difference between the image before and the image after?"


@dataclass(frozen=True)
class Comparison:
    before: ImageInfo
    after: ImageInfo
    regions: list[Box]

    @classmethod
    def of(cls, case: Case, settings: Settings, held_bytes: int | None) -> Comparison:
        """`held_bytes` is what the budget is charged with already; `None` stands for this process and its children."""
        from vlmcli.check.changes import changed_regions

        assert case.baseline
        pictures = []
        for path in (case.baseline, *case.images):
            first, *others = selected_pages(as_source(path), case.pages, settings)
            if others:
                raise InputError(f"{path} has several pages or frames. Choose one to compare, with pages.")
            pictures.append(first)
        before, after = pictures
        free = free_ram_bytes()
        if settings.ram:
            held = resident_bytes(os.getpid()) if held_bytes is None else held_bytes
            free = min(free, max(0, settings.ram.of(free) - held))
        regions = changed_regions(before, after, case.tolerance, free)
        moving = next((info for info in pictures if info.is_animated or info.time_s is not None), None)
        if moving and not regions and before.source.sha256() != after.source.sha256():
            raise InputError(f"{moving.name} has several frames, and compare takes still pictures. Save one frame.")
        return cls(before, after, regions)

    @property
    def summary(self) -> str:
        if self.before.size != self.after.size:
            before, after = ("x".join(map(str, info.size)) for info in (self.before, self.after))
            return f"The pictures differ in size: {before} before, {after} after."
        places = (",".join(map(str, original_box(self.after, box))) for box in self.regions)
        return f"The pictures differ within {' and '.join(places)}." if self.regions else "The pictures are the same."

    def record(self, prompt: str | None) -> Record:
        """For a case that is decided without a model."""
        images = [image_record(self.before), image_record(self.after)]
        return Record(prompt=prompt, text="", finish_reason="stop", images=images, attempts=0)

    def request(self, prompt: str | None, settings: Settings) -> Request:
        """Each changed region from both pictures, at their own resolution."""
        parts: list[str | Picture] = []
        for left, top, right, bottom in self.regions:
            for label, info in (("Before:", self.before), ("After:", self.after)):
                if left < info.width and top < info.height:
                    parts += (
                        label,
                        Picture(cropped(info, (left, top, min(right, info.width), min(bottom, info.height)))),
                    )
        asked = question([], prompt or _DESCRIBE, replace(settings, markers=False, fit="shrink"))
        *system, last = asked.messages
        return replace(asked, messages=(*system, Message("user", (*parts, *last.parts))))
