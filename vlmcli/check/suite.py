"""Reading a suite file."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlmcli.check.assertions import Expectations
from vlmcli.check.table import SuiteTable
from vlmcli.images import PageSelection, parse_pages
from vlmcli.settings import Settings
from vlmcli.settings.config import anchored, path_in, read_versioned_toml
from vlmcli.settings.tasks import task_prompt

SUITE_VERSION = 1

_MODEL_SETTINGS = ("model", "mmproj", "chat_template", "ctx_size", "flash_attn", "lora", "cache_type_k", "cache_type_v")
_SHARED_SETTINGS = (
    *("system_prompt", "markers", "detail", "image_max_tokens", "image_min_tokens", "resize", "fit"),
    *("crop", "trim", "rotate", "frames", "together", "text_layer"),
    *("max_tokens", "repeat_penalty", "presence_penalty", "frequency_penalty", "stop"),
    *("reasoning", "reasoning_budget", "special", "chat_template_kwargs"),
)
_CASE_SETTINGS = (*_SHARED_SETTINGS, "schema", "choices", "fields", "grammar", "grammar_file")
_ASSERTIONS = ("contains", "not_contains", "equals", "matches", "schema", "expect")
_SUITE_KEYS = ("case", *_MODEL_SETTINGS, *_SHARED_SETTINGS, "case_sensitive")
_CASE_KEYS = (
    *("name", "image", "pages", "prompt", "task", "compare", "tolerance", "must_change"),
    *dict.fromkeys((*_ASSERTIONS, "min_probability", "case_sensitive", *_CASE_SETTINGS)),
)
_ASSERTS_NOTHING = "it asserts nothing. Add contains, not_contains, equals, matches, schema or expect."
# With `strict` no plan has less detail than was asked for, not even that of a retry.
_ALWAYS = Settings(temp=0.0, parallel=1, no_cache=True, strict=True)


@dataclass(frozen=True)
class Case:
    name: str
    images: tuple[Path, ...]
    pages: PageSelection | None
    prompt: str | None
    settings: Settings
    expectations: Expectations
    task: str | None = None  # Its prompt depends on the model, which a flag may still change.
    baseline: Path | None = None
    tolerance: int = 0
    must_change: bool = False


@dataclass(frozen=True)
class Suite:
    path: Path
    settings: Settings
    cases: tuple[Case, ...]


def read_suite(path: Path) -> Suite:
    """Everything that is wrong with the file itself is found here, before a model loads."""
    top = SuiteTable(read_versioned_toml(path, "suite", SUITE_VERSION), _SUITE_KEYS, str(path), path.parent)
    settings = _settings(top, _ALWAYS, (*_MODEL_SETTINGS, *_SHARED_SETTINGS))
    entries = top.values.get("case")
    if not entries or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise top.error("it has no cases. Start each with a line [[case]], in double brackets.")
    cases = tuple(_case(top, settings, number, entry) for number, entry in enumerate(entries, 1))
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise top.error(f"{count} cases are named {name!r}. Give each a name of its own.")
    return Suite(path, settings, cases)


def _case(top: SuiteTable, below: Settings, number: int, entry: dict[str, Any]) -> Case:
    named = f" ({entry['name']})" if "name" in entry else ""
    table = SuiteTable(entry, _CASE_KEYS, f"{top.place}, case {number}{named}", top.folder)
    settings = _settings(table, below, _CASE_SETTINGS)
    images = tuple(path_in(table.folder, name) for name in table.texts("image"))
    prompt, task, pages = (table.text("prompt") or "").strip(), table.text("task"), ",".join(table.texts("pages"))
    if prompt and task:
        raise table.error("task stands for a prompt, so it conflicts with prompt. Keep one.")
    if not (images or prompt or task):
        raise table.error("it asks nothing. Give an image, a prompt, or both.")
    with table.blamed():
        prompt, selection = task_prompt(task) if task else prompt, parse_pages(pages) if pages else None
    name = (table.text("name") or "").strip() or f"case {number}"
    case = Case(name, images, selection, prompt or None, settings, _expectations(table, top, settings), task)
    if "compare" in table.values:
        return _comparing(table, case)
    if stray := next((key for key in ("tolerance", "must_change") if key in table.values), None):
        raise table.error(f"{stray} needs compare beside it.")
    return case


def _comparing(table: SuiteTable, case: Case) -> Case:
    baselines, tolerance = table.texts("compare"), table.values.get("tolerance", 0)
    if len(baselines) != 1 or len(case.images) != 1:
        raise table.error("compare takes one earlier picture, beside one image.")
    if isinstance(tolerance, bool) or not isinstance(tolerance, int) or not 0 <= tolerance < 255:
        raise table.error(f"tolerance must be a whole number from 0 to 254, without quotes, not {tolerance!r}.")
    if case.prompt and case.expectations.is_empty and case.settings.schema is None:
        raise table.error(_ASSERTS_NOTHING)
    baseline = path_in(table.folder, baselines[0])
    return replace(case, baseline=baseline, tolerance=tolerance, must_change=table.switch("must_change"))


def _settings(table: SuiteTable, below: Settings, names: tuple[str, ...]) -> Settings:
    values = anchored({name: table.values[name] for name in names if name in table.values}, table.folder)
    if isinstance(values.get("choices"), list):
        values["choices"] = table.texts("choices")
    with table.blamed():
        settings = below.updated(values).checked()
    if settings.fit not in ("auto", "zoom", "shrink"):
        raise table.error(f"fit must be auto, zoom or shrink, not {settings.fit!r}.")
    if (settings.max_tokens or 0) < 0:
        raise table.error("max_tokens must not be negative, or free memory would decide where the answer ends.")
    return settings


def _expectations(table: SuiteTable, top: SuiteTable, settings: Settings) -> Expectations:
    if not any(key in table.values for key in (*_ASSERTIONS, "compare")):
        raise table.error(_ASSERTS_NOTHING)
    case_sensitive = (table if "case_sensitive" in table.values else top).switch("case_sensitive")
    for pattern in table.texts("matches"):
        if "\b" in pattern:
            raise table.error("in double quotes, \\b is a backspace. Put the pattern of matches in single quotes.")
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise table.error(f"matches has {pattern!r}, which is not a regular expression: {error}.") from None
    expectations = Expectations(
        contains=table.texts("contains"),
        not_contains=table.texts("not_contains"),
        equals=table.text("equals"),
        matches=table.texts("matches"),
        case_sensitive=case_sensitive,
    )
    if settings.choices and "expect" in table.values:
        choice = _expected_choice(table, settings.choices, expectations)
        return replace(expectations, choice=choice, min_probability=_min_probability(table))
    if "min_probability" in table.values:
        raise table.error("min_probability needs choices and expect beside it.")
    if "expect" in table.values and settings.schema is None and not settings.fields:
        raise table.error("expect needs choices or schema beside it, or fields. For free text, use equals or contains.")
    if table.values.get("expect") == {}:
        raise table.error("expect is empty. Fill it in, or remove it.")
    if settings.fields and "expect" in table.values:
        names, expected = [field.name for field in settings.fields], table.values["expect"]
        if not isinstance(expected, dict) or not set(names).issuperset(expected):
            raise table.error(f"expect must be a table of some of the fields: {', '.join(names)}.")
    return replace(expectations, data=table.values.get("expect"))


def _expected_choice(table: SuiteTable, choices: tuple[str, ...], expectations: Expectations) -> str:
    expected = (table.text("expect") or "").strip()
    if choice := expectations.choice_for(expected, choices):
        return choice
    raise table.error(f"expect is {expected!r}, which is not among the choices: {', '.join(choices)}.")


def _min_probability(table: SuiteTable) -> float | None:
    value = table.values.get("min_probability")
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1):
        raise table.error(f"min_probability must be a number from 0 to 1, without quotes, not {value!r}.")
    return value
