"""This machine's measured rates, and what runs have shown about them. They are stored beside the profiles."""

from __future__ import annotations

import json
import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from statistics import median_low
from typing import Any, NamedTuple

from vlmcli import kernels
from vlmcli.engine.identity import engine_identity
from vlmcli.engine.protocol import MeasuredRates, MeasureRates
from vlmcli.engine.store import file_identity, make_key
from vlmcli.errors import EngineError
from vlmcli.families.pair import Pair
from vlmcli.machine import usable_cpus
from vlmcli.planning.timing import Phase, Rates
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.session.startup.loading import thread_count
from vlmcli.session.startup.profiles import profile_store
from vlmcli.settings import Settings

_FORMAT = 1  # Raise it whenever the stored fields, or the formulas that the samples correct, change.
_SAMPLES_OF_A_KIND, _SAMPLES, _BUILDS = 5, 500, 4
_UNMEASURED_OPERATIONS = 6e10
_ANCHOR = "F16"  # Measured every time, since a machine's speed drifts and the types must stay comparable.


class Sample(NamedTuple):
    """What one run showed: a phase's measured time over its predicted time, or the tokens of a kind of answer."""

    name: str
    backend: str
    build: str
    threads: int
    model: str
    value: float


class RateBook:
    """For one model and one set of settings. Whatever cannot be read or written is simply measured again."""

    def __init__(self, settings: Settings, pair: Pair | None = None) -> None:
        self._kernels = kernels.chosen(settings.kernels)
        library = None if self._kernels == kernels.ENGINE else file_identity(str(kernels.LIBRARY))
        self._build = make_key(engine_identity(), self._kernels, library).hex()[:12]
        self._threads = min(thread_count(settings), usable_cpus())
        headers = [pair.text.header, *([pair.family.header] if pair.projector else [])] if pair else []
        self._model = "+".join(str(header.weight_bytes) for header in headers)  # Copies and fine-tunes are as fast.
        self._store, self._key = profile_store(), make_key("rates", _FORMAT, platform.node(), platform.machine())

    def rates(self, types: Iterable[str], link: Link) -> Rates:
        """The engine measures the types that this build has not been measured with."""
        builds, samples = self._read()
        operations = builds.pop(self._build, {})
        if missing := tuple(sorted(set(types) - operations.keys())):
            try:
                found = link.ask(MeasureRates(self._kernels, (_ANCHOR, *missing)), MeasuredRates).operations
            except (EngineDiedError, EngineError):  # A run will say what is wrong with the engine.
                operations |= dict.fromkeys(missing, _UNMEASURED_OPERATIONS)
            else:
                scale = operations.get(_ANCHOR, found[_ANCHOR]) / found[_ANCHOR]
                operations |= {kind: scale * rate for kind, rate in found.items()}
                self._write(dict([*builds.items(), (self._build, operations)][-_BUILDS:]), samples)
        return Rates(operations, self._threads, self._nearest(samples))

    def note(self, values: Mapping[Phase, float]) -> None:
        builds, samples = self._read()
        for phase, value in values.items():
            new = Sample(*phase, self._build, self._threads, self._model, round(value, 3))
            for old in [one for one in samples if one[:-1] == new[:-1]][: 1 - _SAMPLES_OF_A_KIND]:
                samples.remove(old)
            samples.append(new)
        self._write(builds, samples[-_SAMPLES:])

    def _nearest(self, samples: list[Sample]) -> dict[Phase, float]:
        """From the runs that were most like this one. The lower median, since a disturbed run is only ever slower."""
        found: defaultdict[Phase, defaultdict[tuple[bool, ...], list[float]]] = defaultdict(lambda: defaultdict(list))
        for one in samples:
            likeness = one.build == self._build, one.threads == self._threads, one.model == self._model
            found[one.name, one.backend][likeness].append(one.value)
        return {phase: median_low(groups[max(groups)]) for phase, groups in found.items()}

    def _read(self) -> tuple[dict[str, dict[str, float]], list[Sample]]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if path := self._store.find(self._key):
                with path.open("rb") as file:
                    stored: dict[str, Any] = json.loads(file.readline())
                return stored["builds"], [Sample(*one) for one in stored["samples"]]
        return {}, []

    def _write(self, builds: dict[str, dict[str, float]], samples: list[Sample]) -> None:
        data = json.dumps({"version": _FORMAT, "builds": builds, "samples": samples}).encode() + b"\n"
        self._store.put(self._key, len(data), lambda path: path.write_bytes(data))
