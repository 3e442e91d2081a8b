"""One table of a suite file, read strictly so that a misspelt assertion is an error and not a pass."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlmcli.errors import InputError, UsageError
from vlmcli.settings import SETTING_NAMES, setting_name

_SAMPLING = ("temp", "top_k", "top_p", "min_p", "seed")


class SuiteTable:
    """`place` names the table in messages, and `folder` is what its paths are relative to."""

    def __init__(self, values: Mapping[str, Any], keys: Collection[str], place: str, folder: Path) -> None:
        self.place, self.folder = place, folder
        self.values: dict[str, Any] = {}
        for key, value in values.items():
            name = setting_name(key)
            if name not in keys:
                raise self.error(f"{key} is not a key here. {_hint(name, keys)}")
            if name in self.values:
                raise self.error(f"{name} is set twice, under different spellings. Keep one.")
            self.values[name] = value

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports a wrong value as an error in this file, and not in the command line."""
        try:
            yield
        except (UsageError, InputError) as error:
            raise self.error(str(error)) from None

    def text(self, key: str) -> str | None:
        return self._as_text(key, self.values[key]) if key in self.values else None

    def texts(self, key: str) -> tuple[str, ...]:
        """One text or a list of them, none of them blank."""
        if key not in self.values:
            return ()
        value = self.values[key]
        texts = tuple(self._as_text(key, item) for item in (value if isinstance(value, list) else [value]))
        if not texts or not all(texts):
            raise self.error(f"{key} is empty. Fill it in, or remove it.")
        return texts

    def switch(self, key: str) -> bool:
        value = self.values.get(key, False)
        if not isinstance(value, bool):
            raise self.error(f"{key} must be true or false, without quotes, not {value!r}.")
        return value

    def _as_text(self, key: str, value: object) -> str:
        # Not a fraction: 12.40 would silently become 12.4.
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise self.error(f"{key} must be text in quotes, not {value!r}.")
        return str(value)


def _hint(name: str, keys: Collection[str]) -> str:
    if name in _SAMPLING:
        return "A check is always greedy, so remove it."
    if name in SETTING_NAMES:
        return f"Remove or move it: this table takes {', '.join(keys)}."
    guess = difflib.get_close_matches(name, keys, n=1)
    return f"Did you mean {guess[0]}?" if guess else f"This table takes {', '.join(keys)}."
