"""The failures that vlmcli reports. Each message gives the cause, then the way out."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vlmcli.record import Record


class VlmError(Exception):
    """Base of every failure that vlmcli raises on purpose."""

    kind = "engine"
    exit_code = 6
    record: Record | None = None  # The plan and the attempts, when the failure came after planning.


class UsageError(VlmError):
    """An option or argument is wrong, or conflicts with another."""

    kind, exit_code = "usage", 2


class InputError(VlmError):
    """An image, or another file given as input, cannot be read."""

    kind, exit_code = "input", 3


class ModelError(VlmError):
    """The model is missing, damaged, mismatched or unsupported."""

    kind, exit_code = "model", 4


class DoesNotFitError(VlmError):
    """The job needs more memory than the budget allows. `needed_bytes` is a budget that works."""

    kind, exit_code = "memory", 5

    def __init__(self, message: str, needed_bytes: int = 0, budget_bytes: int = 0) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes
        self.budget_bytes = budget_bytes


class ContextError(DoesNotFitError):
    """The prompt, the images and the answer need more tokens than the context holds."""

    kind = "context"

    def __init__(self, message: str, needed_tokens: int = 0, context_tokens: int = 0) -> None:
        super().__init__(message)
        self.needed_tokens = needed_tokens
        self.context_tokens = context_tokens


class EngineError(VlmError):
    """The engine crashed, hung or ran out of time, and so did the retries."""


ERRORS = {
    error.kind: error for error in (UsageError, InputError, ModelError, DoesNotFitError, ContextError, EngineError)
}
