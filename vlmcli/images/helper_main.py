"""The helper process's side: answer requests until the parent goes away."""

from __future__ import annotations

import faulthandler
import importlib
import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, BinaryIO

from vlmcli.errors import VlmError
from vlmcli.heap import trim_heap
from vlmcli.images.resample import cut_strips
from vlmcli.images.source import ImageSource
from vlmcli.installer import install_command

# For each format: our module, the module that it needs, and the package that has that.
_DECODERS = {
    "PDF": ("vlmcli.images.pdf", "pypdfium2", "pypdfium2"),
    "HEIF": ("vlmcli.images.heif", "pillow_heif", "pillow-heif"),
}


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a decoder prints must not land among the replies.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    while True:
        _serve(replies, *requests.get())
        trim_heap()


def _listen(stream: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes however the parent dies, and this thread sees that in the middle of a decode too."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


def _serve(replies: BinaryIO, timeout: float, format_name: str, action: str, *arguments: Any) -> None:
    # The parent enforces the timeout. This ends an orphan that hangs with the interpreter's lock held.
    faulthandler.dump_traceback_later(2 * timeout, exit=True)
    try:
        for reply in _answers(format_name, action, *arguments):
            pickle.dump(reply, replies)
    except VlmError as error:
        pickle.dump(error, replies)
    except Exception:
        pickle.dump(RuntimeError(f"The {format_name} helper failed:\n{traceback.format_exc()}"), replies)
    replies.flush()
    faulthandler.cancel_dump_traceback_later()


def _answers(format_name: str, action: str, subject: Any, *arguments: Any) -> Iterator[object]:
    decoder = _decoder(format_name, subject if action == "probe" else subject.source)
    if action == "probe":
        yield decoder.probe(subject, *arguments)
    else:
        result = decoder.render(subject, *arguments)
        trim_heap()  # The parent is about to make its copy.
        yield from cut_strips(result)
        yield None


def _decoder(format_name: str, source: ImageSource) -> Any:
    ours, needed, package = _DECODERS[format_name]
    try:
        importlib.import_module(needed)
    except (ImportError, OSError) as error:
        extra = ", from the extra vlmcli[pdf]" if format_name == "PDF" else ""
        raise source.unreadable(
            f"{format_name} files need the {package} decoder{extra}. Install it with `{install_command(package)}`"
        ) from error
    return importlib.import_module(ours)
