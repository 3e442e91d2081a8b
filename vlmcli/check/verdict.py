"""The result of a case."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from vlmcli.check.assertions import Mismatch
from vlmcli.check.suite import SUITE_VERSION
from vlmcli.record import Record
from vlmcli.system.textfiles import printable


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict:
    """For the case named `case`, or for one page of it. Each failure has `assertion`, `expected` and `actual`."""

    case: str
    name: str
    record: Record
    failures: list[Mismatch]
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """As `vlmcli check --json` prints it."""
        failures = [asdict(failure) for failure in self.failures]
        verdict = {"version": SUITE_VERSION, "name": self.name, "passed": self.passed, "failures": failures}
        return self.record.to_dict() | {"check": verdict}

    def __repr__(self) -> str:
        lines = [f"{'PASS' if self.passed else 'FAIL'}  {self.name}"]
        for failure in self.failures:
            lines += [f"      expected: {failure.expected}", f"      actual:   {failure.actual}"]
        # CI logs are pipes, but they obey escape sequences, and commands at the start of a line.
        return "\n".join(printable(line).replace("\n", "\\n") for line in lines)
