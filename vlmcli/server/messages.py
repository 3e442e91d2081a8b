"""A request's messages, in the spellings of chat completions, of responses and of Ollama."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.server.documents import Json, one_of, present, typed, unread
from vlmcli.server.failures import invalid, unsupported

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_DETAILS = {"auto": None, "low": "low", "high": "high", "original": "auto"}  # A client's auto leaves it to the server.
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_URL_KEYS = {"image_url": "image_url", "input_image": "image_url", "video_url": "video_url"}
# Besides what is read: what clients copy from an earlier response. An earlier thought is left out on purpose.
_MESSAGE_KEYS = (
    *("role", "content", "images", "refusal", "type", "id", "status", "phase", "annotations", "parsed"),
    *("reasoning", "reasoning_content", "cache_control"),
)


@dataclass(frozen=True)
class ImagePart:
    name: str  # Its place in the request, such as messages[0].content[1].
    url: str
    detail: str | None = None


ClientMessage = tuple[str, list[str | ImagePart]]


def read_messages(listed: object, name: str, ignored: list[str]) -> list[ClientMessage]:
    """Keys that have no effect are added to `ignored`."""
    turns = []
    for index, value in enumerate(typed(listed, list, name)):
        message = present(value, f"{name}[{index}]")
        if message.get("type") != "reasoning":
            turns.append(_turn(message, f"{name}[{index}]"))
            ignored += unread(message, _MESSAGE_KEYS, f"{name}[].")
    if not turns:
        raise invalid(name, "must hold at least one message")
    return turns


def _turn(message: Json, name: str) -> ClientMessage:
    called = message.get("tool_calls") or message.get("function_call") or "call_id" in message
    if called or message.get("role") in ("tool", "function"):
        raise unsupported(name, f"{name} belongs to a tool call, and this server does not call tools. Drop it.")
    role, content = one_of(message.get("role"), _ROLES, f"{name}.role"), message.get("content")
    images = typed(message.get("images", []), list, f"{name}.images")
    parts: list[str | ImagePart] = [_inline(one, f"{name}.images[{index}]") for index, one in enumerate(images)]
    if content is None and (role == "assistant" or images):
        content = message.get("refusal", "")
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list) or not content:
        raise invalid(f"{name}.content", "must be a string, or an array of at least one part")
    for index, listed in enumerate(content):
        part = _part(present(listed, f"{name}.content[{index}]"), f"{name}.content[{index}]")
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += "\n" + part
        else:
            parts.append(part)
    if role != "user" and (image := next((part for part in parts if isinstance(part, ImagePart)), None)):
        raise invalid(image.name, "is an image, which only a user message may hold")
    return role, parts


def _part(part: Json, name: str) -> str | ImagePart:
    kind = str(part.get("type"))
    if key := _TEXT_KEYS.get(kind):
        return typed(part.get(key), str, f"{name}.{key}")
    file = present(part.get("file"), f"{name}.file") if kind == "file" else part
    if "file_id" in file:
        raise unsupported(name, f"{name} names an uploaded file, and this server keeps none. Send its content.")
    if key := _URL_KEYS.get(kind):
        nested = not isinstance(part.get(key), str)
        image, place = (present(part.get(key), f"{name}.{key}"), f"{name}.{key}") if nested else (part, name)
        detail = one_of(image.get("detail") or "auto", _DETAILS, f"{place}.detail")
        return ImagePart(name, typed(image.get("url" if nested else key), str, f"{name}.{key}.url"), detail)
    if kind not in ("file", "input_file"):
        raise invalid(f"{name}.type", "must be that of a text, an image or a file")
    if "file_url" in file:
        return ImagePart(name, typed(file["file_url"], str, f"{name}.file_url"))
    return _inline(typed(file.get("file_data"), str, f"{name}.file_data"), name)


def _inline(content: object, name: str) -> ImagePart:
    """A URL, or base64 by itself, which never holds a colon."""
    text = typed(content, str, name)
    return ImagePart(name, text if ":" in text[:16] else f"data:;base64,{text}")
