"""Named prompts: those that ship with vlmcli, and the user's own."""

from __future__ import annotations

from pathlib import Path

from vlmcli.config import read_versioned_toml
from vlmcli.errors import InputError, UsageError
from vlmcli.paths import config_dir, shipped_file

_VERSION = 1
_FILE = "prompts.toml"


def task_prompt(name: str) -> str:
    own = config_dir() / _FILE
    prompts = _read(shipped_file(_FILE)) | (_read(own) if own.exists() else {})
    if name.strip().lower() not in prompts:
        raise UsageError(f"There is no task {name!r}. Choose from {', '.join(prompts)}, or add it to {own}.")
    return prompts[name.strip().lower()]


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
