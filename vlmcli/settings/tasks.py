"""Named prompts: those that ship with vlmcli, those of a model's recipe, and the user's own."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from pathlib import Path

from vlmcli.errors import InputError, UsageError
from vlmcli.settings.config import read_versioned_toml
from vlmcli.settings.recipes import recipe_for
from vlmcli.system.paths import config_dir, shipped_file

_VERSION = 1
_FILE = "prompts.toml"


def task_prompt(name: str, model: str | None = None) -> str:
    """The user's own prompt wins over the model's recipe, and that over the one that ships."""
    prompts = _prompts(model)
    if name.strip().lower() not in prompts:
        own = config_dir() / _FILE
        raise UsageError(f"There is no task {name!r}. Choose from {', '.join(prompts)}, or add it to {own}.")
    return prompts[name.strip().lower()]


def task_of(prompt: str | None, model: str | None) -> str | None:
    """The task that a prompt stands for, if any."""
    with suppress(InputError):  # A broken prompts file is an error only for those who name a task.
        return next((name for name, text in _prompts(model).items() if text == prompt), None)
    return None


def task_names() -> list[str]:
    return list(_prompts(None))


def _prompts(model: str | None) -> dict[str, str]:
    own = config_dir() / _FILE
    return {**_shipped(), **recipe_for(model).tasks, **(_read(own) if own.exists() else {})}


@cache
def _shipped() -> dict[str, str]:
    return _read(shipped_file(_FILE))


def _read(path: Path) -> dict[str, str]:
    table = {key.lower(): value for key, value in read_versioned_toml(path, "prompts file", _VERSION).items()}
    tasks = table.pop("tasks", {})
    if table or not isinstance(tasks, dict):
        raise InputError(f'{path} must hold a [tasks] table with lines such as name = "The prompt", and nothing else.')
    prompts = {}
    for key, prompt in tasks.items():
        name = key.strip().lower()
        if not isinstance(prompt, str) or not prompt.strip():
            raise InputError(f"{path}: the task {key} must be a prompt in quotes, not {prompt!r}.")
        if name in prompts:
            raise InputError(f"{path}: the task {name} is defined twice, under different spellings. Keep one.")
        prompts[name] = prompt.strip()
    return prompts
