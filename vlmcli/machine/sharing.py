"""Taking turns with the other vlmcli sessions on this machine, for memory and for cores."""

from __future__ import annotations

import enum
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vlmcli.machine.claims import Claim, Ledger
from vlmcli.machine.cpus import allowed_cpus, usable_cpus
from vlmcli.machine.memory import free_ram_bytes, private_bytes
from vlmcli.system.units import MIB

_TURN_SECONDS = 10.0  # After this, a session takes on no new job while another waits.
_LOOK_SECONDS = 0.25
_REST_PER_LOOK = 30  # Sleep per poll, in poll times for each session ahead, so that waiters use little CPU.
_SETTLE_SECONDS = 1.0  # For a process that has given up its claim to exit, and for waiters to stop their engines.
_HOST_BYTES = 48 * MIB
_HALTED_SECONDS = 60.0  # For a process that Ctrl-Z has stopped to be continued or ended.


@dataclass(frozen=True)
class Need:
    ram: int
    cores: int = 0
    vram: Mapping[str, int] = field(default_factory=dict)


class Wait(enum.Enum):
    MEMORY = "memory"
    CORES = "cores"


@dataclass(frozen=True)
class Shortage:
    """Waiting cannot free more than `ram`: the rest is held by stopped or waiting processes."""

    ram: int


