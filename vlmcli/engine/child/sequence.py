"""One job on its way through the engine: its images, its prompt and its answer."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from vlmcli.engine.child.decoding.answers import Answer
from vlmcli.engine.child.decoding.choices import Chooser, spellings
from vlmcli.engine.child.encoded import Embeddings, Encoded
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama.context import Context, Mark, Slot, Unit
from vlmcli.engine.child.runtime import Runtime
from vlmcli.engine.job_protocol import Bitmap, Finished, Job, Text
from vlmcli.machine import peak_resident_bytes
from vlmcli.record import Timings

if TYPE_CHECKING:
    from vlmcli.engine.child.decoding.grammar import Guide

_THOUGHT_TAG_TOKENS = 8
_TURN_SECONDS = 0.02  # A job that is being prepared holds up the others for about this long at a time.
_SHARED_TEXT_TOKENS = 32  # A shorter text before the first image is cheaper to compute again than to share.


def common_length(first: list[Unit], second: list[Unit]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


class Sequence:
    slot: Slot
    answer: Answer

    def __init__(self, job: Job, runtime: Runtime) -> None:
        self.job, self._runtime = job, runtime
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.prompt: list[Unit] = []
        self.checkpoints: list[int] = []
        self.logits_rows: list[int] = []
        self.prefilled = False
        self._cached_tokens = 0
        self._bitmaps: dict[bytes, Bitmap] = {}
        self._encoded: dict[bytes, Encoded] = {}
        self._image_numbers: list[int] = []
        self._parts: list[Text | bytes] = []
        self._feeding: Iterator[None] | None = None
        self._guess: list[int] = []
        self._shape: Guide | Chooser | None = None
        self._preparing = self._prepare()
        self._done = 0
        self._has_branched = False
        for part in job.parts:
            if isinstance(part, Bitmap):
                key = runtime.bitmap_key(part)
                self._bitmaps[key] = part  # Identical tiles share one key, and so are encoded once.
                self._image_numbers.append(part.image)
            self._parts.append(part if isinstance(part, Text) else key)
        job.parts.clear()

    def prepare(self) -> bool:
        """Go on with tokenizing and compiling for a moment, and say whether that is done."""
        return next(self._preparing, True)

    def _prepare(self) -> Iterator[bool]:
        """The model may be unloaded whenever this yields."""
        self._tokenize()
        sampling, runtime = self.job.sampling, self._runtime
        if sampling.choices:
            self._shape, started = Chooser(sampling.choices), time.monotonic()
            for text, choice in spellings(sampling.choices):
                self._shape.add(runtime.model.plain_tokens(text), choice)
                if time.monotonic() > started + _TURN_SECONDS:
                    yield False
                    started = time.monotonic()
        elif sampling.schema is not None:
            from vlmcli.engine.child.decoding.schema import SchemaGuide, tokenizer_of

            compiler = ThreadPoolExecutor(1)
            compiling = compiler.submit(SchemaGuide, tokenizer_of(runtime.model), sampling.schema)
            compiler.shutdown(wait=False)
            while not wait([compiling], _TURN_SECONDS).done:
                yield False
            self._shape = compiling.result()

    def _tokenize(self) -> None:
        """Batches always break at the checkpoints, so reusing a prefix up to one changes no bit of the result."""
        self.prompt = self._runtime.model.prompt_units(self._parts)
        if not self.prompt or isinstance(self.prompt[-1], bytes):
            raise JobError("model", "The chat template ends the prompt without any text. Try --chat-template chatml.")
        images = [index for index, unit in enumerate(self.prompt) if isinstance(unit, bytes)]
        if images:
            self.checkpoints = [images[0]] * (images[0] >= _SHARED_TEXT_TOKENS) + [images[-1] + 1]

    def reusable(self, units: list[Unit]) -> int:
        """How much of a sequence that holds `units` this prompt can start from."""
        length = min(common_length(self.prompt, units), len(self.prompt) - 1)
        return length if self.job.conversation else max((end for end in self.checkpoints if end <= length), default=0)

    def is_worth_sharing(self, start: int, end: int) -> bool:
        units = self.prompt[start:end]
        return len(units) >= _SHARED_TEXT_TOKENS or any(isinstance(unit, bytes) for unit in units)

    def missing(self, start: int | None = None) -> list[bytes]:
        """The bitmaps that still have to be encoded: those from the prompt's unit `start` on, or all."""
        units = self._parts if start is None else self.prompt[start:]
        for key in dict.fromkeys(unit for unit in units if unit in self._bitmaps):
            assert isinstance(key, bytes)
            if encoded := self._runtime.recall(key):
                self._keep(key, encoded)
        return list(dict.fromkeys(unit for unit in units if isinstance(unit, bytes) and unit in self._bitmaps))

    def encode_one(self, missing: list[bytes], is_cancelled: Callable[[], bool]) -> None:
        runtime, key = self._runtime, missing[0]
        started, loading = time.perf_counter(), runtime.load_seconds
        self._keep(key, runtime.encode(key, self._bitmaps[key], self._done, self._done + len(missing), is_cancelled))
        self._done += 1
        self.seconds["encode_s"] += time.perf_counter() - started - (runtime.load_seconds - loading)

    def _keep(self, key: bytes, encoded: Encoded) -> None:
        self._encoded[key] = encoded
        del self._bitmaps[key]

    def start(self, slot: Slot) -> None:
        self.slot, self._cached_tokens = slot, slot.end.cells
        slot.in_conversation = self.job.conversation
        model, grammar = self._runtime.model, self.job.sampling.grammar
        if grammar is not None:
            from vlmcli.engine.child.decoding.grammar import GrammarGuide

            self._shape = GrammarGuide(model, grammar)
        # Whatever closes the user's turn closes the model's too, even if the vocabulary does not list it as an end.
        closing = self._parts[-1]
        tokens = model.tokenize(closing.text, special=True) if isinstance(closing, Text) and closing.trusted else []
        turn_end = next(filter(model.is_control, tokens), None)
        self.answer = Answer(model, self.job, turn_end, self._shape)
        self._shape = None

    @property
    def prompt_cells(self) -> int:
        done = min(len(self.slot.units), len(self.prompt))
        rest = (self._encoded[unit].cells if isinstance(unit, bytes) else 1 for unit in self.prompt[done:])
        return self.slot.mark_at(done).cells + sum(rest)

    def feed(self, context: Context) -> None:
        """Add as many rows to the batch as it takes. `logits_rows` are set once the last one is in."""
        self._feeding = self._feeding or self._rows(context)
        next(self._feeding, None)
        if self.logits_rows:
            self._feeding = None

    def _rows(self, context: Context) -> Iterator[None]:
        """Yields whenever the batch has to run before more can be added."""
        slot, answer = self.slot, self.answer
        if not self.prefilled:
            self._check_room(context)
        done = len(slot.units)
        # After an engine's death, the answer so far may be longer than the new plan has room for.
        end = None if self.prefilled else self.job.cells - self.prompt_cells
        pending = [*self.prompt[done:], *answer.tokens[max(0, done - len(self.prompt)) : end]]
        for unit in pending:
            cells, position, _ = slot.end
            encoded = self._encoded[unit] if isinstance(unit, bytes) else Encoded([unit])
            for piece in encoded.pieces:
                if isinstance(piece, int):
                    while not context.has_room(embedding=False):
                        yield
                    context.add_token(slot, piece, position)
                    position += 1
                else:
                    row = 0
                    while (row := context.add_embeddings(slot, piece, row, position)) < piece.count:
                        yield
                    position += piece.advance
            slot.units.append(unit)
            slot.marks.append(Mark(cells + encoded.cells, position, encoded.image_tokens))
            if len(slot.units) in self.checkpoints:
                yield
                self._store_prefix(context)
            if len(slot.units) == self._lasting_length(context):
                yield
                context.take_snapshot(slot)
        self.logits_rows = [context.ask_for_logits()]
        self._guess = answer.guess(min(context.draft_room, self._room - len(answer.tokens) - 1))
        self.logits_rows += [context.add_draft(slot, token) for token in self._guess]

    def _lasting_length(self, context: Context) -> int | None:
        """The prefix that the next turn can reuse: it drops the reasoning, and may drop the tags that open it."""
        thinks = self.job.thought and self.job.thought.budget != 0
        if self.job.conversation and (context.is_recurrent or (thinks and not context.shares_cells)):
            return max([len(self.prompt) - _THOUGHT_TAG_TOKENS, *self.checkpoints])
        return None

    @property
    def _room(self) -> int:
        room, limit = self.job.cells - self.slot.mark_at(len(self.prompt)).cells, self.job.max_tokens
        return room if limit is None else min(room, limit)

    def _check_room(self, context: Context) -> None:
        """The plan of an unmeasured family is a guess, and the engine would abort on either of these."""
        pieces = [piece for encoded in self._encoded.values() for piece in encoded.pieces]
        unbroken = max((p.count for p in pieces if isinstance(p, Embeddings) and p.non_causal), default=0)
        if self.prompt_cells + self.job.least_answer > self.job.cells:
            raise JobError("longer", tokens=self.prompt_cells)
        if unbroken > context.capacity:
            raise JobError("context", f"An image of {unbroken} tokens must fit one batch. Give -ub {unbroken}.")

    def _store_prefix(self, context: Context) -> None:
        store, slot = self._runtime.store, self.slot
        if store and self.job.store_prefix and len(slot.units) == self.checkpoints[-1]:
            store.put(
                self._runtime.prefix_key(slot.units), context.state_bytes(slot), lambda to: context.save(slot, to)
            )

    def read_logits(self, context: Context) -> None:
        answer, start = self.answer, len(self.prompt)
        settled = 0 if answer.is_choosing else len(answer.tokens)
        starts_choosing = answer.is_choosing and not self._has_branched
        answer.read(context, self.logits_rows, self._guess, self._room)
        self.logits_rows, self.prefilled = [], True
        if starts_choosing and answer.is_choosing and not answer.finish_reason and context.is_recurrent:
            self._has_branched = True
            context.take_snapshot(self.slot)
        if not answer.finish_reason and (self._guess or answer.is_choosing):
            # Rewind past rejected draft tokens, or to where the next choice branches off.
            kept = settled + common_length(self.slot.units[start + settled :], [*answer.tokens[settled:-1]])
            context.rewind(self.slot, start + kept)

    def finished(self) -> Finished:
        answer, runtime = self.answer, self._runtime
        rest, thinker = answer.take_delta(), answer.thinker
        assert answer.finish_reason
        assert rest
        image_tokens: Counter[int] = Counter()
        marks = (mark for unit, mark in zip(self.prompt, self.slot.marks, strict=False) if isinstance(unit, bytes))
        for number, mark in zip(self._image_numbers, marks, strict=True):
            image_tokens[number] += mark.image_tokens
        seconds = {name: round(value, 4) for name, value in self.seconds.items()}
        load_seconds, runtime.load_seconds = runtime.load_seconds, 0.0
        return Finished(
            id=self.job.id,
            text=rest.text,
            reasoning=rest.reasoning,
            logprobs=rest.logprobs,
            probabilities=answer.probabilities,
            finish_reason=answer.finish_reason,
            prompt_tokens=self.prompt_cells,
            cached_tokens=self._cached_tokens,
            completion_tokens=len(answer.tokens),
            reasoning_tokens=min(thinker.count, len(answer.tokens)) if thinker else 0,
            drafted_tokens=answer.drafted,
            thought_was_cut=bool(thinker and thinker.was_cut),
            image_tokens=dict(image_tokens),
            timings=Timings(load_s=round(load_seconds, 4), **seconds),
            peak_bytes=peak_resident_bytes(),
            encoded_bitmaps=self._done,
        )

    def free(self) -> None:
        if hasattr(self, "answer"):
            self.answer.free()
        # The generators refer to this sequence, and would keep its embeddings until a garbage collection.
        self._feeding, self._preparing = None, iter(())
