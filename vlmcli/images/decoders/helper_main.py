"""The helper process's side: answer requests until the parent goes away."""

from __future__ import annotations

import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, BinaryIO

from PIL import Image

from vlmcli.errors import VlmError
from vlmcli.images.decoders import DECODERS
from vlmcli.images.limits import out_of_memory
from vlmcli.images.raster.resample import cut_strips
from vlmcli.images.source import ImageSource
from vlmcli.system.children import attach_to_parent
from vlmcli.system.heap import address_limit_advice, trim_heap
from vlmcli.system.installer import install_command


def main() -> None:
    from_parent, replies = attach_to_parent()
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(from_parent, requests), daemon=True).start()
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


def _serve(replies: BinaryIO, timeout: float, name: str, format_name: str, action: str, *arguments: Any) -> None:
    last: Exception = StopIteration()
    try:
        _end_after(2 * timeout)
        for reply in _answers(getattr(_decoder(format_name, name), action)(*arguments)):
            pickle.dump(reply, replies)
            replies.flush()
    except VlmError as error:
        last = error
    except MemoryError:
        last = out_of_memory(name)
    except Exception:
        last = RuntimeError(f"The {format_name} helper failed:\n{traceback.format_exc()}")
    pickle.dump(last, replies)
    replies.flush()


def _end_after(cpu_seconds: float) -> None:
    """The parent enforces the timeout. This ends an orphan that spins with the interpreter's lock held."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


def _answers(result: Any) -> Iterator[object]:
    if isinstance(result, Image.Image):
        trim_heap()  # The parent is about to make its copy.
        return cut_strips(result)
    return result if isinstance(result, Iterator) else iter([result])


def _decoder(format_name: str, name: str) -> Any:
    decoder = DECODERS[format_name]
    try:
        importlib.import_module(decoder.library)
    except (ImportError, OSError) as error:
        if not isinstance(error, ModuleNotFoundError) and address_limit_advice():
            raise out_of_memory(name) from error
        extra = f", from the extra vlmcli[{decoder.extra}]" if decoder.extra else ""
        raise ImageSource(name).unreadable(
            f"{format_name} files need the {decoder.package} decoder{extra}. "
            f"Install it with `{install_command(decoder.package)}`"
        ) from error
    return importlib.import_module(f"vlmcli.images.decoders.{format_name.lower()}")
