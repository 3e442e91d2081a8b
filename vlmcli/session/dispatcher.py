"""Feed tickets to the engine as their plans allow, and bring each to its end whatever happens to the engine."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import replace

from vlmcli.engine.job_protocol import Cancel, Count, Counted, Delta, Failed, Finished, Text
from vlmcli.engine.protocol import Event, Progress
from vlmcli.engine.supervisor import Death, Supervisor
from vlmcli.errors import ERRORS, ContextError, DoesNotFitError, EngineError, UsageError, VlmError
from vlmcli.heap import trim_heap
from vlmcli.machine import peak_resident_bytes
from vlmcli.planning.admission import Admission, Seat
from vlmcli.record import Record
from vlmcli.session import jobs, loading, pixels
from vlmcli.session.budget import charged_host_bytes
from vlmcli.session.link import EngineDiedError, Link
from vlmcli.session.plan_record import plan_record
from vlmcli.session.planner import Planned, Planner
from vlmcli.session.records import answer_record
from vlmcli.session.recovery import prepare_retry
from vlmcli.session.ticket import Ticket

OnProgress = Callable[[str, int, int | None], None]

_LOOKAHEAD = 2  # Jobs that are decoded and handed over before a sequence is free for them.
_SWAP_WAVE = 8  # When the encoder and the model take turns, this many images share one turn.
_CANCEL_GRACE_SECONDS = 1.0


class Dispatcher:
    """Its own thread plans, decodes and sends. The supervisor's threads bring results, deaths and clock ticks."""

    def __init__(
        self,
        link: Link,
        planner: Planner,
        admission: Admission,
        notices: Sequence[str],
        on_progress: OnProgress | None,
        owns_process: bool,
    ) -> None:
        self._link, self._planner, self._admission = link, planner, admission
        self._notices, self._on_progress, self._owns_process = notices, on_progress, owns_process
        self._changed = threading.Condition()
        self._queue: deque[Ticket] = deque()
        self._in_flight: dict[int, Ticket] = {}
        self._child: Supervisor | None = None  # The one that `_seat` and `_in_flight` belong to.
        self._seat: Seat | None = None
        self._ids = itertools.count(1)
        self._rendered: tuple[Sequence[object], pixels.Rendered] | None = None
        self._closed = False
        self._unusable: Death | None = None
        link.on_event, link.on_death, link.on_tick = self._on_event, self._on_death, self._on_tick
        threading.Thread(target=self._feed, name="vlmcli-dispatcher", daemon=True).start()

    @property
    def is_unusable(self) -> bool:
        return self._unusable is not None

    def submit(self, ticket: Ticket) -> None:
        with self._changed:
            if self._closed:
                raise UsageError("The session is closed. Open a new one.")
            self._queue = deque(one for one in (*self._queue, ticket) if not one.future.cancelled())
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            unfinished = [*self._queue, *self._in_flight.values()]
            self._changed.notify_all()
        for ticket in unfinished:
            ticket.future.cancel()

    def _feed(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    return
                ticket = self._queue.popleft()
            try:
                if not ticket.future.cancelled():
                    self._send(ticket)
            except EngineDiedError as error:
                self._recover([ticket], error.death)
            except Exception as error:  # A bug is handed on too: no caller may be left waiting.
                self._fail(ticket, error)
            del ticket

    def _send(self, ticket: Ticket) -> None:
        if self._unusable:
            raise EngineDiedError(self._unusable)
        ticket.earlier_tokens = ticket.streamed_tokens
        planned = self._plan(ticket)
        seat = self._wait_for_seat(ticket, planned)
        if seat is None:
            ticket.future.cancel()
            return
        record = plan_record(self._planner.pair, planned, seat)
        notices = [*self._notices, *ticket.history, *record.notices]
        memory = replace(record.memory, budget_ram_bytes=self._admission.budget.ram)
        ticket.record = replace(record, notices=notices, attempts=ticket.attempts, memory=memory)
        ticket.tell(notices)
        if seat.needs_new_engine and self._child:
            self._child.stop()
        child = self._link.child()
        rendered = self._render(planned, seat)
        with self._changed:
            # If the engine has died since the seat was given, the seat may not suit a new one.
            if self._in_flight and child is not self._child:
                self._queue.appendleft(ticket)
                self._changed.wait(0.05)
                return
            if child.death:
                raise EngineDiedError(child.death)
            configure = not self._in_flight
            ticket.id, ticket.cancel_sent_at = next(self._ids), None
            timeout = self._admission.settings.timeout
            ticket.deadline = ticket.deadline or (time.monotonic() + timeout if timeout else None)
            self._in_flight[ticket.id] = ticket
            self._child, self._seat, child.jobs = child, seat, len(self._in_flight)
        child.limit_bytes = self._admission.budget.ram - self._host_bytes()
        if configure:
            child.send(loading.configure_command(seat.layout, planned.budget))
        child.send(jobs.job_command(ticket, seat.layout, rendered, self._admission.workload))
        del rendered
        trim_heap()  # From here on the plan counts the pixels once, in the child.

    def _plan(self, ticket: Ticket) -> Planned:
        def count(parts: Sequence[Text | None]) -> int:
            return self._link.ask(Count(tuple(parts)), Counted).tokens

        budget = ticket.budget or self._admission.budget
        try:
            ticket.planned = self._planner.plan(ticket.request, budget, count, ticket.extra_tokens)
        except DoesNotFitError as error:
            if ticket.budget is None or ticket.planned is None or isinstance(error, ContextError):
                raise
            # A retry asked for less than anything takes, so it gets the least there is.
            least = replace(budget, ram=min(error.needed_bytes, self._admission.budget.ram))
            ticket.planned = self._planner.plan(ticket.request, least, count, ticket.extra_tokens)
        return ticket.planned

    def _wait_for_seat(self, ticket: Ticket, planned: Planned) -> Seat | None:
        admission = self._admission if ticket.budget is None else replace(self._admission, budget=planned.budget)
        with self._changed:
            while not self._closed and not ticket.future.cancelled():
                flying = list(self._in_flight.values())
                if not flying:
                    last = self._seat if self._child and not self._child.death else None
                    if last and (ticket.budget or len(last.layout.layers) != len(planned.budget.devices)):
                        return replace(admission.open(None, planned.plan), needs_new_engine=True)
                    return admission.open(last, planned.plan)
                assert self._seat
                shares = not any(one.alone or one.budget for one in (ticket, *flying))
                if shares and len(flying) < self.capacity(self._seat):
                    demands = [one.planned.plan.demand for one in flying if one.planned]
                    if seat := admission.join(self._seat, demands, planned.plan):
                        return seat
                self._changed.wait(0.5)
        return None

    def capacity(self, seat: Seat) -> int:
        if self._admission.settings.timeout:  # An item's clock must not run while it waits its turn.
            return seat.layout.sequences
        return max(seat.layout.sequences + _LOOKAHEAD, _SWAP_WAVE if seat.layout.swap else 0)

    def _render(self, planned: Planned, seat: Seat) -> pixels.Rendered:
        """Several questions about the same images come one after the other, and share one decoding. So do turns."""
        views, kept, self._rendered = pixels.views_of(planned), self._rendered, None
        rendered = kept[1] if kept and kept[0] == views[: len(kept[0])] else []
        del kept
        workload = self._admission.workload
        with self._changed:
            upcoming = self._queue[0].request.pictures if self._queue else []
        # A busy engine's plan has room for the decoder all the time, so the next page need not start it again.
        same_document = any(one.info.page and one.info.source is views[-1][0].info.source for one in upcoming if views)
        keep_helper = same_document and workload.lasting and not seat.layout.swap
        rendered = pixels.render_images(self._planner.pair, planned, rendered, keep_helper)
        chatting = workload.conversation and workload.jobs == 1 and not seat.layout.swap
        with self._changed:
            if chatting or (self._queue and self._queue[0].request.pictures == planned.request.pictures):
                self._rendered = views, rendered
        return rendered

    def _host_bytes(self) -> int:
        return charged_host_bytes(self._admission.budget, self._owns_process)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Progress) and self._on_progress:
            self._on_progress(event.label, event.done, event.total)
        if not isinstance(event, (Delta, Finished, Failed)):
            return
        with self._changed:
            ticket = self._in_flight.get(event.id)
            if ticket and self._child and not isinstance(event, Delta):
                del self._in_flight[event.id]
                self._child.jobs = len(self._in_flight)
                self._changed.notify_all()
        if ticket is None or ticket.future.done():
            return
        try:
            if isinstance(event, Failed):
                self._on_failed(ticket, event)
                return
            if isinstance(event, Delta):
                ticket.streamed_tokens = ticket.earlier_tokens + event.tokens
            ticket.text += event.text
            ticket.logprobs += event.logprobs
            record = self._conclude(ticket, event) if isinstance(event, Finished) else None
            if ticket.on_text and (event.text or event.logprobs):
                ticket.on_text(event.text, event.logprobs)
            if record:
                with suppress(InvalidStateError):
                    ticket.future.set_result(record)
        except Exception as error:
            self._fail(ticket, error)

    def _conclude(self, ticket: Ticket, finished: Finished) -> Record:
        assert ticket.record
        assert ticket.planned
        whole = replace(
            finished,
            text=ticket.text,
            logprobs=ticket.logprobs,
            prompt_tokens=finished.prompt_tokens - ticket.earlier_tokens,
            completion_tokens=finished.completion_tokens + ticket.earlier_tokens,
        )
        record = answer_record(ticket.record, ticket.planned, whole)
        peak = finished.peak_bytes + self._host_bytes()
        if self._owns_process:  # Decoding a large image may have been the peak, while the child was still empty.
            peak = max(peak, peak_resident_bytes() + self._admission.budget.engine_bytes)
        return replace(record, memory=replace(record.memory, peak_ram_bytes=peak))

    def _on_failed(self, ticket: Ticket, failed: Failed) -> None:
        if failed.kind != "longer":
            raise ERRORS.get(failed.kind, EngineError)(failed.message)
        assert ticket.planned
        ticket.extra_tokens += max(1, failed.tokens - ticket.planned.plan.demand.prompt_cells)
        with self._changed:
            self._queue.appendleft(ticket)
            self._changed.notify_all()

    def _on_tick(self) -> None:
        """Ends what is overdue, and withdraws from the engine whatever has ended without it."""
        now = time.monotonic()
        with self._changed:
            flying, child = list(self._in_flight.values()), self._child
        for ticket in flying:
            overdue = ticket.deadline is not None and now > ticket.deadline
            if overdue:
                limit = self._admission.settings.timeout
                self._fail(ticket, EngineError(f"No answer within the timeout of {limit:g} s. Raise --timeout."))
            if not ticket.future.done() or child is None:
                continue
            if ticket.cancel_sent_at is None:
                ticket.cancel_sent_at = now
                # Not on this thread: a hung child blocks the write, and this thread is the one that notices hangs.
                threading.Thread(target=child.send, args=(Cancel(ticket.id),), daemon=True).start()
            elif now > ticket.cancel_sent_at + _CANCEL_GRACE_SECONDS and overdue:
                child.kill()

    def _on_death(self, child: Supervisor, death: Death) -> None:
        with self._changed:
            if child is not self._child:
                return
            flying = list(self._in_flight.values())
            self._in_flight.clear()
            self._child = self._seat = None
            self._changed.notify_all()
        self._recover(flying, death)

    def _recover(self, tickets: Sequence[Ticket], death: Death) -> None:
        if death.kind in ("install", "model"):  # Starting it again would end the same way.
            self._unusable = death
        again = []
        for ticket in tickets:
            if error := prepare_retry(ticket, death, self._admission.budget, had_company=len(tickets) > 1):
                self._fail(ticket, error)
            elif self._closed:
                ticket.future.cancel()
            else:
                again.append(ticket)
        with self._changed:
            self._queue.extendleft(reversed(again))
            self._changed.notify_all()

    def _fail(self, ticket: Ticket, error: Exception) -> None:
        if isinstance(error, VlmError):
            error.record = ticket.record
        with suppress(InvalidStateError):
            ticket.future.set_exception(error)
