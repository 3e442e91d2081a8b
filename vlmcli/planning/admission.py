"""Which jobs may be in the engine together, and how it is loaded for them.

A job's detail is planned as if it were alone, so it never depends on other jobs. Batching uses only the memory that is
left.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from vlmcli.families.pair import Pair
from vlmcli.families.profile import pad_cells
from vlmcli.planning.engine_configs import EngineConfigs
from vlmcli.planning.memory import estimate
from vlmcli.planning.search import Plan
from vlmcli.planning.terms import Budget, Demand, EngineConfig, Estimate
from vlmcli.settings import DEFAULT_SEQUENCES, Settings
from vlmcli.system.units import GIB

_DEFAULT_CELLS = 32768  # More sequences than fill this pool gain little, since attention reads all of it.
_CONVERSATION_CONTEXT = 4096
_SLOW_VOCABULARY = 120_000  # A vocabulary this large takes about 0.4 s to load.
_SMALL_MODEL_BYTES = 3 * GIB  # For a larger model, loading the vocabulary twice is negligible.


@dataclass(frozen=True)
class Workload:
    """What a caller expects to ask for."""

    jobs: int = 1  # At most this many are ready at one time.
    keep_encoder_loaded: bool = False  # New images keep coming.
    conversation: bool = False  # Prompts extend earlier ones.

    @classmethod
    def of(cls, *, requests: int, items: int, many_looks: bool = False) -> Workload:
        """For work that is known in advance: `requests` questions about `items` sets of images."""
        return (
            cls(jobs=DEFAULT_SEQUENCES, keep_encoder_loaded=True)
            if many_looks
            else cls(jobs=requests, keep_encoder_loaded=items > 1)
        )


@dataclass(frozen=True)
class Admitted:
    """The config and memory estimate under which a job runs."""

    config: EngineConfig
    estimate: Estimate
    peak_demand: Demand  # The most that this engine has been asked for; its buffers do not shrink again.
    needs_new_engine: bool = False


@dataclass(frozen=True)
class Admission:
    pair: Pair
    budget: Budget
    settings: Settings
    workload: Workload

    def join(self, last: Admitted, in_flight: Sequence[Demand], plan: Plan) -> Admitted | None:
        """Admits the job to the engine as it is loaded now, if it fits."""
        config = last.config
        if config.context < plan.demand.cells or config.micro_batch < plan.demand.min_ubatch:
            return None
        return self._admit_warm(config, last.peak_demand, reduce(Demand.combined_with, in_flight, plan.demand))

    def open(self, last: Admitted | None, plan: Plan) -> Admitted:
        """Admits the job to an idle engine, or to a new one."""
        if last is not None:
            # A low-memory config that an earlier job needed is not kept for this one.
            best = self.open(None, plan).config
            as_fast = _speed(last.config) >= _speed(best) and 2 * last.config.sequences > best.sequences
            if as_fast and (admitted := self.join(last, (), plan)):
                return admitted
            grown = replace(best, context=max(best.context, min(2 * last.config.context, self._largest_pool(plan))))
            for config in (grown, best) if self.workload.conversation else (best,):
                if admitted := self._admit_warm(config, last.peak_demand, plan.demand):
                    return admitted
            return replace(self.open(None, plan), needs_new_engine=True)
        for config, together in self._candidates(plan):
            crowd = reduce(Demand.combined_with, [plan.demand] * together)
            warm = self.workload.keep_encoder_loaded and (together > 1 or not config.swap)
            if estimate(self.pair, self.budget, config, crowd, warm=warm).fits(self.budget):
                return Admitted(config, estimate(self.pair, self.budget, config, plan.demand), _peak_of(plan.demand))
        raise AssertionError("the last candidate is the plan's own config, which fits")

    def _admit_warm(self, config: EngineConfig, peak_demand: Demand, demand: Demand) -> Admitted | None:
        demand = demand.combined_with(peak_demand)
        expected = estimate(self.pair, self.budget, config, demand, warm=True)
        return Admitted(config, expected, _peak_of(demand)) if expected.fits(self.budget) else None

    def _largest_pool(self, plan: Plan) -> int:
        return pad_cells(plan.context_limit)

    def _candidates(self, plan: Plan) -> Iterator[tuple[EngineConfig, int]]:
        """Configs from the fastest down, each with the number of jobs like this one that should fit in at once."""
        workload, demand = self.workload, plan.demand
        configs = EngineConfigs(self.pair, self.budget, self.settings)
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
                for context in dict.fromkeys((max(wanted, needed), needed)):
                    lean = replace(plan.config, context=context, sequences=sequences)
                    for config in configs.variants(lean, demand, swap):
                        if config.micro_batch >= sequences and (sequences == 1 or config.micro_batch >= 128):
                            yield config, sequences if workload.keep_encoder_loaded else 1

    def _sequence_counts(self, demand: Demand) -> list[int]:
        # Under a timeout, each job runs alone, so that others do not use up its time.
        usual = 1 if self.settings.timeout else max(1, min(DEFAULT_SEQUENCES, _DEFAULT_CELLS // max(1, demand.cells)))
        most = max(1, min(self.settings.parallel or usual, self.workload.jobs))
        return [most >> shift for shift in range(most.bit_length())]


def _speed(config: EngineConfig) -> tuple[int, bool, bool]:
    return config.gpu_layers, config.projector_device is not None, not config.swap


def _peak_of(demand: Demand) -> Demand:
    return replace(demand, cells=0, tokens=0, passes=0, bitmaps=0, pixel_bytes=0, decode_bytes=0, request_bytes=0)
