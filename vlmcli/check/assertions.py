"""What a case expects of its answer."""

from __future__ import annotations

import datetime
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vlmcli.record import Record

_ABSENT = object()
_NOTHING = re.compile(r"\W*(no|none|false|nothing|absent)\W*", re.IGNORECASE)
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")


@dataclass(frozen=True)
class Mismatch:
    """`assertion` is the suite's key, or `error` when there is no answer to judge."""

    assertion: str
    expected: str
    actual: str


@dataclass(frozen=True)
class Expectations:
    """`choice` is what `expect` means beside `choices`, and `data` what it means beside `schema` or `fields`."""

    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    equals: str | None = None
    matches: tuple[str, ...] = ()
    choice: str | None = None
    min_probability: float | None = None
    data: Any = None
    case_sensitive: bool = False

    @property
    def is_empty(self) -> bool:
        return self == Expectations(case_sensitive=self.case_sensitive)

    @property
    def is_absence(self) -> bool:
        """Whether the case expects something to be absent, so that a model that sees nothing would pass."""
        wanted: list[object] = [self.choice, self.equals, *self.contains]
        wanted += self.data.values() if isinstance(self.data, dict) else [self.data]
        return any(one is False or (isinstance(one, str) and _NOTHING.fullmatch(one)) for one in wanted)

    def mismatches(self, record: Record) -> list[Mismatch]:
        if record.error:
            return [Mismatch("error", "an answer", record.error.message)]
        return [*self._in_text(record.text or ""), *self._in_choice(record), *self._in_data(record)]

    def fold(self, text: str) -> str:
        """The form in which texts are compared."""
        return _plain(text if self.case_sensitive else text.casefold())

    def choice_for(self, text: str, choices: Sequence[str]) -> str | None:
        """The choice that `text` spells, by preference exactly."""
        alike = [choice for choice in choices if self.fold(choice) == self.fold(text.strip())]
        return text.strip() if text.strip() in alike else next(iter(alike), None)

    def _in_text(self, text: str) -> Iterator[Mismatch]:
        text = text.strip()
        folded, actual = self.fold(text), _shown(text)
        for part in self.contains:
            if self.fold(part) not in folded:
                yield Mismatch("contains", f"an answer that contains {_shown(part)}", actual)
        for part in self.not_contains:
            if self.fold(part) in folded:
                yield Mismatch("not_contains", f"an answer that does not contain {_shown(part)}", actual)
        if self.equals is not None and self.fold(self.equals.strip()) != folded:
            yield Mismatch("equals", _shown(self.equals), actual)
        for pattern in self.matches:
            if not re.search(_plain(pattern), _plain(text), 0 if self.case_sensitive else re.IGNORECASE):
                yield Mismatch("matches", f"an answer that matches /{pattern}/", actual)

    def _in_choice(self, record: Record) -> Iterator[Mismatch]:
        if self.choice is None:
            return
        probabilities = record.probabilities or {}
        scores = ", ".join(f"{choice} {probability:.4g}" for choice, probability in probabilities.items())
        actual = f"{_shown(record.text)} ({scores})"
        if record.text != self.choice:
            yield Mismatch("expect", _shown(self.choice), actual)
        elif self.min_probability is not None and not probabilities[self.choice] >= self.min_probability:
            wanted = f"{_shown(self.choice)} with a probability of at least {self.min_probability:g}"
            yield Mismatch("min_probability", wanted, actual)

    def _in_data(self, record: Record) -> Iterator[Mismatch]:
        if isinstance(self.data, dict) and isinstance(record.data, dict):
            for name, value in self.data.items():
                if not self._holds(value, record.data.get(name, _ABSENT)):
                    actual = f"{name} = {_shown(record.data[name])}" if name in record.data else f"no {name}"
                    yield Mismatch("expect", f"{name} = {_shown(value)}", actual)
        elif self.data is not None and not self._holds(self.data, record.data):
            yield Mismatch("expect", _shown(self.data), _shown(record.data))

    def _holds(self, expected: object, actual: object) -> bool:
        """An object may have more fields than are expected of it."""
        if isinstance(expected, dict) and isinstance(actual, dict):
            return all(self._holds(value, actual.get(key, _ABSENT)) for key, value in expected.items())
        if isinstance(expected, list) and isinstance(actual, list):
            return len(expected) == len(actual) and all(map(self._holds, expected, actual))
        if isinstance(expected, datetime.date):  # TOML has dates, and JSON spells them.
            return expected.isoformat() == actual
        if isinstance(expected, str) and isinstance(actual, str):
            return self.fold(expected.strip()) == self.fold(actual.strip())
        return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)


def _plain(text: str) -> str:
    """Without differences that nobody can see: an accent saved as two characters, or a no-break space."""
    return unicodedata.normalize("NFC", _NO_BREAK_SPACE.sub(" ", text))


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
