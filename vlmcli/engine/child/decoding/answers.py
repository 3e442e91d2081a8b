"""An answer as it grows: optional reasoning, and then generated text or a scored choice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from vlmcli.engine.child.decoding.choices import Chooser
from vlmcli.engine.child.decoding.drafts import Drafter
from vlmcli.engine.child.decoding.layout import Layout, is_off_the_page
from vlmcli.engine.child.decoding.sampler import Sampler, log_softmax
from vlmcli.engine.child.decoding.thought import Thinker
from vlmcli.engine.child.decoding.transcript import Transcript
from vlmcli.engine.child.llama.context import Context
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.job_protocol import Delta, Job
from vlmcli.record import TokenLogprob

if TYPE_CHECKING:
    from vlmcli.engine.child.decoding.grammar import Guide


class Answer:
    """`tokens` is what has to follow the prompt before `read` is called again."""

    def __init__(self, model: Model, job: Job, turn_end: int | None, shape: Guide | Chooser | None) -> None:
        sampling = job.sampling
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.drafted = 0
        self.thinker = Thinker(model, job.thought) if job.thought else None
        self._model, self._job, self._turn_end = model, job, turn_end
        self._chooser = shape if isinstance(shape, Chooser) else None
        self._guide = None if isinstance(shape, Chooser) else shape
        # The engine's grammar reads a control token as its spelling.
        self._special = bool(sampling.grammar) or (model.has_markup if sampling.special is None else sampling.special)
        self._transcript = Transcript(sampling.stop)
        self._logprobs: list[TokenLogprob] = []
        self._layout = Layout(model, job.draft) if job.draft else None
        guesses = job.draft == () and not sampling.choices
        self._drafter = Drafter(lambda token: model.piece(token, True)) if guesses else None
        other_end = [] if turn_end is None or model.is_end(turn_end) else [turn_end]
        forbidden = [*model.end_tokens, *other_end] if sampling.ignore_eos else other_end if sampling.grammar else []
        self._sampler = Sampler(sampling, model.token_count, forbidden)
        self._reported = 0
        while len(self.tokens) < len(job.written):
            self._accept(token := job.written[len(self.tokens)])
            self._sampler.accept(token)
        self.take_delta()

    def free(self) -> None:
        self._sampler.free()
        self._guide = None

    @property
    def is_choosing(self) -> bool:
        return self._chooser is not None and not (self.thinker and self.thinker.is_open)

    @property
    def probabilities(self) -> dict[str, float] | None:
        return self._chooser.probabilities if self._chooser else None

    def guess(self, most: int) -> list[int]:
        """Tokens that may well follow `tokens`."""
        return self._drafter.propose(most) if self._drafter and self.tokens and most > 0 else []

    def read(self, context: Context, rows: Sequence[int], guess: Sequence[int], room: int) -> None:
        """Take in the logits after `tokens`, and those after each guessed token for as long as the guess was right.

        The whole answer has `room` for this many tokens.
        """
        for row, guessed in zip_longest(rows, guess):
            before = len(self.tokens)
            if before < room or self.is_choosing:
                self._read_row(context, row)
            if self.finish_reason is None and len(self.tokens) >= room and not self.is_choosing:
                self.finish_reason = "length"
                del self.tokens[max(room, self._reported) :]
            if self.finish_reason or self.tokens[before:] != [guessed]:
                break
            self.drafted += 1
        if self.finish_reason:
            self._transcript.close()
            if self.thinker and self.thinker.is_open:
                self.thinker.transcript.close()

    def take_delta(self) -> Delta | None:
        """What has become final since the last delta, if any of it can be shown or the answer has ended."""
        text, reasoning = self._transcript.take(), self.thinker.transcript.take() if self.thinker else ""
        if not (text or reasoning or self.finish_reason):
            return None
        delta = Delta(self._job.id, self.tokens[self._reported :], text, reasoning, self._logprobs)
        self._reported, self._logprobs = len(self.tokens), []
        return delta

    def _read_row(self, context: Context, row: int) -> None:
        thinker, is_shaped = self.thinker, self._guide or self._chooser
        if thinker and thinker.is_open:
            self._accept(self._sampler.sample(context, row))
        elif thinker and is_shaped and not self.tokens and thinker.opens_with(top := int(context.logits(row).argmax())):
            self._accept(top)
        elif self._layout:
            self._accept(self._layout.pick(context.logits(row)))
        elif self._chooser:
            self._choose(self._chooser, log_softmax(context.logits(row)))
        else:
            scores = log_softmax(context.logits(row)) if self._job.sampling.logprobs else None
            self._accept(self._sampler.sample(context, row, self._guide), scores)

    def _choose(self, chooser: Chooser, scores: Any) -> None:
        del self.tokens[len(self.tokens) - len(chooser.tokens) :]
        chooser.read(scores)
        self.tokens += chooser.tokens
        if chooser.probabilities:
            self._transcript.add(chooser.winner.encode(errors="replace"))
            self.finish_reason = "stop"

    def _accept(self, token: int, scores: Any = None) -> None:
        thinker, is_end = self.thinker, self._model.is_end(token) or token == self._turn_end
        if thinker and (thinker.is_open or (thinker.opens_with(token) and not self._transcript.started)):
            gained = thinker.add(token, is_end)
        elif is_end:
            gained, self.finish_reason = [], "stop"
        else:
            gained = [token]
            self._write(token, scores)
            gained += self._supplied(self._layout, token) if self._layout else []
        self.tokens += gained
        if self._drafter:
            for one in gained:
                self._drafter.add(one)

    def _supplied(self, layout: Layout, token: int) -> list[int]:
        supplied = layout.after(token)
        for one in supplied:
            self._write(one, None)
        self.drafted += len(supplied)
        self.finish_reason = "stop" if layout.is_finished else None
        return supplied

    def _write(self, token: int, scores: Any) -> None:
        guide, transcript = self._guide, self._transcript
        characters = transcript.add(self._model.piece(token, self._special))
        if scores is not None:
            self._logprobs.append(self._logprob(characters, token, scores))
        if guide:
            guide.accept(token)
        if transcript.stopped or (guide and guide.finished) or (self._drafter and is_off_the_page(transcript.ending)):
            self.finish_reason = "stop"
        elif not (self._job.sampling.ignore_eos or guide) and transcript.loops:
            self.finish_reason = "repetition"

    def _logprob(self, characters: str, token: int, scores: Any) -> TokenLogprob:
        count = min(self._job.sampling.top_logprobs, len(scores) - 1)
        likeliest = sorted((-scores).argpartition(count)[:count], key=lambda other: -scores[other]) if count else []
        spellings = (self._model.piece(int(other), self._special).decode(errors="replace") for other in likeliest)
        top = tuple(
            TokenLogprob(token=spelling, logprob=float(scores[other]))
            for spelling, other in zip(spellings, likeliest, strict=True)
        )
        return TokenLogprob(token=characters, logprob=float(scores[token]), top=top)
