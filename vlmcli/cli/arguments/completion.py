"""What a shell offers for an option's value. With no offer, it falls back on file names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

from vlmcli.errors import VlmError


def among(words: Callable[[], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        with suppress(VlmError, OSError):  # A broken file is reported when the command runs.
            return [word for word in dict.fromkeys(words()) if word.startswith(incomplete)]
        return []

    return complete


def _models() -> list[str]:
    from vlmcli.models.listing import list_models

    return [listing.name for listing in list_models()]


def _tasks() -> list[str]:
    from vlmcli.settings.tasks import task_names

    return task_names()


models, tasks = among(_models), among(_tasks)
