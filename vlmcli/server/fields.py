"""From the fields of a chat completion request to settings and messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from vlmcli.errors import UsageError
from vlmcli.server.failures import ApiError, invalid, unsupported
from vlmcli.settings import Settings

Value = TypeVar("Value")

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_DETAILS = {"auto": None, "low": "low", "high": "high", "original": "auto"}  # A client's auto leaves it to the server.
_KINDS = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}
_MOST_STOPS, _LONGEST_STOP = 16, 256

_NUMBERS = {
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "temperature": "temp",
    "top_p": "top_p",
    "seed": "seed",
    "top_logprobs": "top_logprobs",
    "top_k": "top_k",
    "min_p": "min_p",
    "repeat_penalty": "repeat_penalty",
}
# What an answer without them would betray: each with the values that ask for nothing.
_REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "tools": (([],), "This server does not call tools. For structured answers, use response_format."),
    "functions": (([],), "This server does not call functions. For structured answers, use response_format."),
    "tool_choice": (("none", "auto"), "This server does not call tools. Drop tool_choice."),
    "function_call": (("none", "auto"), "This server does not call functions. Drop function_call."),
    "n": ((1,), "This server gives one choice, so n must be 1. Send the request again with another seed."),
    "modalities": ((["text"],), "This server answers in text only. Drop modalities."),
    "audio": ((), "This server answers in text only. Drop audio."),
    "web_search_options": ((), "This server does not search the web. Drop web_search_options."),
}
_READ = ("messages", "stream", "stream_options", "stop", "logprobs", "response_format")
# These are about accounts, storage and routing, and change no answer.
_BOOKKEEPING = (
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_KNOWN = {*_NUMBERS, *_REFUSED, *_READ, *_BOOKKEEPING}


@dataclass(frozen=True)
class ImagePart:
    name: str  # Its place in the request, such as messages[0].content[1].
    url: str
    detail: str | None


@dataclass(frozen=True)
class Fields:
    messages: list[tuple[str, list[str | ImagePart]]]
    settings: Settings
    stream: bool
    include_usage: bool
    notices: list[str]

    @property
    def images(self) -> list[ImagePart]:
        return [part for _, parts in self.messages for part in parts if isinstance(part, ImagePart)]


def read_fields(document: object, defaults: Settings) -> Fields:
    given = {name: value for name, value in _typed(document, dict, "The body").items() if value is not None}
    for name, (harmless, message) in _REFUSED.items():
        if name in given and given[name] not in harmless:
            raise unsupported(name, message)
    listed = _typed(given.get("messages"), list, "messages")
    messages = [_message(message, f"messages[{index}]") for index, message in enumerate(listed)]
    if not messages:
        raise invalid("messages", "must hold at least one message")
    if defaults.system_prompt and all(role != "system" for role, _ in messages):
        messages.insert(0, ("system", [defaults.system_prompt]))
    options = _typed(given.get("stream_options", {}), dict, "stream_options")
    ignored = [name for name, value in given.items() if value and name not in _KNOWN]
    return Fields(
        messages,
        _settings(given, defaults),
        stream=_typed(given.get("stream", False), bool, "stream"),
        include_usage=_typed(options.get("include_usage") or False, bool, "stream_options.include_usage"),
        notices=[f"This server ignores {', '.join(ignored)}."] if ignored else [],
    )


def _typed(value: object, kind: type[Value], name: str) -> Value:
    if not isinstance(value, kind):
        raise invalid(name, f"must be {_KINDS[kind]}")
    return value


def _one_of(value: object, table: Mapping[str, Value], name: str) -> Value:
    if not isinstance(value, str) or value not in table:
        raise invalid(name, f"must be one of {', '.join(table)}")
    return table[value]


def _message(value: object, name: str) -> tuple[str, list[str | ImagePart]]:
    message = _typed(value, dict, name)
    if message.get("role") in ("tool", "function") or message.get("tool_calls") or message.get("function_call"):
        raise unsupported(name, f"{name} belongs to a tool call, and this server does not call tools. Drop it.")
    role, content = _one_of(message.get("role"), _ROLES, f"{name}.role"), message.get("content")
    if content is None and role == "assistant":
        content = message.get("refusal") or ""
    if isinstance(content, str):
        return role, [content]
    if not isinstance(content, list) or not content:
        raise invalid(f"{name}.content", "must be a string, or an array of at least one part")
    parts: list[str | ImagePart] = []
    for index, listed in enumerate(content):
        part = _part(listed, role, f"{name}.content[{index}]")
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += "\n" + part
        else:
            parts.append(part)
    return role, parts


def _part(value: object, role: str, name: str) -> str | ImagePart:
    part = _typed(value, dict, name)
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return _typed(part.get(kind), str, f"{name}.{kind}")
    if kind != "image_url":
        raise invalid(f"{name}.type", "must be text or image_url")
    if role != "user":
        raise invalid(name, "is an image, which only a user message may hold")
    image = part.get("image_url")
    image = {"url": image} if isinstance(image, str) else _typed(image, dict, f"{name}.image_url")
    detail = _one_of(image.get("detail") or "auto", _DETAILS, f"{name}.image_url.detail")
    return ImagePart(name, _typed(image.get("url"), str, f"{name}.image_url.url"), detail)


def _settings(given: dict[str, Any], defaults: Settings) -> Settings:
    """Types are checked here first: the settings take a string for a schema as the name of a file."""
    settings = defaults
    for name, setting in _NUMBERS.items():
        if name in given:
            number = given[name]
            if isinstance(number, bool) or not isinstance(number, (int, float)):
                raise invalid(name, "must be a number")
            settings = _updated(settings, setting, int(number) if number == int(number) else number, name)
    if "logprobs" in given:
        settings = replace(settings, logprobs=_typed(given["logprobs"], bool, "logprobs"))
    stop = _stop_texts(given.get("stop", []))
    schema = _schema(_typed(given.get("response_format", {"type": "text"}), dict, "response_format"))
    if schema is None:
        return _updated(settings, "stop", stop or None, "stop")
    if any(stop):
        raise invalid("stop", "could cut the JSON that response_format asks for. Drop one of them")
    settings = replace(settings, stop=(), ignore_eos=False, choices=None)
    return _updated(settings, "schema", schema, "response_format").checked()


def _updated(settings: Settings, setting: str, value: object, name: str) -> Settings:
    try:
        return settings.updated({setting: value}, lambda _: name)
    except UsageError as error:
        raise ApiError(400, "invalid_value", str(error), name) from None
    except RecursionError:
        raise invalid(name, "nests too deeply") from None


def _stop_texts(value: object) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if len(texts) > _MOST_STOPS or not all(isinstance(text, str) and len(text) <= _LONGEST_STOP for text in texts):
        raise invalid("stop", f"must be up to {_MOST_STOPS} strings of up to {_LONGEST_STOP} characters")
    return texts


def _schema(response_format: dict[str, Any]) -> dict[str, Any] | None:
    kind = response_format.get("type")
    if kind in ("text", "json_object"):
        return None if kind == "text" else {"type": "object"}
    if kind != "json_schema":
        raise invalid("response_format.type", "must be text, json_object or json_schema")
    name = "response_format.json_schema"
    described = _typed(response_format.get("json_schema"), dict, name)
    return _typed(described.get("schema", {"type": "object"}), dict, f"{name}.schema")
