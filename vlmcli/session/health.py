"""Whether a session can answer now, for a server's health check."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vlmcli.engine.deaths import Death
from vlmcli.errors import UsageError
from vlmcli.families.pair import Pair
from vlmcli.images import as_source, probe
from vlmcli.record import Record
from vlmcli.session.request import Request, question
from vlmcli.settings import QUESTION_SETTINGS, Settings

_TRIAL_SECONDS = 2.0


class Health:
    """Behind a load balancer no request comes while the check fails, so the check itself tries the engine again."""

    def __init__(self, pair: Pair, settings: Settings, submit: Callable[[Request], Future[Record]]) -> None:
        self._pair, self._submit = pair, submit
        defaults: dict[str, Any] = {name: getattr(Settings(), name) for name in QUESTION_SETTINGS}
        self._settings = replace(settings, **defaults).updated({"max_tokens": 1, "detail": "low"})
        self._trial: Future[Record] | None = None
        self._next_trial = 0.0

    def check(self, fault: Death | None, engine_is_loaded: bool) -> str | None:
        headers = [self._pair.text.header, *([self._pair.projector.header] if self._pair.projector else [])]
        if fault or not engine_is_loaded:
            for path in (path for header in headers for path in header.shards):
                if not os.path.exists(path):
                    return f"The model's file {path.name} is missing."
        if fault is None:
            return None
        if time.monotonic() >= self._next_trial and (self._trial is None or self._trial.done()):
            self._next_trial = time.monotonic() + _TRIAL_SECONDS
            with suppress(UsageError):  # It is closing.
                self._trial = self._submit(self._trial_request())
        return fault.message

    def _trial_request(self) -> Request:
        if self._pair.projector is None:
            return question([], "Hello", self._settings)
        from PIL import Image

        file = io.BytesIO()
        # Noise, because a picture that is in the cache would not load the projector.
        Image.frombytes("RGB", (64, 64), os.urandom(3 * 64 * 64)).save(file, "PNG")
        return question(probe(as_source(file.getvalue())), "Hello", self._settings)
