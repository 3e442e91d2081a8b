"""The two ways to answer: write text token by token, or weigh a list of choices."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from vlmcli.engine.child.context import Context
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.model import Model
from vlmcli.engine.child.native import llama
from vlmcli.engine.child.transcript import Transcript, ends_in_loop
from vlmcli.engine.job_protocol import Sampling
from vlmcli.record import TokenLogprob

if TYPE_CHECKING:
    from vlmcli.engine.child.grammar import Grammar

_PENALTY_WINDOW = 64
_RANDOM_SEED = 0xFFFFFFFF
_LOOP_CHECK_EVERY = 16


class Answer(ABC):
    """`tokens` is what has to follow the prompt before `read` is called again."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.logprobs: list[TokenLogprob] = []
        self.probabilities: dict[str, float] | None = None

    @abstractmethod
    def read(self, context: Context, row: int, room: int) -> None:
        """Take in the logits of `row`. The whole answer has `room` for this many tokens."""

    @abstractmethod
    def take_text(self) -> str:
        """The text that has become final since the last call."""

    def free(self) -> None:  # noqa: B027 - only some answers hold native memory
        pass


class Writer(Answer):
    def __init__(self, model: Model, sampling: Sampling, turn_end: int | None, started: bool) -> None:
        super().__init__()
        self._model, self._sampling, self._turn_end = model, sampling, turn_end
        self._transcript = Transcript(sampling.stop, started)
        self._grammar: Grammar | None = None
        if sampling.schema is not None:
            from vlmcli.engine.child import grammar

            self._grammar = grammar.Grammar(model, sampling.schema)
        ends = [*model.end_tokens, *([] if turn_end is None else [turn_end])] if sampling.ignore_eos else []
        self._sampler = _sampler_chain(sampling, model.token_count, ends)

    def free(self) -> None:
        llama.llama_sampler_free(self._sampler)

    def take_text(self) -> str:
        return self._transcript.take()

    def read(self, context: Context, row: int, room: int) -> None:
        if len(self.tokens) < room:
            self._write_token(context, row)
        if self.finish_reason is None and len(self.tokens) >= room:
            self.finish_reason = "length"
        if self.finish_reason:
            self._transcript.close()

    def _write_token(self, context: Context, row: int) -> None:
        sampling, grammar = self._sampling, self._grammar
        scores = log_softmax(context.logits(row)) if sampling.logprobs else None
        if grammar:
            grammar.mask(context.logits(row), greedy=sampling.temp <= 0 and sampling.repeat_penalty == 1)
        token = llama.llama_sampler_sample(self._sampler, context.handle, row)
        if self._model.is_end(token) or token == self._turn_end:
            self.finish_reason = "stop"
            return
        self.tokens.append(token)
        characters = self._transcript.add(self._model.piece(token))
        if scores is not None:
            self.logprobs.append(self._logprob(characters, token, scores))
        if grammar:
            grammar.accept(token)
        if self._transcript.stopped or (grammar and grammar.finished):
            self.finish_reason = "stop"
        elif len(self.tokens) % _LOOP_CHECK_EVERY == 0 and not (sampling.ignore_eos or grammar):
            self.finish_reason = "repetition" if ends_in_loop(self.tokens) else None

    def _logprob(self, characters: str, token: int, scores: Any) -> TokenLogprob:
        count = min(self._sampling.top_logprobs, len(scores) - 1)
        likeliest = sorted((-scores).argpartition(count)[:count], key=lambda other: -scores[other]) if count else []
        top = tuple(
            TokenLogprob(token=self._model.piece(int(other)).decode(errors="replace"), logprob=float(scores[other]))
            for other in likeliest
        )
        return TokenLogprob(token=characters, logprob=float(scores[token]), top=top)


class Chooser(Answer):
    """Every spelling of every choice is scored in full, by walking the tree of their tokens."""

    def __init__(self, model: Model, choices: tuple[str, ...]) -> None:
        super().__init__()
        self._choices = choices
        self._owners: dict[tuple[int, ...], str] = {}
        # A choice's own spelling comes first, so that "a" does not take "A" from a choice of that name.
        for spell in (str, lambda choice: choice[:1].upper() + choice[1:]):
            for choice in choices:
                for text in (spell(choice), " " + spell(choice)):
                    self._owners.setdefault(tuple(model.plain_tokens(text)), choice)
        self._scores: dict[tuple[int, ...], float] = {(): 0.0}
        self._unvisited = sorted({path[:end] for path in self._owners for end in range(1, len(path))}, reverse=True)
        self._text = ""

    def take_text(self) -> str:
        text, self._text = self._text, ""
        return text

    def read(self, context: Context, row: int, room: int) -> None:
        here, scores = tuple(self.tokens), log_softmax(context.logits(row))
        for path in self._owners:
            if len(path) > len(here) and path[: len(here)] == here:
                self._scores[path[: len(here) + 1]] = self._scores[here] + float(scores[path[len(here)]])
        if self._unvisited:
            self.tokens = list(self._unvisited.pop())
        else:
            self._decide()

    def _decide(self) -> None:
        best = max(self._scores[path] for path in self._owners)
        own: dict[tuple[int, ...], float] = {}
        for path in sorted(self._owners, key=len, reverse=True):
            # "12" starts like "1", so what goes on to a longer choice does not count for the shorter.
            longer = sum(mass for other, mass in own.items() if other[: len(path)] == path)
            own[path] = max(0.0, math.exp(self._scores[path] - best) - longer)
        total = sum(own.values())
        masses = {choice: [own[path] for path in own if self._owners[path] == choice] for choice in self._choices}
        self.probabilities = probabilities = {choice: sum(masses[choice]) / total for choice in self._choices}
        self._text = max(self._choices, key=probabilities.__getitem__)
        self.tokens = list(max((path for path in own if self._owners[path] == self._text), key=own.__getitem__))
        self.finish_reason = "stop"


def log_softmax(logits: Any) -> Any:
    import numpy

    shifted = logits - logits.max()
    total = numpy.exp(shifted).sum(dtype=numpy.float64)
    if not math.isfinite(total):
        raise JobError("model", "The model's output is not a number, so its weights are damaged. Download it again.")
    return numpy.maximum(shifted - math.log(total), -9999.0)


def _sampler_chain(sampling: Sampling, token_count: int, forbidden: list[int]) -> Any:
    """In llama.cpp's order."""
    links = []
    if forbidden:
        biases = (llama.llama_logit_bias * len(forbidden))(*((token, -math.inf) for token in forbidden))
        links.append(llama.llama_sampler_init_logit_bias(token_count, len(biases), biases))
    if sampling.repeat_penalty != 1:
        links.append(llama.llama_sampler_init_penalties(token_count, _PENALTY_WINDOW, sampling.repeat_penalty, 0, 0))
    if sampling.temp <= 0:
        links.append(llama.llama_sampler_init_greedy())
    else:
        seed = _RANDOM_SEED if sampling.seed in (None, -1) else (sampling.seed or 0) % _RANDOM_SEED
        links += [
            llama.llama_sampler_init_top_k(sampling.top_k),
            llama.llama_sampler_init_top_p(sampling.top_p, 1),
            llama.llama_sampler_init_min_p(sampling.min_p, 1),
            llama.llama_sampler_init_temp(sampling.temp),
            llama.llama_sampler_init_dist(seed),
        ]
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    for link in links:
        llama.llama_sampler_chain_add(chain, link)
    return chain
