"""A request with its prompt and its plan."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.planning.search import Plan
from vlmcli.planning.terms import Budget
from vlmcli.planning.timing import Work
from vlmcli.session.prepare.prompt import Prompt
from vlmcli.session.request import Request


@dataclass(frozen=True)
class Planned:
    request: Request
    prompt: Prompt
    text_tokens: int
    plan: Plan
    budget: Budget
    notices: list[str]
    work: Work
