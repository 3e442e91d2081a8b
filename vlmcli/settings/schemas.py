"""Constraints on an answer: a JSON Schema or a list of choices, each within stated limits."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vlmcli.errors import EngineError, InputError, UsageError
from vlmcli.system.textfiles import parse_json, read_text

MAX_SCHEMA_BYTES = 1 << 20
MAX_SUBSCHEMAS = 5000
MAX_OPTIONAL = 1000  # In one object. Any of them may follow any other, so their cost is quadratic.
MAX_NESTING = 32
MAX_CHOICES = 50_000
MAX_CHOICE_LENGTH = 1000

# The keywords whose values are schemas, or lists of them; and those that hold schemas by name.
_NESTED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_LISTING = ("properties", "required")
_WRAPPER_KEYS = {"name", "description", "strict", "schema", "type"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_REGEX_ATOM = re.compile(r"\(\?<?[=!]|\\.|\[(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def load_choices(value: object) -> tuple[str, ...]:
    """From `a,b,c` or a list. A `ValueError` says what was expected."""
    items = value.split(",") if isinstance(value, str) else value
    listed: list[Any] = list(items) if isinstance(items, Iterable) else [None]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        raise ValueError("text, or a list of texts")
    choices = tuple(filter(None, (os.fsdecode(item).strip() for item in listed)))
    if len(choices) < 2 or len(set(choices)) < len(choices):
        raise ValueError("two or more different choices, such as yes,no")
    size = sum(map(len, choices))
    if len(choices) > MAX_CHOICES or max(map(len, choices)) > MAX_CHOICE_LENGTH or size > MAX_SCHEMA_BYTES:
        raise ValueError(
            f"at most {MAX_CHOICES:,} choices, of {MAX_CHOICE_LENGTH:,} characters each and {MAX_SCHEMA_BYTES:,} in all"
        )
    return choices


def load_schema(value: object) -> dict[str, Any]:
    """From JSON, a file, a mapping or a pydantic class, with or without OpenAI's wrapper."""
    import jsonschema

    schema = _unwrapped(_read(value))
    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema object, a file that holds one, or a pydantic class")
    _check_size(schema)
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", raises=(re.error, RecursionError, OverflowError))(_is_regex)
    try:
        validator: Any = jsonschema.validators.validator_for(schema)
        validator.check_schema(schema, format_checker=formats)
    except (jsonschema.SchemaError, TypeError, AttributeError) as error:
        place, reason = getattr(error, "json_path", "$"), getattr(error, "message", error)
        raise UsageError(f"The schema is not a valid JSON Schema at {place}: {reason!s:.300}.") from None
    return schema


def _read(value: object) -> object:
    if callable(describe := getattr(value, "model_json_schema", None)):
        try:
            return describe()
        except Exception as error:  # The class is the caller's own code.
            raise UsageError(f"{value!r:.100} has no JSON Schema: {str(error).splitlines()[0]}.") from None
    if not isinstance(value, str | os.PathLike):
        return dict(value) if isinstance(value, Mapping) else value
    inline = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    text = str(value) if inline else read_text(value, "schema")
    if len(text) > 4 * MAX_SCHEMA_BYTES:  # Before parsing multiplies it. The limit itself does not count indentation.
        raise _too_large()
    try:
        return parse_json(text, "the schema" if inline else os.fsdecode(value))
    except InputError as error:
        raise UsageError(str(error)) if inline else error from None


def _unwrapped(value: object) -> object:
    """None of the wrappers' keys is a keyword of JSON Schema, so a wrapper left on would constrain nothing."""
    if isinstance(value, dict) and value.get("type") == "json_schema":
        value = value.get("json_schema", value)
    wrapped = isinstance(value, dict) and "schema" in value and value.keys() <= _WRAPPER_KEYS
    if isinstance(value, dict) and wrapped and value.get("type") in (None, "json_schema", "json_object"):
        return value["schema"]
    return value


