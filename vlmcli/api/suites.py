"""`run_suite`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vlmcli.api.arguments import settings_from
from vlmcli.check import running
from vlmcli.check.suite import read_suite
from vlmcli.check.verdict import Verdict
from vlmcli.errors import UsageError
from vlmcli.session.startup.budget import watch_for
from vlmcli.settings import setting_name

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from vlmcli.api.keywords import AskKeywords


def run_suite(suite: str | os.PathLike[str], **settings: Unpack[AskKeywords]) -> list[Verdict]:
    """Run a suite as `vlmcli check` does. A failed case is a verdict; only a wrong suite or model raises.

    `settings` may name the model and describe the machine. Only the suite decides what is asked.
    """
    user = settings_from(settings)
    named = [setting_name(key) for key, value in settings.items() if value is not None]
    if stray := [name for name in named if name not in ("model", "mmproj", *running.MACHINE_SETTINGS)]:
        raise UsageError(f"{stray[0]} could change a verdict, so only the suite may set it.")
    cases = read_suite(Path(suite))
    model, mmproj = (getattr(user, name) if name in named else None for name in ("model", "mmproj"))
    engine, _ = running.settings_for(cases, user, model, mmproj)
    with watch_for(engine, owns_process=False).applied():
        return list(running.run_suite(cases, engine, owns_process=False))
