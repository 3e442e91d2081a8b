"""`vlmcli chat`."""

from __future__ import annotations

import io
import json
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.chat.lines import COMMANDS, one_path_in, parse_command, paths_in, split_dropped
from vlmcli.cli.arguments.images import ImageOpt, image_names
from vlmcli.cli.arguments.options import DETAIL, ENGINE, MODEL, SAMPLING, PagesOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError, VlmError
from vlmcli.images import PageSelection, as_source, parse_pages, probe
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from vlmcli.chat.conversation import Conversation

_DIM, _NORMAL = "\x1b[2m", "\x1b[22m"


@with_settings(MODEL, DETAIL, SAMPLING, ENGINE, without=("fit", "parallel"))
def chat(
    settings: Settings,
    images: Annotated[
        list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Attached to the first message.")
    ] = None,
    image: ImageOpt = None,
    pages: PagesOpt = None,
) -> None:
    """Talk about images. Type /help for the commands. Without a terminal, each line of stdin is a message.

    \b
    Examples:
      vlmcli chat receipt.jpg
      printf 'What is this?\\nWhat colour is it?\\n' | vlmcli chat photo.png
    """
    names, selection = image_names(images, image), parse_pages(pages) if pages else None
    if "-" in names:
        raise UsageError("chat reads its messages from stdin, so - cannot be an image. Give the image's path.")
    sources = [as_source(name) for name in names]
    for source in sources:  # Before a model is downloaded for nothing.
        probe(source)
    interactive = sys.stdin is not None and sys.stdin.isatty()
    if interactive:  # Imported before the budget is computed, so that its memory is counted.
        from vlmcli.cli.terminal.chat_prompt import terminal_lines
    from vlmcli.chat.conversation import Conversation
    from vlmcli.session.runner import Runner, Workload

    if sys.platform != "win32":  # A closed terminal must not leave the copies of the images behind.
        signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))
    workload = Workload(jobs=1, keep_encoder_loaded=True, conversation=True)
    with (
        output.progress() as progress,
        Runner(settings, workload, owns_process=True, on_progress=progress) as runner,
        closing(Conversation(runner)) as conversation,
    ):
        progress.clear()
        for source in sources:
            conversation.attach(source, selection)
        if interactive:
            output.notice(f"Talking to {runner.pair.name}. /help lists the commands, and Ctrl-D leaves.")
        talk = _Chat(conversation, selection, progress, interactive)
        talk.run(terminal_lines() if interactive else _piped_lines())


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    yield from sys.stdin or ()


class _Chat:
    def __init__(
        self, conversation: Conversation, pages: PageSelection | None, progress: output.ProgressLine, interactive: bool
    ) -> None:
        self._conversation, self._pages, self._interactive = conversation, pages, interactive
        self._progress, self._shows_progress = progress, progress.enabled
        self._mid_line = self._thinking = False

    def run(self, lines: Iterable[str]) -> None:
        """On a terminal, the chat goes on after an error.

        A script stops, since its later lines depend on the failed one.
        """
        for line in lines:
            try:
                command = parse_command(line)
                if command is None:
                    self._say(line.strip())
                elif command[0] == "exit":
                    break
                else:
                    getattr(self, f"_{command[0]}")(command[1])
            except (VlmError, KeyboardInterrupt) as error:
                if not self._interactive:
                    raise
                if isinstance(error, VlmError):
                    output.error(str(error))
                else:
                    output.notice("Stopped.")

    def _say(self, text: str) -> None:
        if self._interactive:
            dropped, text = split_dropped(text)
            self._attach(dropped)
        if not text:
            return
        had_images, turns = bool(self._conversation.attached), len(self._conversation.turns)
        self._progress.enabled = self._shows_progress
        try:
            record = self._conversation.ask(text, self._write, self._tell, self._think)
            self._mid_line = self._mid_line or not record.text
        except VlmError:
            if had_images and self._interactive and len(self._conversation.turns) == turns:
                self._tell("The message and its images are not kept.")
            raise
        finally:
            self._progress.clear(for_good=True)  # The engine may still report on a stopped answer.
            self._end_line()

    def _think(self, piece: str) -> None:
        """Shows reasoning only on a terminal: in a pipe, it could not be told from the answer."""
        if sys.stdout.isatty():
            self._progress.clear(for_good=True)
            self._mid_line = self._thinking = True
            sys.stdout.write(f"{_DIM}{printable(piece)}{_NORMAL}")
            sys.stdout.flush()

    def _write(self, piece: str) -> None:
        self._progress.clear(for_good=True)
        if self._thinking:
            self._end_line()
        self._mid_line = True
        output.write(piece)

    def _tell(self, notice: str) -> None:
        self._progress.clear()
        self._end_line()
        output.notice(notice)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = self._thinking = False
            output.write("\n")

    def _attach(self, paths: Iterable[str]) -> None:
        for path in paths:
            first, *more = self._conversation.attach(as_source(path), self._pages)
            size = f"{1 + len(more)} pages" if more else f"{first.width}x{first.height}"
            output.notice(f"Attached {path} ({size}).")

    def _image(self, argument: str) -> None:
        if not argument:
            raise UsageError("/image needs a path, as in /image photo.jpg. Tab completes it.")
        self._attach(paths_in(argument))

    def _system(self, argument: str) -> None:
        self._conversation.system_prompt = argument or None
        output.notice(f"The system prompt is {'set' if argument else 'removed'}.")

    def _clear(self, _: str) -> None:
        self._conversation.clear()
        output.notice("A new conversation starts.")

    def _save(self, argument: str) -> None:
        path = one_path_in(argument) if argument else time.strftime("chat-%Y%m%d-%H%M%S.json")
        text = json.dumps(self._conversation.transcript(), indent=2, ensure_ascii=False) + "\n"
        try:
            # A name that is not Unicode leaves lone surrogates, and their escapes are valid JSON.
            with open(path, "x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
        except FileExistsError:
            raise UsageError(f"{path} exists, and /save replaces nothing. Give another name.") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise UsageError(f"Cannot write {path}: {reason.lower()}. Give another name.") from None
        output.notice(f"Saved the conversation to {path}.")

    def _help(self, _: str) -> None:
        lines = [f"{f'/{name} {argument}':16}{summary}" for name, (argument, summary) in COMMANDS.items()]
        output.write("\n".join([*lines, "A backslash works in place of the slash. Ctrl-C stops an answer.\n"]))
