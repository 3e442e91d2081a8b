"""From messages to the parts of a prompt, through the model's own chat template in a sandbox.

The template never sees the user's words, only stand-ins for them. So it cannot run them as Jinja, and what it writes
can be told from what the user wrote: only the former may spell control tokens.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vlmcli.engine.job_protocol import Text
from vlmcli.errors import ModelError, UsageError
from vlmcli.families.formats import FORMATS, STOP_TEXTS
from vlmcli.families.pair import Pair
from vlmcli.models.reader import token_text
from vlmcli.session.request import Message

Outline = tuple[tuple[str, tuple[str, ...]], ...]  # Each message's role, and a stand-in for each of its parts.

_STAND_IN = re.compile("\ue000(\\d+|image)\ue001")
_IMAGE = "\ue000image\ue001"
_TEXT_FORMATS = {"phi3": "phi3", "gemma3": "gemma"}


class _GenerationTag(Extension):
    """Templates mark the assistant's words for training with `{% generation %}`; here it changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = lambda value, **_: json.dumps(value, ensure_ascii=False)
    return environment.from_string(source, {"raise_exception": _raise, "strftime_now": time.strftime})


class Prompter:
    def __init__(self, pair: Pair, chat_template: str | None) -> None:
        self._pair, self._chosen = pair, chat_template
        if chat_template and chat_template not in FORMATS and "{" not in chat_template:
            raise UsageError(f"--chat-template takes Jinja, or one of: {', '.join(sorted(FORMATS))}.")
        family_format = pair.projector.fallback_format if pair.projector else "chatml"
        self._fallback = _TEXT_FORMATS.get(pair.text.architecture, family_format)
        self._own = pair.text.header.text("tokenizer.chat_template")
        self._marker = pair.projector.template_marker if pair.projector else None
        self._render_outline = lru_cache(maxsize=64)(self._render_outline)  # type: ignore[method-assign]

    def render(self, messages: Sequence[Message]) -> tuple[list[Text | None], tuple[str, ...], list[str]]:
        """The prompt's parts with `None` for each image, texts that end an answer, and notices."""
        texts: list[str] = []

        def stand_in(part: object) -> str:
            if not isinstance(part, str):
                return _IMAGE
            if not part.strip():
                return part
            texts.append(part.strip())
            # Outer white space stays visible, so that a template's `trim` still works.
            return f"{part[: -len(part.lstrip())]}\ue000{len(texts) - 1}\ue001{part[len(part.rstrip()) :]}"

        outline = tuple((message.role, tuple(map(stand_in, message.parts))) for message in messages)
        rendered, format_name, notices = self._render_outline(outline)
        parts: list[Text | None] = []
        for index, piece in enumerate(_STAND_IN.split(rendered)):
            if index % 2:
                parts.append(None if piece == "image" else Text(texts[int(piece)], trusted=False))
            elif piece:
                parts.append(Text(piece, trusted=True))
        if not parts or parts[-1] is None:  # The engine has logits only after text.
            parts.append(Text("\n", trusted=True))
        return parts, STOP_TEXTS.get(format_name, ()), list(notices)

    def _render_outline(self, outline: Outline) -> tuple[str, str, tuple[str, ...]]:
        if self._chosen:
            try:
                return self._apply(FORMATS.get(self._chosen, self._chosen), outline), self._chosen, ()
            except TemplateError as error:
                raise UsageError(f"The --chat-template fails: {error}. Correct it, or drop it.") from None
        try:
            if self._own:
                return self._apply(self._own, outline), "", ()
            fault = "has no chat template"
        except TemplateError as error:
            fault = f"has a chat template that fails ({error})"
        try:
            rendered = self._apply(FORMATS[self._fallback], outline)
        except TemplateError as error:
            raise ModelError(f"{self._pair.name} {fault}, and {error}. Give one with --chat-template.") from None
        notice = f"{self._pair.name} {fault}, so the {self._fallback} format is used. --chat-template names another."
        return rendered, self._fallback, (notice,)

    def _apply(self, source: str, outline: Outline) -> str:
        """Templates differ in the form of content that they take, and some have no system role."""
        header = self._pair.text.header
        tokens = {
            name: token_text(header, f"tokenizer.ggml.{name}_id")
            for name in ("bos_token", "eos_token")
            if name in source
        }
        expected = _STAND_IN.findall("".join(part for _, parts in outline for part in parts))
        reason = "it leaves out a part of the prompt"
        for shaped in dict.fromkeys((outline, _without_system_role(outline))):
            for as_list in (True, False) if self._marker else (False, True):
                messages = [self._message(role, parts, as_list) for role, parts in shaped]
                try:
                    rendered = _compiled(source).render(messages=messages, add_generation_prompt=True, **tokens)
                except Exception as error:  # A template is a program, and may fail in any way.
                    reason = str(error).partition("\n")[0] or type(error).__name__
                    continue
                if as_list and self._marker:
                    rendered = rendered.replace(self._marker, _IMAGE)
                if sorted(_STAND_IN.findall(rendered)) == sorted(expected):
                    return rendered
        raise TemplateError(reason)

    def _message(self, role: str, parts: tuple[str, ...], as_list: bool) -> dict[str, object]:
        content: object = "".join(parts)
        if as_list:
            image = {"type": "image"} if self._marker else {"type": "text", "text": _IMAGE}
            content = [image if part == _IMAGE else {"type": "text", "text": part} for part in parts]
        text = "".join(part for part in parts if part != _IMAGE)
        return {"role": role, "content": content, "text": text, "images": _IMAGE * parts.count(_IMAGE)}


def _without_system_role(outline: Outline) -> Outline:
    if len(outline) < 2 or outline[0][0] != "system":
        return outline
    (_, system), (role, first), *rest = outline
    return ((role, (*system, "\n\n", *first)), *rest)
