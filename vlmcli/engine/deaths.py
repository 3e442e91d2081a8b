"""The ways in which the engine's process ends."""

from __future__ import annotations

import enum
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from vlmcli.engine.allocation import failed_allocation
from vlmcli.engine.install import rebuild_command
from vlmcli.system.children import fault_name

_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)


class Cause(str, enum.Enum):
    """The values are the words that the child uses in its last message."""

    INSTALL = "install"  # The engine does not load, or does not suit this CPU.
    MODEL = "model"
    MEMORY = "memory"  # An allocation failed.
    BACKEND = "backend"
    ENGINE = "engine"  # It reported a failure that it cannot go on from.
    OUTGREW = "outgrew"  # Ended by the memory watch.
    KILLED = "killed"
    CRASH = "crash"
    HUNG = "hung"
    STOPPED = "stopped"  # By us, and for no fault of the jobs that were in it.


@dataclass(frozen=True)
class Death:
    kind: Cause
    message: str


STOPPED = Death(Cause.STOPPED, "The engine was stopped")


def explain_exit(status: int, log: Sequence[str]) -> Death:
    """For a child that ended without a last message. `log` holds its last lines."""
    how = f"died by {fault}" if (fault := fault_name(status)) else f"exited with status {status}"
    if status in _ILLEGAL_INSTRUCTION:
        return Death(
            Cause.INSTALL,
            f"The engine {how}: its build does not suit this CPU. Reinstall it with: {rebuild_command()}",
        )
    if how.endswith("SIGKILL"):
        return Death(Cause.KILLED, "The engine died by SIGKILL, as when the system runs out of memory")
    if reason := failed_allocation(log):
        return Death(Cause.MEMORY, f"The engine {how} ({reason})")
    return Death(Cause.CRASH, f"The engine {how}" + (f" ({log[-1]})" if log else ""))
