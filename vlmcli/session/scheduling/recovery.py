"""What to try next for a job whose engine has died."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vlmcli.engine.deaths import Cause, Death
from vlmcli.errors import DoesNotFitError, EngineError, ModelError, VlmError
from vlmcli.planning.admission import Admitted
from vlmcli.planning.terms import Budget, Estimate
from vlmcli.system.heap import address_limit_advice

_MEMORY_ATTEMPTS, _CRASH_ATTEMPTS = 4, 2
_SMALLER = 0.75
# For the deaths that come from a lack of memory.
_ADVICE = {
    Cause.OUTGREW: "Allow more with --ram",
    **dict.fromkeys((Cause.MEMORY, Cause.KILLED), "Free some memory, or lower --ram"),
}


@dataclass(frozen=True)
class Attempt:
    """The limits under which a job is tried, and the notices that led to them."""

    number: int = 1
    budget: Budget | None = None  # Set when the session's own budget has proved too high.
    alone: bool = False  # It was one of several jobs in an engine that died, so it runs alone.
    extra_tokens: int = 0
    notices: tuple[str, ...] = ()

    @property
    def needs_empty_engine(self) -> bool:
        return self.budget is not None

    @property
    def shares_engine(self) -> bool:
        return not self.alone and not self.needs_empty_engine

    def noting(self, notice: str) -> Attempt:
        return self if notice in self.notices else replace(self, notices=(*self.notices, notice))

    def next(self, notice: str) -> Attempt:
        return replace(self, number=self.number + 1, notices=(*self.notices, notice))


def after_death(
    attempt: Attempt, death: Death, budget: Budget, admitted: Admitted | None, had_company: bool
) -> Attempt | VlmError:
    """The next attempt, or the error that ends the job. `admitted` is `None` if it was still being planned."""
    if death.kind is Cause.STOPPED:
        return attempt
    if death.kind in (Cause.INSTALL, Cause.MODEL):
        return final_error(death)

    budget = attempt.budget or budget
    on_gpu = admitted is None or bool(admitted.estimate.vram)
    if had_company:
        attempt, remedy = replace(attempt, alone=True), "trying this item again by itself"
    elif death.kind in _ADVICE and attempt.number < _MEMORY_ATTEMPTS and admitted:
        attempt, remedy = (
            replace(attempt, budget=_smaller(budget, admitted.estimate, death)),
            "retrying with a smaller plan",
        )
    elif budget.devices and on_gpu:
        attempt, remedy = replace(attempt, budget=replace(budget, devices=())), "falling back to the CPU"
    elif attempt.number < _CRASH_ATTEMPTS + attempt.alone:
        remedy = "retrying"
    else:
        return final_error(death, f", on the last of {attempt.number} attempts")
    return attempt.next(f"{death.message}; {remedy}.")


def final_error(death: Death, when: str = "") -> VlmError:
    # Under a limit on address space, a library that cannot be mapped looks like any other fault.
    limited = address_limit_advice() if death.kind not in (Cause.OUTGREW, Cause.KILLED, Cause.HUNG) else None
    if limited and death.kind is Cause.MEMORY:
        return DoesNotFitError(f"{death.message}{when}. {limited}")
    hint = f" {limited}" if limited else ""
    if death.kind is Cause.INSTALL:
        return EngineError(f"{limited} {death.message}" if limited else death.message)
    if death.kind is Cause.MODEL:
        return ModelError(f"{death.message}. Download or convert it again, or choose another model.{hint}")
    return EngineError(f"{death.message}{when}. {_ADVICE.get(death.kind, 'Run with -v to see its log')}.{hint}")


def _smaller(budget: Budget, estimate: Estimate, death: Death) -> Budget:
    """A failed allocation may have been on a device; a kill is always about RAM."""
    if estimate.vram and death.kind is Cause.MEMORY:
        scale = _SMALLER * estimate.vram / budget.vram
        return replace(budget, devices=tuple(replace(one, free=int(one.free * scale)) for one in budget.devices))
    return replace(budget, ram=int(min(estimate.ram, budget.ram) * _SMALLER))
