"""The chat's input line on a terminal: editing, history and completion."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from vlmcli.chat.lines import COMMANDS
from vlmcli.cli.terminal import output
from vlmcli.system.paths import chat_history_file

_PATH_COMMAND = re.compile(r"[/\\](?:image|save)\s+(.*)", re.IGNORECASE)


class ChatCompleter(Completer):
    def __init__(self) -> None:
        self._paths = PathCompleter(expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if match := _PATH_COMMAND.fullmatch(typed):
            # The argument is one path that may hold spaces, or else several of which the last is being typed.
            for path in (match[1], match[1].rpartition(" ")[2]):
                if found := list(self._paths.get_completions(Document(path.lstrip("\"'")), complete_event)):
                    yield from found
                    return
        elif typed.startswith(("/", "\\")):
            for name, (_, summary) in COMMANDS.items():
                if name.startswith(typed[1:]):
                    yield Completion(name, 1 - len(typed), display_meta=summary)


def terminal_lines() -> Iterator[str]:
    """Until Ctrl-D. Ctrl-C only discards the line. With stdout redirected, the prompt is drawn on stderr."""
    session: PromptSession[str] = PromptSession(
        "> ",
        history=_history(),
        completer=ChatCompleter(),
        complete_while_typing=False,
        output=create_output(always_prefer_tty=True),
    )
    while True:
        try:
            line = session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        yield line


def _history() -> History:
    """The input history, which only its owner can read."""
    path = chat_history_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        path.chmod(0o600)
    except OSError as error:
        output.notice(f"The input history is not kept: {path} cannot be written ({error.strerror}).")
        return InMemoryHistory()
    return FileHistory(path)
