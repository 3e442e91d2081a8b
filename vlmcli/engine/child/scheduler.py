"""Continuous batching: jobs take a sequence when there is room, and every step serves all that are ready."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vlmcli.engine.child.context import Context, Slot
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.runtime import Runtime
from vlmcli.engine.child.task import Task
from vlmcli.engine.job_protocol import Failed, Job
from vlmcli.engine.protocol import Event


class Scheduler:
    def __init__(self, runtime: Runtime, send: Callable[[Event], None]) -> None:
        self._runtime, self._send = runtime, send
        self._waiting: list[Task] = []
        self._active: list[Task] = []
        self._ready: set[Task] = set()  # Active, with every image encoded.

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._active

    def add(self, job: Job) -> None:
        self._waiting.append(Task(job, self._runtime))

    def cancel(self, job_id: int) -> None:
        for task in [task for task in self._waiting + self._active if task.job.id == job_id]:
            self._end(task, Failed(job_id, "cancelled"))

    def step(self) -> None:
        """At most one pass of the encoder and one batch, so that messages are heard between them."""
        runtime = self._runtime
        if runtime.layout.swap and not runtime.has_context and self._encode_for_waiting():
            return
        self._start_waiting()
        if self._waiting and not self._active:  # Only an image that is not encoded can hold a job back now.
            runtime.unload()
            return
        self._encode_for_active()
        self._run_batch(runtime.context)

    def _encode_for_waiting(self) -> bool:
        for task in self._waiting:
            if missing := task.missing():
                with self._guarding(task):
                    task.encode_one(missing)
                return True
        return False

    def _encode_for_active(self) -> None:
        for task in self._active:
            if task in self._ready:
                continue
            missing = task.missing(len(task.slot.units))
            if len(missing) <= 1:
                self._ready.add(task)
            if missing:
                with self._guarding(task):
                    task.encode_one(missing)
                return

    def _start_waiting(self) -> None:
        """In order of arrival, so that a large job is not starved by small ones."""
        while self._waiting:
            task = self._waiting[0]
            with self._guarding(task):
                task.tokenize()
                slot = self._find_slot(task, self._runtime.context)
                if slot is None:
                    return
                task.start(slot)
                self._active.append(self._waiting.pop(0))

    def _find_slot(self, task: Task, context: Context) -> Slot | None:
        """A free sequence that holds as much of the task's prompt as can be had."""
        taken = [other.slot for other in self._active]
        free = [slot for slot in context.slots if slot not in taken]
        spare_cells = context.cells - sum(other.job.cells for other in self._active) - task.job.cells
        if not free or spare_cells < 0:
            return None

        def reuse(slot: Slot) -> int:
            length = task.reusable(slot.units)
            return length if context.can_rewind(slot, length) else 0

        source = max(context.slots if context.shares_cells else free, key=lambda slot: (reuse(slot), slot in free))
        length = reuse(source)
        coming = (task.reusable(other.prompt) for other in self._active if not other.prefilled)
        if context.shares_cells and task.is_worth_sharing(length, max(coming, default=0)):
            return None  # Another job is computing this prefix right now.
        # A choice may have to start its prompt again, on a model that cannot rewind.
        needed_from = 0 if task.job.sampling.choices and not context.shares_cells else length
        if self._runtime.layout.swap and task.missing(needed_from):
            return None

        # Going on in a conversation's own sequence is right only if little of it would be lost.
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
        self._restore_prefix(task, slot, context)
        return slot

    def _restore_prefix(self, task: Task, slot: Slot, context: Context) -> None:
        store = self._runtime.store
        if store and task.job.store_prefix and task.checkpoints and len(slot.units) < task.checkpoints[-1]:
            started, units = time.perf_counter(), task.prompt[: task.checkpoints[-1]]
            # A state that turns out to be unreadable empties the slot, and in turns the encoder is out of reach.
            if not (self._runtime.layout.swap and task.missing(0)) and (
                path := store.find(self._runtime.prefix_key(units))
            ):
                context.restore(slot, path, units)
            task.seconds["prefill_s"] += time.perf_counter() - started

    def _run_batch(self, context: Context) -> None:
        started = time.perf_counter()
        rows: dict[Task, int] = {}
        # Answers in progress come first: each needs one row, and a long prompt would take them all.
        for task in sorted((task for task in self._active if task in self._ready), key=lambda task: not task.prefilled):
            before = context.rows
            with self._guarding(task):
                task.feed(context)
                rows[task] = context.rows - before
        total = context.rows
        if not total:
            return
        context.run()
        seconds = time.perf_counter() - started
        for task, count in rows.items():
            task.seconds["decode_s" if task.prefilled else "prefill_s"] += seconds * count / total
            if task.logits_row is not None:
                with self._guarding(task):
                    self._advance(task, context)
            elif count:
                self._runtime.report("Reading the prompt", len(task.slot.units) / (len(task.prompt) + 1))

    def _advance(self, task: Task, context: Context) -> None:
        started = time.perf_counter()
        task.read_logits(context)
        task.seconds["decode_s"] += time.perf_counter() - started
        if task.answer.finish_reason:
            self._end(task, task.finished())
        elif len(task.slot.units) < len(task.prompt):
            self._ready.discard(task)
        elif task.job.stream and (delta := task.delta()):
            self._send(delta)

    @contextmanager
    def _guarding(self, task: Task) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            self._end(task, Failed(task.job.id, error.kind, str(error), error.tokens))

    def _end(self, task: Task, event: Event) -> None:
        if task in self._waiting:
            self._waiting.remove(task)
        else:
            self._active.remove(task)
            self._ready.discard(task)
            task.free()
            self._runtime.context.rewind(task.slot, len(task.slot.units))  # Drops the rows of half an image.
        self._send(event)
