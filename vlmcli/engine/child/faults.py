"""What can go wrong in the child."""

from __future__ import annotations


class FatalError(Exception):
    """The child cannot go on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class JobError(Exception):
    """One job cannot go on, and the others can."""

    def __init__(self, kind: str, message: str = "", tokens: int = 0) -> None:
        super().__init__(message)
        self.kind, self.tokens = kind, tokens
