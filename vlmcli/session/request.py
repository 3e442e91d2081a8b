"""One thing to ask the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vlmcli.engine.job_protocol import Passage
from vlmcli.errors import UsageError
from vlmcli.images import ImageInfo, cropped, image_record
from vlmcli.images.picture import Picture
from vlmcli.record import ImageRecord
from vlmcli.settings import Settings

DEFAULT_PROMPT = "Describe this image."
MEDIA_MARKER = "<__media__>"


class Excerpt(str):
    """Words of a document that stand in the prompt, and are no part of the question."""


@dataclass(frozen=True)
class Message:
    """`role` is system, user or assistant."""

    role: str
    parts: tuple[str | Picture, ...]

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str) and not isinstance(part, Excerpt))

    def seen_as(self, images: Sequence[ImageRecord]) -> Message:
        """With its pictures held to the sizes of a plan. A clip's frames that the plan has left out stay out."""
        parts: list[str | Picture] = []
        rest = list(images)
        for part in self.parts:
            if isinstance(part, str):
                parts.append(part)
            elif rest and rest[0].time_s == image_record(part.info).time_s:
                parts.append(replace(part, tokens=rest.pop(0).tokens))
        return Message(self.role, tuple(parts))


@dataclass(frozen=True)
class Request:
    """Of `settings`, only those in `QUESTION_SETTINGS` may differ from the runner's own.

    With an empty `draft`, the answer is guessed from its own earlier text, which is faster and changes only rounding.
    With a page's passages, a model that writes DocTags gives only their kinds and their order.
    """

    messages: tuple[Message, ...]
    settings: Settings
    draft: tuple[Passage, ...] | None = None
    revisited: bool = False  # Its images will be asked about again, so the state after them is worth storing.
    limit_name: str = "-n"  # What the asker calls `max_tokens`.

    @property
    def pictures(self) -> list[Picture]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Picture)]

    @property
    def prompt(self) -> str | None:
        return next((message.text for message in reversed(self.messages) if message.role == "user"), None)

    def with_pictures(self, change: Callable[[Picture], Picture]) -> Request:
        def parts(message: Message) -> tuple[str | Picture, ...]:
            return tuple(part if isinstance(part, str) else change(part) for part in message.parts)

        return replace(self, messages=tuple(Message(message.role, parts(message)) for message in self.messages))

    def of_box(self, box: tuple[int, int, int, int]) -> Request:
        """The same question about a part of its one image, at one look."""
        part = self.with_pictures(lambda picture: Picture(cropped(picture.info, box), picture.detail))
        return replace(part, settings=replace(self.settings, fit="shrink", time=None))


def user_message(images: Sequence[ImageInfo], prompt: str | None, settings: Settings) -> Message:
    """Images come before the text, unless `--markers` lets the prompt place them."""
    if not prompt and not images:
        raise UsageError("There is nothing to answer. Give an image, a prompt with -p, or both.")
    text, pictures = prompt or DEFAULT_PROMPT, [_picture(info, settings) for info in images]
    if not settings.markers or MEDIA_MARKER not in text:
        return Message("user", (*pictures, text))
    first, *rest = text.split(MEDIA_MARKER)
    if len(rest) != len(pictures):
        raise UsageError(f"The prompt has {len(rest)} {MEDIA_MARKER} markers for {len(pictures)} images. Match them.")
    return Message("user", (first, *(part for pair in zip(pictures, rest, strict=True) for part in pair)))


def _picture(info: ImageInfo, settings: Settings) -> Picture:
    """A clip is understood from many frames, and not from fine ones."""
    return Picture(info, detail="low" if info.time_s is not None and settings.detail == "auto" else None)


def question(images: Sequence[ImageInfo], prompt: str | None, settings: Settings) -> Request:
    system = (Message("system", (settings.system_prompt,)),) if settings.system_prompt else ()
    return Request((*system, user_message(images, prompt, settings)), settings)
