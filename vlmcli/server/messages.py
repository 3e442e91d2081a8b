"""A request's messages, in the formats of chat completions, responses and Ollama.

Few vision models' templates support tools. So an earlier call becomes assistant text, and its result user text.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from vlmcli.server.documents import JsonObject, one_of, present, typed, unread
from vlmcli.server.failures import invalid, unsupported

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TOOL_ROLES = ("tool", "function")
_DETAILS = {"auto": None, "low": "low", "high": "high", "original": "auto"}  # A client's auto leaves it to the server.
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_URL_KEYS = dict.fromkeys(("image_url", "input_image", "computer_screenshot"), "image_url") | {"video_url": "video_url"}
# Besides what is read: what clients copy from an earlier response. An earlier thought is left out on purpose.
_MESSAGE_KEYS = (
    *("role", "content", "images", "refusal", "type", "id", "status", "phase", "annotations", "parsed"),
    *("reasoning", "reasoning_content", "cache_control", "tool_calls", "function_call"),
)


@dataclass(frozen=True)
class ImagePart:
    name: str  # Its place in the request, such as messages[0].content[1].
    url: str
    detail: str | None = None


ClientMessage = tuple[str, list[str | ImagePart]]


def read_messages(listed: object, name: str, ignored: list[str]) -> list[ClientMessage]:
    """Keys that have no effect are added to `ignored`."""
    turns: list[ClientMessage] = []
    tools: dict[str, str] = {}  # The name of each call's tool, by the call's id.
    follows_tool = False
    for index, value in enumerate(typed(listed, list, name)):
        place = f"{name}[{index}]"
        message = present(value, place)
        if message.get("type") == "reasoning":
            continue
        is_tool = message.get("role") in _TOOL_ROLES or "call_id" in message
        if not is_tool:
            role, parts = _turn(message, place, tools)
            ignored += unread(message, _MESSAGE_KEYS, f"{name}[].")
        elif "role" in message or str(message.get("type")).endswith("_output"):
            role, parts = "user", _result(message, place, tools)
        else:
            role, parts = "assistant", [_call(message, place, tools)]
        if (is_tool or follows_tool) and turns and turns[-1][0] == role:  # Some templates demand that roles alternate.
            _extend(turns[-1][1], parts)
        else:
            turns.append((role, parts))
        follows_tool = is_tool
    if not turns:
        raise invalid(name, "must hold at least one message")
    return turns


def _turn(message: JsonObject, name: str, tools: dict[str, str]) -> ClientMessage:
    role, content = one_of(message.get("role"), _ROLES, f"{name}.role"), message.get("content")
    parts = _images_beside(message, name)
    calls = typed(message.get("tool_calls", []), list, f"{name}.tool_calls")
    places = {f"{name}.tool_calls[{index}]": call for index, call in enumerate(calls)}
    places |= {f"{name}.function_call": message["function_call"]} if message.get("function_call") else {}
    if content is None and (role == "assistant" or parts):
        content = message.get("refusal", "")
    if content or not places:
        _extend(parts, _content(content, f"{name}.content"))
    _extend(parts, [_call(present(call, place), place, tools) for place, call in places.items()])
    if role != "user" and (image := next((part for part in parts if isinstance(part, ImagePart)), None)):
        raise invalid(image.name, "is an image, which only a user's or a tool's message may hold")
    return role, parts


def _call(call: JsonObject, name: str, tools: dict[str, str]) -> str:
    inner = next((present(call[key], f"{name}.{key}") for key in ("function", "custom") if key in call), call)
    tool = typed(inner.get("name", str(call.get("type")).removesuffix("_call")), str, f"{name}.name")
    tools[str(call.get("call_id", call.get("id")))] = tool
    given = next((inner[key] for key in ("arguments", "input", "action", "actions") if key in inner), "")
    return f"I call the tool {tool}({given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)})."


def _result(message: JsonObject, name: str, tools: dict[str, str]) -> list[str | ImagePart]:
    key = "content" if "role" in message else "output"
    tool = tools.get(str(message.get("call_id", message.get("tool_call_id")))) or message.get("name")
    parts: list[str | ImagePart] = [f"The tool {tool} returned:" if isinstance(tool, str) else "A tool returned:"]
    _extend(parts, _images_beside(message, name))
    if isinstance(content := message.get(key), dict):
        parts.append(_part(present(content, f"{name}.{key}"), f"{name}.{key}"))
    elif content:
        _extend(parts, _content(content, f"{name}.{key}"))
    return parts


def _images_beside(message: JsonObject, name: str) -> list[str | ImagePart]:
    images = typed(message.get("images", []), list, f"{name}.images")
    return [_inline(one, f"{name}.images[{index}]") for index, one in enumerate(images)]


def _content(content: object, name: str) -> list[str | ImagePart]:
    if isinstance(content, str):
        return [content]
    if not isinstance(content, list) or not content:
        raise invalid(name, "must be a string, or an array of at least one part")
    return [_part(present(part, f"{name}[{index}]"), f"{name}[{index}]") for index, part in enumerate(content)]


def _extend(parts: list[str | ImagePart], more: list[str | ImagePart]) -> None:
    for part in more:
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += "\n" + part
        else:
            parts.append(part)


def _part(part: JsonObject, name: str) -> str | ImagePart:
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
