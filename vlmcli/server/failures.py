"""Failures in OpenAI's shape, each with a fitting status."""

from __future__ import annotations

from typing import Any

from vlmcli.errors import ContextError, DoesNotFitError, InputError, UsageError, VlmError
from vlmcli.images.info import TooManyPixelsError

# The first class that matches decides.
_STATUSES = (
    (TooManyPixelsError, 413, "image_too_large"),
    (InputError, 400, "invalid_image"),
    (UsageError, 400, "invalid_value"),
    (ContextError, 400, "context_length_exceeded"),
    (DoesNotFitError, 413, "does_not_fit"),
    (VlmError, 500, "engine_failed"),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def headers(self) -> dict[str, str]:
        return _HEADERS.get(self.status, {})

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def invalid(param: str, complaint: str) -> ApiError:
    return ApiError(400, "invalid_value", f"{param} {complaint}.", param)


def unsupported(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", message, param)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind, status, code in _STATUSES:
        if isinstance(error, kind):
            return ApiError(status, code, str(error))
    message = f"An internal error occurred ({type(error).__name__}). Run the server with -v, and report its output."
    return ApiError(500, "internal_error", message)
