"""Continuous batching: jobs take a slot when there is room, and every step serves all that are ready."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama.context import Context, Slot
from vlmcli.engine.child.runtime import Runtime
from vlmcli.engine.child.sequence import Sequence
from vlmcli.engine.job_protocol import Failed, Job
from vlmcli.engine.protocol import Event


class Scheduler:
    def __init__(self, runtime: Runtime, send: Callable[[Event], None], cancelled: Container[int]) -> None:
        """Another thread adds jobs to `cancelled` at any time, even in the middle of a step."""
        self._runtime, self._send, self._cancelled = runtime, send, cancelled
        self._waiting: list[Sequence] = []
        self._active: list[Sequence] = []
        self._ready: set[Sequence] = set()  # Active, with every image encoded.

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._active

    def add(self, job: Job) -> None:
        self._waiting.append(Sequence(job, self._runtime))

    def cancel(self, job_id: int) -> None:
        for sequence in [sequence for sequence in self._waiting + self._active if sequence.job.id == job_id]:
            self._end(sequence, Failed(job_id, "cancelled"))

    def step(self) -> None:
        """At most one pass of the encoder and one batch, so that messages are handled between them."""
        runtime = self._runtime
        if runtime.config.swap and not runtime.has_context and self._encode_for_waiting():
            return
        if not self._start_waiting() and not self._active:  # Only an image that is not encoded can hold a job back now.
            runtime.unload()
            return
        self._encode_for_active()
        self._run_batch(runtime.context)

    def _encode_for_waiting(self) -> bool:
        for sequence in self._waiting:
            if missing := sequence.missing():
                self._encode(sequence, missing)
                return True
        return False

    def _encode_for_active(self) -> None:
        for sequence in self._active:
            if sequence in self._ready:
                continue
            missing = sequence.missing(len(sequence.slot.units))
            if len(missing) <= 1:
                self._ready.add(sequence)
            if missing:
                self._encode(sequence, missing)
                return

    def _encode(self, sequence: Sequence, missing: list[bytes]) -> None:
        # The projector keeps the callback, which must not hold the job.
        job_id, cancelled = sequence.job.id, self._cancelled
        with self._guarding(sequence):
            sequence.encode_one(missing, lambda: job_id in cancelled)

    def _start_waiting(self) -> bool:
        """In order of arrival, so that a large job is not starved by small ones. False if one has to wait for room."""
        for sequence in list(self._waiting):
            with self._guarding(sequence):
                if not sequence.prepare():
                    continue
                slot = self._find_slot(sequence, self._runtime.context)
                if slot is None:
                    return False
                sequence.start(slot)
                self._waiting.remove(sequence)
                self._active.append(sequence)
        return True

    def _find_slot(self, sequence: Sequence, context: Context) -> Slot | None:
        """A free slot that holds as much of the sequence's prompt as can be had."""
        taken = [other.slot for other in self._active]
        free = [slot for slot in context.slots if slot not in taken]
        spare_cells = context.cells - sum(other.job.cells for other in self._active) - sequence.job.cells
        if not free or spare_cells < 0:
            return None

        def reuse(slot: Slot) -> int:
            return context.reachable(slot, sequence.reusable(slot.units))

        source = max(context.slots if context.shares_cells else free, key=lambda slot: (reuse(slot), slot in free))
        length = reuse(source)
        coming = (sequence.reusable(other.prompt) for other in self._active if not other.prefilled)
        can_share = context.shares_cells or (sequence.job.store_prefix and self._runtime.store)
        if can_share and sequence.is_worth_sharing(length, max(coming, default=0)):
            return None  # Another job is computing this prefix right now.
        # A choice may have to start its prompt again, on a model that cannot rewind.
        needed_from = 0 if not context.shares_cells and sequence.job.sampling.choices else length
        if self._runtime.config.swap and sequence.missing(needed_from):
            return None

        # Reuse a conversation's own sequence only if little of it would be lost.
        emptiest = min(free, key=lambda slot: slot.end.cells)
        loses_a_talk = source.in_conversation and 2 * length < len(source.units) and context.shares_cells
        takes_over = source in free and length and not loses_a_talk
        slot = source if takes_over else emptiest
        if slot is source or not length:
            context.rewind(slot, length)
        else:
            context.share(source, slot, length)
        for other in sorted(free, key=lambda other: other.end.cells):
            if other is not slot:
                if other.in_conversation and other.end.cells <= spare_cells:
                    spare_cells -= other.end.cells
                else:
                    context.rewind(other, 0)
        self._restore_prefix(sequence, slot, context)
        return slot

    def _restore_prefix(self, sequence: Sequence, slot: Slot, context: Context) -> None:
        store = self._runtime.store
        if store and sequence.job.store_prefix and sequence.checkpoints and len(slot.units) < sequence.checkpoints[-1]:
            started, units = time.perf_counter(), sequence.prompt[: sequence.checkpoints[-1]]
            # A state that turns out to be unreadable empties the slot, and in swap mode the encoder is unloaded.
            if not (self._runtime.config.swap and sequence.missing(0)) and (
                path := store.find(self._runtime.prefix_key(units))
            ):
                context.restore(slot, path, units)
            sequence.seconds["prefill_s"] += time.perf_counter() - started

    def _run_batch(self, context: Context) -> None:
        started = time.perf_counter()
        rows: dict[Sequence, int] = {}
        # Answers in progress come first: each needs one row, and a long prompt would take them all.
        for sequence in sorted(
            (sequence for sequence in self._active if sequence in self._ready),
            key=lambda sequence: not sequence.prefilled,
        ):
            before = context.rows
            with self._guarding(sequence):
                sequence.feed(context)
                rows[sequence] = context.rows - before
        total = context.rows
        if not total:
            return
        context.run()
        seconds = time.perf_counter() - started
        for sequence, count in rows.items():
            sequence.seconds["decode_s" if sequence.prefilled else "prefill_s"] += seconds * count / total
            if sequence.logits_rows:
                with self._guarding(sequence):
                    self._advance(sequence, context)
            elif count:
                self._runtime.report("Reading the prompt", len(sequence.slot.units) / (len(sequence.prompt) + 1))

    def _advance(self, sequence: Sequence, context: Context) -> None:
        started = time.perf_counter()
        sequence.read_logits(context)
        sequence.seconds["decode_s"] += time.perf_counter() - started
        if sequence.answer.finish_reason:
            self._end(sequence, sequence.finished())
        elif len(sequence.slot.units) < len(sequence.prompt):
            self._ready.discard(sequence)
        elif sequence.job.stream and (delta := sequence.answer.take_delta()):
            self._send(delta)

    @contextmanager
    def _guarding(self, sequence: Sequence) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            self._end(sequence, Failed(sequence.job.id, error.kind, str(error), error.tokens))

    def _end(self, sequence: Sequence, event: Event) -> None:
        if sequence in self._waiting:
            self._waiting.remove(sequence)
        else:
            self._active.remove(sequence)
            self._ready.discard(sequence)
            self._runtime.context.rewind(sequence.slot, len(sequence.slot.units))  # Drops the rows of half an image.
        sequence.free()
        self._send(event)
