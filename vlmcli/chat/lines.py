"""What a line of the chat means: a command, dragged-in files, or a message."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from urllib.parse import urlsplit

from vlmcli.errors import UsageError
from vlmcli.images import formats

# Each command with its argument and its help.
COMMANDS = {
    "image": ("PATH...", "Attach images to the next message. Dragging a file in does the same."),
    "system": ("[TEXT]", "Set the system prompt, or remove it."),
    "clear": ("", "Start a new conversation."),
    "save": ("[FILE]", "Write the conversation to a new JSON file."),
    "help": ("", "Show this list."),
    "exit": ("", "Leave; so does Ctrl-D."),
}
_COMMAND = re.compile(r"([/\\])([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
# A word as terminals write a dropped file: in either kind of quotes, or with backslashes before its spaces.
_WORD = re.compile(r"""'[^']*'(?:(?:\\'|"'")'[^']*')*|"[^"]*"|(?:\\ |\S)+""")


def parse_command(line: str) -> tuple[str, str] | None:
    """A command's name and its argument. An unknown word after a backslash is a message, since it may be LaTeX."""
    match = _COMMAND.fullmatch(line.rstrip())
    if match is None:
        return None
    name = {"quit": "exit"}.get(match[2].lower(), match[2].lower())
    if name in COMMANDS:
        return name, match[3] or ""
    if match[1] == "/":
        raise UsageError(f"There is no command /{name}; /help lists them. To send it as text, start with a space.")
    return None


def paths_in(argument: str) -> list[str]:
    """One file's name needs no quotes, even with spaces in it."""
    whole = os.path.expanduser(argument)
    return [whole] if os.path.exists(whole) else [_path_of(word) for word in _WORD.findall(argument)]


def one_path_in(argument: str) -> str:
    return _path_of(argument) if _WORD.fullmatch(argument) else os.path.expanduser(argument)


def split_dropped(line: str) -> tuple[list[str], str]:
    """The absolute paths of images anywhere in a line, and the line without them."""
    paths = []

    def take(match: re.Match[str]) -> str:
        path = _path_of(match[0])
        if not (os.path.isabs(path) and _is_image(path)):
            return match[0]
        paths.append(path)
        return ""

    return paths, _WORD.sub(take, line).strip()


def _path_of(word: str) -> str:
    """A backslash is an escape in a POSIX terminal, and a separator on Windows."""
    path = word.strip("\"'")
    if os.name != "nt" and not os.path.exists(word):
        with suppress(ValueError):
            (path,) = shlex.split(word)
    if path.startswith("file://"):
        from urllib.request import url2pathname

        with suppress(ValueError):
            return url2pathname(urlsplit(path).path)
    return os.path.expanduser(path)


def _is_image(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(formats.HEAD_BYTES)
    except OSError:
        return False
    return formats.sniff(head) is not None or path.lower().endswith((".bmp", ".ppm", ".tga", ".ico", ".psd", ".qoi"))
