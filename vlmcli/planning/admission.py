"""Which jobs may be in the engine together, and how it is loaded for them.

A job's detail is planned as if it were alone, so it never depends on its neighbours. Sharing only uses what is left.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from vlmcli.families.pair import Pair
from vlmcli.families.profile import pad_cells
from vlmcli.planning.layouts import Layouts
from vlmcli.planning.memory import estimate
from vlmcli.planning.search import Plan
from vlmcli.planning.terms import Budget, Demand, Estimate, Layout
from vlmcli.settings import Settings
from vlmcli.units import GIB

_DEFAULT_SEQUENCES = 16
_DEFAULT_CELLS = 32768  # More sequences than fill this pool gain little, since attention reads all of it.
_CONVERSATION_CONTEXT = 4096
_SLOW_VOCABULARY = 120_000  # Tokens that take some 0.4 s to load.
_SMALL_MODEL_BYTES = 3 * GIB  # Beside a larger one's time, that does not count.


@dataclass(frozen=True)
class Workload:
    """What a caller expects to ask for."""

    jobs: int = 1  # At most this many are ready at one time.
    keep_encoder_loaded: bool = False  # New images keep coming.
    conversation: bool = False  # Prompts extend earlier ones.

    @classmethod
    def of(cls, *, requests: int, items: int, tiled: bool = False) -> Workload:
        """For work that is known in advance: `requests` questions about `items` sets of images."""
        return (
            cls(jobs=_DEFAULT_SEQUENCES, keep_encoder_loaded=True)
            if tiled
            else cls(jobs=requests, keep_encoder_loaded=items > 1)
        )


@dataclass(frozen=True)
class Seat:
    """A job's place in an engine."""

    layout: Layout
    estimate: Estimate
    peak_demand: Demand  # The most that this engine has been asked for; its buffers do not shrink again.
    needs_new_engine: bool = False


@dataclass(frozen=True)
class Admission:
    pair: Pair
    budget: Budget
    settings: Settings
    workload: Workload

    def join(self, last: Seat, in_flight: Sequence[Demand], plan: Plan) -> Seat | None:
        """A seat in the engine as it is loaded now, if there is one."""
        layout = last.layout
        if layout.context < plan.demand.cells or layout.micro_batch < plan.demand.unbroken_cells:
            return None
        return self._warm_seat(layout, last.peak_demand, reduce(Demand.combined_with, in_flight, plan.demand))

    def open(self, last: Seat | None, plan: Plan) -> Seat:
        """The best seat in an idle engine, or in a new one."""
        if last is not None:
            # An engine that had to be loaded lean for an earlier job is not kept for this one.
            best = self.open(None, plan).layout
            as_fast = _speed(last.layout) >= _speed(best) and 2 * last.layout.sequences > best.sequences
            if as_fast and (seat := self.join(last, (), plan)):
                return seat
            grown = replace(best, context=max(best.context, min(2 * last.layout.context, self._largest_pool(plan))))
            for layout in (grown, best) if self.workload.conversation else (best,):
                if seat := self._warm_seat(layout, last.peak_demand, plan.demand):
                    return seat
            return replace(self.open(None, plan), needs_new_engine=True)
        for layout, together in self._candidates(plan):
            crowd = reduce(Demand.combined_with, [plan.demand] * together)
            warm = self.workload.keep_encoder_loaded and (together > 1 or not layout.swap)
            if estimate(self.pair, self.budget, layout, crowd, warm=warm).fits(self.budget):
                return Seat(layout, estimate(self.pair, self.budget, layout, plan.demand), _peak_of(plan.demand))
        raise AssertionError("the last candidate is the plan's own layout, which fits")

    def _warm_seat(self, layout: Layout, peak_demand: Demand, demand: Demand) -> Seat | None:
        demand = demand.combined_with(peak_demand)
        expected = estimate(self.pair, self.budget, layout, demand, warm=True)
        return Seat(layout, expected, _peak_of(demand)) if expected.fits(self.budget) else None

    def _largest_pool(self, plan: Plan) -> int:
        return pad_cells(plan.context_limit)

    def _candidates(self, plan: Plan) -> Iterator[tuple[Layout, int]]:
        """Layouts from the fastest down, each with the number of jobs like this one that should fit in at once."""
        workload, demand = self.workload, plan.demand
        layouts = Layouts(self.pair, self.budget, self.settings)
        wanted = plan.wanted_context
        if workload.conversation:
            wanted = max(wanted, min(_CONVERSATION_CONTEXT, self._largest_pool(plan)))
        # With one set of images, freeing the encoder lowers the peak. But the vocabulary is then loaded twice.
        text = self.pair.text
        swap_is_slow = text.vocabulary > _SLOW_VOCABULARY and text.header.weight_bytes < _SMALL_MODEL_BYTES
        keeps_encoder = workload.keep_encoder_loaded or (demand.tokens and swap_is_slow)
        for swap in (False, True) if keeps_encoder else (True,):
            for sequences in self._sequence_counts(demand):
                needed = pad_cells(sequences * demand.cells)
                one_answer = sequences == 1 and not (workload.keep_encoder_loaded or workload.conversation)
                for context in dict.fromkeys((max(wanted, needed), needed)):
                    lean = replace(plan.layout, context=context, sequences=sequences)
                    for layout in layouts.variants(lean, demand, swap, one_answer):
                        if layout.micro_batch >= sequences and (sequences == 1 or layout.micro_batch >= 128):
                            yield layout, sequences if workload.keep_encoder_loaded else 1

    def _sequence_counts(self, demand: Demand) -> list[int]:
        # A time limit is fair only to a job that has the engine to itself.
        usual = 1 if self.settings.timeout else max(1, min(_DEFAULT_SEQUENCES, _DEFAULT_CELLS // max(1, demand.cells)))
        most = max(1, min(self.settings.parallel or usual, self.workload.jobs))
        return [most >> shift for shift in range(most.bit_length())]


def _speed(layout: Layout) -> tuple[int, bool, bool]:
    return layout.gpu_layers, layout.projector_device is not None, not layout.swap


def _peak_of(demand: Demand) -> Demand:
    return replace(demand, cells=0, tokens=0, passes=0, bitmaps=0, pixel_bytes=0, decode_bytes=0, request_bytes=0)
