"""What to do with a job whose engine has died."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.engine.supervisor import Death
from vlmcli.errors import EngineError, ModelError, VlmError
from vlmcli.planning.terms import Budget
from vlmcli.session.ticket import Ticket

_MEMORY_ATTEMPTS, _CRASH_ATTEMPTS = 4, 2
_SMALLER = 0.75
# For the deaths that come from a lack of memory.
_ADVICE = {
    "outgrew": "Allow more with --ram",
    **dict.fromkeys(("memory", "killed"), "Free some memory, or lower --ram"),
}


def prepare_retry(ticket: Ticket, death: Death, budget: Budget, had_company: bool) -> VlmError | None:
    """Set the ticket up for another attempt, or return the error that ends it."""
    if death.kind == "install":
        return EngineError(death.message)
    if death.kind == "model":
        return ModelError(f"{death.message}. Download or convert it again, or choose another model.")
    if death.kind == "stopped":  # For another job's sake.
        return None

    record, budget = ticket.record, ticket.budget or budget
    short_of_memory = death.kind in _ADVICE
    if had_company:
        ticket.alone, remedy = True, "trying this item again by itself"
    elif short_of_memory and ticket.attempts < _MEMORY_ATTEMPTS and record:
        ticket.budget = _smaller(budget, record.memory.estimated_ram_bytes, record.memory.estimated_vram_bytes, death)
        remedy = "retrying with a smaller plan"
    elif budget.devices and (record is None or record.model.backend != "cpu"):
        ticket.budget, remedy = replace(budget, devices=()), "falling back to the CPU"
    elif ticket.attempts < _CRASH_ATTEMPTS + ticket.alone:
        remedy = "retrying"
    else:
        advice = _ADVICE.get(death.kind, "Run with -v to see its log")
        return EngineError(f"{death.message}, on the last of {ticket.attempts} attempts. {advice}.")
    ticket.attempts += 1
    ticket.history.append(f"{death.message}; {remedy}.")
    return None


def _smaller(budget: Budget, ram: int, vram: int, death: Death) -> Budget:
    """A failed allocation may have been on a device; a kill is always about RAM."""
    if vram and death.kind == "memory":
        scale = _SMALLER * vram / budget.vram
        return replace(budget, devices=tuple(replace(one, free=int(one.free * scale)) for one in budget.devices))
    return replace(budget, ram=int(min(ram, budget.ram) * _SMALLER))
