"""A conversation: its history, and which turns go when the context cannot grow."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vlmcli.errors import ContextError, DoesNotFitError, VlmError
from vlmcli.images import ImageInfo, ImageSource, PageSelection, as_source, image_record
from vlmcli.images.picture import Picture
from vlmcli.planning.search import thought_tokens
from vlmcli.procedures.pages import applies as uses_page_text
from vlmcli.procedures.stream import AnswerStream
from vlmcli.record import ImageRecord, Record
from vlmcli.session.items import selected_pages
from vlmcli.session.request import Message, Request, user_message
from vlmcli.session.runner import OnNotice, OnReasoning, Runner
from vlmcli.settings import DEFAULT_MAX_TOKENS, SHAPING

TRANSCRIPT_VERSION = 1

_LATER_TURNS_TOKENS = 2048  # Left free beside a new image, or the first question about it would push it out.
_BYTES_PER_TOKEN = 3


@dataclass
class Turn:
    question: Message
    images: list[ImageRecord]
    answer: str = ""
    reasoning: str = ""  # For the saved file. The model never sees it again.
    finish_reason: str | None = "interrupted"


@dataclass(frozen=True)
class _Listener:
    on_text: Callable[[str], None]
    on_notice: OnNotice
    on_reasoning: OnReasoning | None


class Conversation:
    """For one thread. An image keeps the size at which it was first seen, so nothing has to be computed again."""

    def __init__(self, runner: Runner) -> None:
        self.system_prompt = runner.settings.system_prompt
        self.turns: list[Turn] = []
        self.forgotten = 0  # The number of oldest turns that the model no longer sees.
        self.attached: list[ImageInfo] = []  # For the next question.
        self._runner = runner
        settings = runner.settings
        unshaped: dict[str, Any] = dict.fromkeys(SHAPING)
        self._settings = replace(settings, fit=settings.fit.replace("tile", "shrink"), **unshaped)
        self._context_limit = settings.ctx_size or runner.pair.text.trained_context
        self._standing_notices: list[str] = []
        self._copies = tempfile.TemporaryDirectory(prefix="vlmcli-chat-")

    def close(self) -> None:
        self._copies.cleanup()

    def clear(self) -> None:
        self.turns, self.forgotten, self.attached = [], 0, []

    def attach(self, source: ImageSource, pages: PageSelection | None = None) -> list[ImageInfo]:
        """The file is copied: a screenshot may be replaced or deleted while the conversation goes on."""
        _ = self._runner.pair.family  # Raises for a model that takes no images.
        infos = selected_pages(source, pages, self._settings)
        if source.path:
            descriptor, name = tempfile.mkstemp(dir=self._copies.name)
            with open(descriptor, "wb") as copy, source.open() as original:
                shutil.copyfileobj(original, copy)
            copied = replace(as_source(Path(name), source.name), password=infos[0].source.password)
            infos = [replace(info, source=copied) for info in infos]
        self.attached += infos
        return infos

    def ask(
        self, text: str, on_text: Callable[[str], None], on_notice: OnNotice, on_reasoning: OnReasoning | None = None
    ) -> Record:
        """The callbacks run on this thread.

        An interrupted answer is kept as far as it came. A question that gets no answer leaves the history as it was.
        """
        turn = Turn(user_message(self.attached, text, self._settings), [])
        try:
            self._size_images(turn, on_notice)
            return self._answer(turn, _Listener(on_text, on_notice, on_reasoning))
        except VlmError:
            self.attached = []  # They may be the cause, and would fail every later question too.
            raise

    def request(self, question: Message, first_turn: int) -> Request:
        messages = [Message("system", (self.system_prompt,))] if self.system_prompt else []
        for turn in self.turns[first_turn:]:
            messages += [turn.question, Message("assistant", (turn.answer,))]
        request = Request((*messages, question), self._settings)
        return self._with_whole_answer(request) if self.turns[first_turn:] else request

    def transcript(self) -> dict[str, Any]:
        turns = [
            {
                "prompt": turn.question.text,
                "images": list(map(asdict, turn.images)),
                "text": turn.answer,
                "finish_reason": turn.finish_reason,
            }
            | ({"reasoning": turn.reasoning} if turn.reasoning else {})
            for turn in self.turns
        ]
        head = {"version": TRANSCRIPT_VERSION, "model": self._runner.pair.name, "system_prompt": self.system_prompt}
        return head | {"forgotten_turns": self.forgotten, "turns": turns}

    def _with_whole_answer(self, request: Request) -> Request:
        """Reserves room for a full answer. Otherwise the growing history would squeeze answers down to a few words."""
        if request.settings.max_tokens is not None:
            return request
        settings, thought = request.settings, thought_tokens(request.settings)
        usual = min(DEFAULT_MAX_TOKENS + thought, self._context_limit // 2)
        if thought:  # A limit that is given holds for the thought and the answer together.
            room, asked = usual - min(DEFAULT_MAX_TOKENS, usual // 2), settings.reasoning_budget
            settings = replace(settings, reasoning_budget=room if asked is None or asked < 0 else min(room, asked))
        return replace(request, settings=replace(settings, max_tokens=usual))

    def _size_images(self, turn: Turn, on_notice: OnNotice) -> None:
        """New images are planned without the history, so old turns are dropped rather than new images shrunk."""
        if not self.attached:
            return
        pictures = [part for part in turn.question.parts if isinstance(part, Picture)]
        # A plan counts a token for each byte, so this many letters stand for the text and for the turns to come.
        tokens = len(turn.question.text.encode(errors="replace")) // _BYTES_PER_TOKEN
        tokens += min(_LATER_TURNS_TOKENS, self._context_limit // 4)
        request = self.request(Message("user", (*pictures, "x" * tokens)), len(self.turns))
        if uses_page_text(request):  # Each question decides anew which of their text and pixels it needs.
            turn.images = [image_record(picture.info) for picture in pictures]
            return
        with suppress(DoesNotFitError):  # Then the question's own plan decides.
            plan = self._runner.plan(self._with_whole_answer(request), count=False)
            _keep_sizes(turn, plan.images)
            for notice in plan.notices:
                if notice not in self._standing_notices:
                    self._standing_notices.append(notice)
                    on_notice(notice)

    def _answer(self, turn: Turn, listener: _Listener) -> Record:
        first, question, cause = self.forgotten, turn.question, None
        while True:
            try:
                return self._attempt(turn, first, cause, listener)
            except DoesNotFitError as error:
                remaining, cause = len(self.turns) - first, error
                if turn.answer or turn.reasoning or not (remaining or turn.images):
                    raise
            if remaining:
                # The remaining turns must be computed again, so drop enough that this does not happen at every turn.
                first += max(1, remaining // 4)
            else:  # The text is longer than it looked, so its images get what it leaves.
                parts = (part if isinstance(part, str) else replace(part, tokens=None) for part in question.parts)
                turn.question, turn.images = Message("user", tuple(parts)), []

    def _attempt(self, turn: Turn, first: int, cause: DoesNotFitError | None, listener: _Listener) -> Record:
        early: list[str] = []
        told = list(self._standing_notices)
        had_new_images = bool(self.attached)

        def tell(notices: Sequence[str]) -> None:
            for notice in notices:
                if notice not in told:
                    told.append(notice)
                    listener.on_notice(notice)

        def begin() -> None:
            if self.turns and self.turns[-1] is turn:
                return
            gone, self.forgotten, self.attached = self.turns[self.forgotten : first], first, []
            self.turns.append(turn)
            self._standing_notices = list(early)  # Most notices apply to every turn, so each is shown once.
            tell([*early, _forgetting_notice(gone, cause)] if gone else early)

        def think(piece: str) -> None:
            turn.reasoning += piece
            begin()
            if listener.on_reasoning:
                listener.on_reasoning(piece)

        with closing(AnswerStream(self._runner, self.request(turn.question, first), early.append, think)) as stream:
            for piece in stream:
                turn.answer += piece
                begin()
                listener.on_text(piece)
        begin()
        record = stream.record
        turn.finish_reason = record.finish_reason
        if had_new_images and not turn.images and not record.evidence:  # A closer view is for this answer only.
            _keep_sizes(turn, record.images[sum(len(one.images) for one in self.turns[first:]) :])
        tell(record.notices)
        return record


def _keep_sizes(turn: Turn, images: Sequence[ImageRecord]) -> None:
    turn.question, turn.images = turn.question.seen_as(images), list(images)


def _forgetting_notice(gone: Sequence[Turn], cause: DoesNotFitError | None) -> str:
    turns = "the oldest turn is" if len(gone) == 1 else f"the {len(gone)} oldest turns are"
    names = ", ".join(dict.fromkeys(image.source for turn in gone for image in turn.images))
    if isinstance(cause, ContextError):
        why, flag = f"The context of {cause.context_tokens} tokens is full", "-c"
    else:
        why, flag = "The context cannot grow within the memory budget", "--ram"
    return f"{why}, so {turns} forgotten{f', with {names}' if names else ''}. A higher {flag} keeps more."