class MachineShare:
    """One session's claim on memory and cores. For one thread.

    An `interactive` session waits at most one turn for a long-running session's cores, and then runs beside it.
    """

    def __init__(self, children: Callable[[], list[int]], *, lasting: bool, interactive: bool) -> None:
        self._children, self._interactive = children, interactive
        self._ledger, self._cores = Ledger(), usable_cpus()
        self._mine = replace(Claim.of_this_process(allowed_cpus(), lasting), children=children())
        self._turn_ends: float | None = None
        self._short_since: float | None = None
        self._refusal: tuple[float, Wait] = (0.0, Wait.CORES)  # The last refusal, and when it expires.
        self._next_idle_look = 0.0
        self._ledger.write(self._mine)

    def close(self) -> None:
        if self._mine.pid == os.getpid():
            self._ledger.remove()

    @property
    def holds_memory(self) -> bool:
        return bool(self._mine.ram)

    def ram_of_others(self) -> int:
        """What would be free too, were this session alone."""
        others = self._ledger.others()
        # Of a program that embeds vlmcli, or a server with its requests, little is vlmcli's to give back.
        hosts = [min(private_bytes(pid), _HOST_BYTES) for pid in {other.pid for other in others} - {self._mine.pid}]
        return sum(hosts) + sum(map(private_bytes, {pid for other in others for pid in other.children}))

    def vram_alone(self, found: Mapping[str, int]) -> dict[str, int]:
        """What each device would have free, were this session alone."""
        holders = [other for other in self._ledger.others() if other.vram and not other.halted]
        alone = {name: max([free, *(one.vram_found.get(name, 0) for one in holders)]) for name, free in found.items()}
        self._update(vram_found=alone)
        return alone

    def request(self, need: Need, busy: bool) -> Wait | Shortage | None:
        """`None` grants it. A session that is `busy` with other jobs keeps what it has, and does not queue."""
        now, mine = time.monotonic(), self._mine
        in_turn = self._turn_ends is not None and now < self._turn_ends
        covered = need.ram <= mine.ram and need.cores <= mine.cores and _within(need.vram, mine.vram)
        if covered and in_turn:
            return None
        if now < self._refusal[0]:
            return self._refusal[1]

        started, others = time.thread_time(), self._ledger.others()
        ahead = [] if in_turn else self._ahead(others)
        behind = self._behind(need, ahead)
        verdict = behind or (None if covered else self._obstacle(need, others, now))
        if verdict is None and not covered:
            # Written before the second look, so of two that claim at once, at least one sees the other.
            vram = {name: max(size, mine.vram.get(name, 0)) for name, size in need.vram.items()}
            self._update(ram=max(need.ram, mine.ram), cores=need.cores, vram={**mine.vram, **vram})
            if verdict := self._obstacle(need, self._ledger.others(), now):
                self._update(ram=mine.ram, cores=mine.cores, vram=mine.vram)
        if verdict is None:
            self._turn_ends = self._turn_ends or now + _TURN_SECONDS
            self._update(waiting_since=None, wants_memory=False, wants_cores=False)
        elif isinstance(verdict, Wait):
            rest = _REST_PER_LOOK * (time.thread_time() - started) * max(1, len(ahead))
            self._refusal = now + max(rest, _LOOK_SECONDS if behind or busy else 0), verdict
            if not busy:
                self._turn_ends = None
                self._update(
                    cores=0,
                    waiting_since=mine.waiting_since or time.time(),
                    is_first_in_line=not behind,
                    wants_memory=verdict is Wait.MEMORY,
                    wants_cores=bool(need.cores),
                )
        return verdict

    def rest(self) -> None:
        """Marks the session as idle, so that it waits for nothing."""
        self._turn_ends = self._short_since = None
        self._refusal = 0.0, Wait.CORES
        self._update(cores=0, waiting_since=None, wants_memory=False, wants_cores=False)

    def memory_is_wanted(self) -> bool:
        """Asked while the engine has no job: whether to stop it, for another session's sake or for this one's own."""
        now = time.monotonic()
        if now < self._next_idle_look or (self._turn_ends and now < self._turn_ends):
            return False
        self._next_idle_look = max(now + _LOOK_SECONDS, self._refusal[0])
        claims = (self._mine, *self._ledger.others())
        return any(one.wants_memory and one.is_first_in_line and not one.halted for one in claims)

    def release_memory(self) -> None:
        self._update(ram=0, vram={})

    def note_children(self) -> None:
        self._update()

    def _update(self, **changes: Any) -> None:
        claim = replace(self._mine, children=self._children(), **changes)
        if claim != self._mine:
            self._mine = claim
            self._ledger.write(claim)

    def _ahead(self, others: Sequence[Claim]) -> list[Claim]:
        since = self._mine.waiting_since or time.time()
        return [one for one in others if one.waiting_since and one.waiting_since < since and not one.halted]

    def _behind(self, need: Need, ahead: Sequence[Claim]) -> Wait | None:
        """First come, first served."""
        if any(one.wants_memory for one in ahead):
            return Wait.MEMORY
        return Wait.CORES if need.cores and any(one.wants_cores for one in self._on_our_cpus(ahead)) else None

    def _obstacle(self, need: Need, others: Sequence[Claim], now: float) -> Wait | Shortage | None:
        if not others:
            return None
        holders = [one for one in others if one.ram and not one.halted]
        for name, size in need.vram.items():
            taken = sum(one.vram.get(name, 0) for one in holders)
            if taken and size + taken > self._mine.vram_found.get(name, 0):
                return Wait.MEMORY
        # Memory that a claim has yet to touch still looks free.
        promised = sum(max(0, one.ram - sum(map(private_bytes, one.children))) for one in others if one.ram)
        room = free_ram_bytes() + sum(map(private_bytes, self._children())) - promised
        if holders:
            self._short_since = None
        if need.ram > room:
            if holders:
                return Wait.MEMORY
            self._short_since = self._short_since or now
            patience = _HALTED_SECONDS if any(one.ram for one in others) else _SETTLE_SECONDS
            return Shortage(max(0, room)) if now - self._short_since > patience else Wait.MEMORY

        # The engine's threads spin while they wait for each other, so two engines on one core are slower than in turns.
        computing = [one for one in self._on_our_cpus(others) if one.cores and not one.halted]
        if not need.cores or not computing or need.cores + sum(one.cores for one in computing) <= self._cores:
            return None
        waited = time.time() - (self._mine.waiting_since or time.time())
        overtakes = self._interactive and waited > _TURN_SECONDS and len(computing) == 1 and computing[0].lasting
        return None if overtakes else Wait.CORES

    def _on_our_cpus(self, claims: Sequence[Claim]) -> list[Claim]:
        return [one for one in claims if not set(one.cpus).isdisjoint(self._mine.cpus)]


def _within(asked: Mapping[str, int], held: Mapping[str, int]) -> bool:
    return all(size <= held.get(name, 0) for name, size in asked.items())