def _check_size(schema: dict[str, Any]) -> None:
    too_deep = UsageError(f"The schema is nested more than {MAX_NESTING} levels deep, which is the limit. Flatten it.")
    for count, (one, depth) in enumerate(subschemas(schema), 1):
        if depth > MAX_NESTING:
            raise too_deep
        if count > MAX_SUBSCHEMAS:
            raise UsageError(
                f"The schema has more than {MAX_SUBSCHEMAS:,} properties and other parts, which is the limit. "
                "Ask for less at a time."
            )
        listed, required = (len(one[key]) if isinstance(one.get(key), dict | list) else 0 for key in _LISTING)
        if listed - required > MAX_OPTIONAL:
            raise UsageError(
                f"An object of the schema has {listed - required:,} optional properties, and the limit is "
                f"{MAX_OPTIONAL:,}. Ask for less at a time."
            )
    level: list[Any] = [schema]
    for _ in range(3 * MAX_NESTING):  # Constants and defaults nest too.
        nested = (one.values() if isinstance(one, dict) else one for one in level)
        level = list({id(one): one for group in nested for one in group if isinstance(one, dict | list)}.values())
    if level:
        raise too_deep
    try:
        size = len(json.dumps(schema, separators=(",", ":"), ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The schema is not JSON: {error}.") from None
    if size > MAX_SCHEMA_BYTES:
        raise _too_large()


def _too_large() -> UsageError:
    return UsageError(f"The schema is larger than {MAX_SCHEMA_BYTES >> 20} MiB, which is the limit. Shorten it.")


def subschemas(schema: dict[str, Any]) -> Iterator[tuple[dict[str, Any], int]]:
    """The schema and every schema in it, each with its depth."""
    pending: list[tuple[object, int]] = [(schema, 0)]
    while pending:
        one, depth = pending.pop()
        if not isinstance(one, dict):
            continue
        yield one, depth
        for key, value in one.items():
            if key in _NESTED:
                pending += [(inner, depth + 1) for inner in (value if isinstance(value, list) else [value])]
            elif key in _NAMED and isinstance(value, dict):
                pending += [(inner, depth + 1) for inner in value.values()]


def _python_pattern(pattern: str) -> str:
    """JavaScript's spelling of named groups, and its Unicode classes as "any character" to what follows."""
    return re.sub(r"\(\?<(?=[A-Za-z_])", "(?P<", re.sub(r"\\[pP]\{[\w=]+\}", r"\\S", pattern))


def _is_regex(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(re.compile(_python_pattern(pattern)))


def without_lookaround(pattern: str) -> str:
    """A pattern that an automaton can follow, and that matches all that the original matches."""
    kept, depth = [], 0
    for atom in _REGEX_ATOM.findall(pattern):
        if _LOOKAROUND.fullmatch(atom) or (depth and atom == "("):
            depth += 1
        elif depth:
            depth -= atom == ")"
        else:
            kept.append(atom)
    return "".join(kept)


def validated(text: str, schema: dict[str, Any]) -> Any:
    """The answer's data. Sampling cannot enforce every rule, so all are checked here; repeats in a set are dropped."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    plain = jsonschema.validators.validator_for(schema)

    def pattern(validator: Any, source: str, instance: object, parent: object) -> Any:
        if not re.search(r"\\[pP]\{", source):  # Python has no such classes, and sampling has enforced them.
            yield from plain.VALIDATORS["pattern"](validator, _python_pattern(source), instance, parent)

    # An empty registry, so that a `$ref` never reaches for the network.
    validator = jsonschema.validators.extend(plain, {"pattern": pattern})(schema, registry=Registry())  # type: ignore[no-untyped-call]
    try:
        data = json.loads(text)
        for repeat in list(_repeats(validator.iter_errors(data))):
            repeat[:] = [item for index, item in enumerate(repeat) if item not in repeat[:index]]
        error = jsonschema.exceptions.best_match(validator.iter_errors(data))
    except Unresolvable as missing:
        raise UsageError(f"The schema refers to something outside itself ({missing}). Put it under $defs.") from None
    except RecursionError:
        raise UsageError("The schema refers to itself without end. Bound the recursion.") from None
    except ValueError as fault:
        raise EngineError(f"The answer is not JSON: {fault}. Bound its numbers in the schema.") from None
    if error is None:
        return data
    place = error.json_path.removeprefix("$").removeprefix(".")
    raise EngineError(
        f"The answer{f' for {place}' if place else ''} breaks a rule of the schema that sampling cannot enforce: "
        f"{error.message:.300}. Loosen that rule, or state it in the prompt."
    )


def _repeats(errors: Iterable[Any]) -> Iterator[list[Any]]:
    for error in errors:
        yield from [error.instance] if error.validator == "uniqueItems" else _repeats(error.context)
