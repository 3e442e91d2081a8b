"""`ask`, `plan`, `read` and `Session`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from vlmcli.api.arguments import Asked, Image, Images, Pages, SizeArgument, for_one_question, settings_from
from vlmcli.errors import UsageError
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.procedures import choosing, running
from vlmcli.procedures.read.page import read_pages, reading_settings
from vlmcli.procedures.stream import AnswerStream
from vlmcli.record import Record
from vlmcli.session.request import DEFAULT_PROMPT, Request
from vlmcli.session.runner import Runner, Workload
from vlmcli.session.startup.budget import watch_for
from vlmcli.settings import MAX_PARALLEL

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from vlmcli.api.keywords import AskKeywords, QuestionKeywords, SessionKeywords


def ask(
    images: Images = None,
    prompt: str | None = None,
    *,
    task: str | None = None,
    pages: Pages = None,
    **settings: Unpack[AskKeywords],
) -> Record:
    """Load the model, answer one question about these images, and unload it. For many questions, use a `Session`.

    Without a prompt the images are described; without images the prompt is answered from text.
    """
    question = Asked.of(prompt, task, pages, settings_from(settings))
    with watch_for(question.settings, owns_process=False).applied():
        request = question.request(images)
    with Runner(request.settings, choosing.workload_of([request])) as runner:
        return running.run(runner, request)


def plan(
    images: Images = None,
    prompt: str | None = None,
    *,
    size: SizeArgument = None,
    task: str | None = None,
    pages: Pages = None,
    **settings: Unpack[AskKeywords],
) -> Record:
    """What `ask` would do and cost, from headers alone. `size` stands for an image that need not exist.

    It loads no weights and downloads nothing, and `ram` and `vram` may describe another machine.
    """
    question = Asked.of(prompt or (None if task else DEFAULT_PROMPT), task, pages, settings_from(settings))
    with watch_for(question.settings, owns_process=False).applied():
        request = question.request(images, size)
    with Runner(request.settings, choosing.workload_of([request]), plan_only=True) as runner:
        return choosing.plan(runner, request)


def read(document: Image, *, pages: Pages = None, **settings: Unpack[AskKeywords]) -> Generator[Record, None, None]:
    """One record for each page, in order: `text` is its Markdown. A page that fails is a record with `error` set.

    The default model is granite-docling-258m. It is loaded at the first page, and unloaded after the last.
    """
    question = Asked.of(None, None, pages, reading_settings(settings_from(settings)))
    with watch_for(question.settings, owns_process=False).applied():
        infos = question.pages_of(document)

    def records() -> Generator[Record, None, None]:
        with Runner(question.settings, Workload(keep_encoder_loaded=True)) as runner:
            yield from read_pages(runner, infos, question.settings)

    return records()


class Session:
    """A model that stays loaded from the first question until `close`. Threads may share it.

    Its settings are the defaults of each question. Questions are separate: none sees an earlier answer.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Unpack[SessionKeywords]) -> None:
        self._runner = Runner(
            settings_from({"model": model, **settings}), Workload(jobs=MAX_PARALLEL, keep_encoder_loaded=True)
        )
        self._pid = os.getpid()
        self._finalizer = weakref.finalize(self, _close, self._runner, self._pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what is unfinished and free the model. This also happens at garbage collection, and at exit."""
        self._finalizer()

    def ask(
        self,
        images: Images = None,
        prompt: str | None = None,
        *,
        task: str | None = None,
        pages: Pages = None,
        **settings: Unpack[QuestionKeywords],
    ) -> Record:
        """Answer one question about these images."""
        with self._runner.decoding():
            request = self._question(prompt, task, pages, settings).request(images)
        with _until_closed():
            return running.run(self._runner, request)

    def stream(
        self,
        images: Images = None,
        prompt: str | None = None,
        *,
        task: str | None = None,
        pages: Pages = None,
        **settings: Unpack[QuestionKeywords],
    ) -> Stream:
        """Start an answer, and return at once."""
        with self._runner.decoding():
            return Stream(self, self._question(prompt, task, pages, settings).request(images, copy=True))

    def plan(
        self,
        images: Images = None,
        prompt: str | None = None,
        *,
        size: SizeArgument = None,
        task: str | None = None,
        pages: Pages = None,
        **settings: Unpack[QuestionKeywords],
    ) -> Record:
        """What `ask` would do and cost within this session's budget."""
        question = self._question(prompt or (None if task else DEFAULT_PROMPT), task, pages, settings)
        with self._runner.decoding():
            return choosing.plan(self._runner, question.request(images, size))

    def batch(
        self,
        images: Image | Iterable[Images],
        prompt: str | None = None,
        *,
        task: str | None = None,
        pages: Pages = None,
        **settings: Unpack[QuestionKeywords],
    ) -> Generator[Record, None, None]:
        """One record for each image or page, in the order given. A failure is a record with `error` set.

        `images` is read only a little ahead, so it may be endless. The images of a list inside it are seen together.
        """
        items = self._question(prompt, task, pages, settings).requests(images, self._runner.decoding)
        return self._records(running.run_in_order(self._runner, items))

    def read(
        self, document: Image, *, pages: Pages = None, **settings: Unpack[QuestionKeywords]
    ) -> Generator[Record, None, None]:
        """As `vlmcli.read`, with this session's model."""
        question = self._question(None, None, pages, settings)
        reading = reading_settings(
            replace(question.settings, model=question.settings.model or DEFAULT_MODEL, read_model=None)
        )
        with self._runner.decoding():
            return self._records(read_pages(self._runner, question.pages_of(document), reading))

    def _records(self, records: Iterator[Record]) -> Generator[Record, None, None]:
        """A method, so that the session is not garbage-collected while its records are being read."""
        with _until_closed():
            yield from records

    def _question(self, prompt: str | None, task: str | None, pages: Pages, keywords: QuestionKeywords) -> Asked:
        if not self._finalizer.alive:
            raise UsageError("The session is closed. Open a new one.")
        if os.getpid() != self._pid:
            raise UsageError("A session cannot be used after a fork. Open one in each process.")
        return Asked.of(prompt, task, pages, for_one_question(self._runner.settings, keywords))


class Stream:
    """What `Session.stream` returns. Iterate for the text as it is written, then read `record`."""

    def __init__(self, session: Session, request: Request) -> None:
        self._session = session  # Keeps the session alive: collecting it would stop the engine.
        self._stream = AnswerStream(session._runner, request)

    def __iter__(self) -> Iterator[str]:
        """Leaving the loop early stops the answer."""
        yield from self._stream
        if not self._session._finalizer.alive:
            _ = self.record  # Raises if closing the session cut the answer short, so that it does not look complete.

    @property
    def record(self) -> Record:
        """Waits for the end of the answer."""
        return self._stream.record

    def close(self) -> None:
        """Stop the answer. Any thread may call this."""
        self._stream.close()


def _close(runner: Runner, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked process must leave its parent's engine alone.
        runner.close()


@contextmanager
def _until_closed() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise UsageError("The session was closed before the answer was finished.") from None
