"""From messages to the parts of a prompt, through the model's own chat template in a sandbox.

The template sees only placeholders for the user's text. So it cannot run that text as Jinja, and its own output stays
distinguishable: only that is parsed for control tokens.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vlmcli.engine.job_protocol import Text, Thought
from vlmcli.errors import ContextError, ModelError, UsageError
from vlmcli.families.formats import FORMATS, STOP_TEXTS
from vlmcli.families.pair import Pair
from vlmcli.images.picture import Picture
from vlmcli.models.reader import missing_tokens, token_text
from vlmcli.session.request import Message, Request
from vlmcli.settings import Settings

Outline = tuple[tuple[str, tuple[str, ...]], ...]  # Each message's role, and a stand-in for each of its parts.

_STAND_IN = re.compile("\ue000(\\d+|image)\ue001")
_IMAGE = "\ue000image\ue001"
_PLAIN_WORDS = re.compile(r"[\w .,-]*")
# By the start of the architecture's name; the first that fits.
_TEXT_FORMATS = {"phi3": "phi3", "gemma4": "gemma4", "gemma": "gemma"}
_THOUGHT_TAGS = (
    ("<think>", "</think>"),
    ("<|channel>thought\n", "<channel|>"),
    ("[THINK]", "[/THINK]"),
    ("<mm:think>", "</mm:think>"),
    ("<seed:think>", "</seed:think>"),
    ("◁think▷", "◁/think▷"),
)

MAX_PROMPT_BYTES = 1 << 20
MAX_MESSAGES = 2000
_BYTES_PER_CELL = 16  # Four times what prose takes. A longer text is refused without being tokenized.
_ALWAYS_COUNTED_BYTES = 1 << 16


class Markup(str):
    """vlmcli's own text in a message, which is parsed for control tokens as the template's is."""


@dataclass(frozen=True)
class Prompt:
    """`parts` has `None` for each of `pictures`, and `stop` the texts that end an answer."""

    parts: list[Text | None]
    stop: tuple[str, ...]
    thought: Thought | None
    notices: list[str]
    pictures: Sequence[Picture] = ()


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
        formats = (name for start, name in _TEXT_FORMATS.items() if pair.text.architecture.startswith(start))
        self._fallback = next(formats, family_format)
        self._own = pair.text.header.text("tokenizer.chat_template")
        self._marker = pair.projector.template_marker if pair.projector else None
        self._render_outline = lru_cache(maxsize=64)(self._render_outline)  # type: ignore[method-assign]

    def prompt(self, request: Request) -> Prompt:
        self._check_size(request)
        settings = request.settings
        texts: list[str] = []

        def stand_in(part: object) -> str:
            if not isinstance(part, str):
                return _IMAGE
            if isinstance(part, Markup) or not part.strip():
                return str(part)
            texts.append(part.strip())
            # Outer white space stays visible, so that a template's `trim` still works.
            return f"{part[: -len(part.lstrip())]}\ue000{len(texts) - 1}\ue001{part[len(part.rstrip()) :]}"

        outline = tuple((one.role, tuple(map(stand_in, self._without_thought(one)))) for one in request.messages)
        variables, thinks = _template_variables(settings)
        rendered, format_name, notices = self._render_outline(outline, _encoded(variables, stand_in))
        rendered, thought = self._with_thought(rendered, thinks, settings.reasoning_budget)
        if thinks and thought is None:
            notices += (f"{self._pair.name} does not think before it answers, so --reasoning on changes nothing.",)
        parts: list[Text | None] = []
        for index, piece in enumerate(_STAND_IN.split(rendered)):
            if index % 2:
                parts.append(None if piece == "image" else Text(texts[int(piece)], trusted=False))
            elif piece:
                parts.append(Text(piece, trusted=True))
        if not parts or parts[-1] is None:  # The engine has logits only after text.
            parts.append(Text("\n", trusted=True))
        return Prompt(parts, STOP_TEXTS.get(format_name, ()), thought, list(notices), request.pictures)

    def _check_size(self, request: Request) -> None:
        """Tokenizing takes some fifty times a text's size in memory, so what cannot fit is refused before that."""
        context = request.settings.ctx_size or self._pair.text.trained_context
        most = min(MAX_PROMPT_BYTES, max(_ALWAYS_COUNTED_BYTES, _BYTES_PER_CELL * context))
        parts = [part for message in request.messages for part in message.parts if isinstance(part, str)]
        size = sum(len(part) if len(part) > most else len(part.encode(errors="replace")) for part in parts)
        if size > most:
            limit = "a prompt" if most == MAX_PROMPT_BYTES else f"a context of {context} tokens"
            message = f"The prompt has {size:,} bytes of text, and the limit for {limit} is {most:,}. Send less."
            raise ContextError(message, max(size // 4, context + 1), context)
        if len(parts) > MAX_MESSAGES:
            message = (
                f"The prompt has {len(parts):,} messages and parts, and the limit is {MAX_MESSAGES:,}. Send fewer."
            )
            raise ContextError(message, context + 1, context)

    @property
    def _source(self) -> str:
        return self._chosen or self._own

    @cached_property
    def _tags(self) -> tuple[str, str] | None:
        """A model may think although its template says nothing of it. Then its vocabulary has the tags."""
        named = (tags for tags in _THOUGHT_TAGS if any(tag.strip() in self._source for tag in tags))
        usual = _THOUGHT_TAGS[0]
        return next(named, None) or (None if missing_tokens(self._pair.text.header, usual) else usual)

    def _without_thought(self, message: Message) -> Sequence[object]:
        """Some clients send an earlier answer back with its reasoning."""
        if message.role == "assistant" and self._tags and self._tags[1] in message.text:
            return [message.text.rpartition(self._tags[1])[2].lstrip()]
        return message.parts

    def _with_thought(self, rendered: str, thinks: bool, budget: int | None) -> tuple[str, Thought | None]:
        """The prompt ends in an open reasoning tag only if reasoning is on, even if the template has no switch."""
        if self._tags is None:
            return rendered, None
        opening, closing = self._tags
        on_own_lines = re.search(re.escape(opening) + r"(\n|\\n)", self._source)
        if on_own_lines:
            opening, closing = f"{opening}\n", f"\n{closing}\n\n"
        opened = rendered.rstrip().endswith(opening.strip())
        if not thinks:
            return rendered + closing * opened, Thought(opening, closing, opened=False, budget=0)
        if not opened and "enable_thinking" in self._source and not rendered.rstrip().endswith(closing.strip()):
            rendered, opened = rendered + opening, True
        return rendered, Thought(opening, closing, opened, None if budget == -1 else budget)

    def _render_outline(self, outline: Outline, variables: str) -> tuple[str, str, tuple[str, ...]]:
        if self._chosen:
            try:
                return self._apply(FORMATS.get(self._chosen, self._chosen), outline, variables), self._chosen, ()
            except TemplateError as error:
                raise UsageError(f"The --chat-template fails: {error}. Correct it, or drop it.") from None
        try:
            if self._own:
                return self._apply(self._own, outline, variables), "", ()
            fault = "has no chat template"
        except TemplateError as error:
            fault = f"has a chat template that fails ({error})"
        try:
            rendered = self._apply(FORMATS[self._fallback], outline, variables)
        except TemplateError as error:
            raise ModelError(f"{self._pair.name} {fault}, and {error}. Give one with --chat-template.") from None
        notice = f"{self._pair.name} {fault}, so the {self._fallback} format is used. --chat-template names another."
        return rendered, self._fallback, (notice,)

    def _apply(self, source: str, outline: Outline, variables: str) -> str:
        """Templates differ in the form of content that they take, and some have no system role."""
        header = self._pair.text.header
        tokens = {
            name: token_text(header, f"tokenizer.ggml.{name}_id")
            for name in ("bos_token", "eos_token")
            if name in source
        }
        expected = _STAND_IN.findall("".join(part for _, parts in outline for part in parts))
        of_variables = set(_STAND_IN.findall(variables))
        reason = "it leaves out a part of the prompt"
        for shaped in dict.fromkeys((outline, _without_system_role(outline))):
            for as_list in (True, False) if self._marker else (False, True):
                messages = [self._message(role, parts, as_list) for role, parts in shaped]
                try:
                    rendered = _compiled(source).render(
                        json.loads(variables), messages=messages, add_generation_prompt=True, **tokens
                    )
                except Exception as error:  # A template is a program, and may fail in any way.
                    reason = str(error).partition("\n")[0] or type(error).__name__
                    continue
                if as_list and self._marker:
                    rendered = rendered.replace(self._marker, _IMAGE)
                if sorted(one for one in _STAND_IN.findall(rendered) if one not in of_variables) == sorted(expected):
                    return rendered
        raise TemplateError(reason)

    def _message(self, role: str, parts: tuple[str, ...], as_list: bool) -> dict[str, object]:
        content: object = "".join(parts)
        if as_list:
            image = {"type": "image"} if self._marker else {"type": "text", "text": _IMAGE}
            content = [image if part == _IMAGE else {"type": "text", "text": part} for part in parts]
        text = "".join(part for part in parts if part != _IMAGE)
        return {"role": role, "content": content, "text": text, "images": _IMAGE * parts.count(_IMAGE)}


def _template_variables(settings: Settings) -> tuple[dict[str, Any], bool]:
    """With whether the model is to think. Some templates tell a switch that is off from one that is left out: null."""
    variables = dict(settings.chat_template_kwargs or {})
    switch = variables.pop("enable_thinking", settings.reasoning == "on")
    thinks = bool(settings.reasoning == "on" if switch is None else switch) and settings.reasoning_budget != 0
    return variables | ({"enable_thinking": thinks} if thinks or switch is not None else {}), thinks


def _encoded(variables: dict[str, Any], stand_in: Callable[[str], str]) -> str:
    """As JSON. A template may compare plain words; any other text of the user's gets a stand-in, as a message does."""

    def guarded(match: re.Match[str]) -> str:
        text = json.loads(match[0])
        return match[0] if _PLAIN_WORDS.fullmatch(text) else json.dumps(stand_in(text), ensure_ascii=False)

    try:
        source = json.dumps(variables)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"--chat-template-kwargs must be plain JSON: {error}.") from None
    if len(source) > _ALWAYS_COUNTED_BYTES:
        raise UsageError(f"--chat-template-kwargs is over the limit of {_ALWAYS_COUNTED_BYTES:,} bytes. Shorten it.")
    return re.sub(r'"(?:[^"\\]|\\.)*"', guarded, source)


def _without_system_role(outline: Outline) -> Outline:
    if len(outline) < 2 or outline[0][0] != "system":
        return outline
    (_, system), (role, first), *rest = outline
    return ((role, (*system, "\n\n", *first)), *rest)
