"""The named values of `--fields`: their syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from vlmcli.errors import UsageError

TYPES = ("text", "number", "integer", "date", "currency", "boolean", "list")
MAX_FIELDS = 100
_MAX_LENGTH = 200
_SYNONYMS = {"str": "text", "string": "text", "float": "number", "int": "integer", "bool": "boolean"}
_EXPECTED = 'names with optional types, such as "company,date:date,total:number"'


@dataclass(frozen=True)
class Field:
    """`type` is one of `TYPES`, or `choice` with its `choices`. `labels` are printed beside its value."""

    name: str
    type: str = "text"
    choices: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        """A batch's fingerprint holds this."""
        head = f"{self.name}={'|'.join(self.labels)}" if self.labels else self.name
        return head if self.type == "text" else f"{head}:{'|'.join(self.choices) or self.type}"


def parse_fields(value: object) -> tuple[Field, ...]:
    """From `name,name:type,name:a|b,name=label|label:type`, a list of such items, or a mapping of names to types."""
    if isinstance(value, Mapping):
        value = [f"{name}:{getattr(kind, '__name__', kind)}" for name, kind in value.items()]
    items = [value] if isinstance(value, str) else list(value) if isinstance(value, Iterable) else [None]
    if not all(isinstance(item, str | Field) for item in items):
        raise ValueError(_EXPECTED)
    texts = [part for item in items for part in re.split(r"[,;\n，]", str(item)) if part.strip()]
    if not texts:
        raise ValueError(_EXPECTED)
    if len(texts) > MAX_FIELDS or max(map(len, texts)) > 50 * _MAX_LENGTH:
        raise ValueError(f"at most {MAX_FIELDS} fields of {50 * _MAX_LENGTH:,} characters")
    fields = tuple(map(_parse_field, texts))
    names = [field.name for field in fields]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"The field {twice!r} is named twice. Give each field a name of its own.")
    return fields


def _parse_field(text: str) -> Field:
    name, labels, kind = _parts(text)
    if not name or len(name) > _MAX_LENGTH or "|" in name:
        raise UsageError(
            f"The field {text.strip()!r:.80} needs a short name before its type or labels, "
            "as in status:paid|unpaid or total=Summe|Totaal:number."
        )
    if not all(0 < len(label) <= _MAX_LENGTH for label in labels):
        raise UsageError(f"The labels of the field {name!r} must be short and not empty, as in total=Summe|Totaal.")
    if "|" in kind:
        choices = tuple(choice.strip() for choice in kind.split("|"))
        if not all(choices) or len(set(choices)) < len(choices):
            raise UsageError(f"The choices of the field {name!r} must differ and not be empty, as in paid|unpaid.")
        return Field(name, "choice", choices, labels)
    if (known := _type_named(kind)) not in TYPES:
        raise UsageError(
            f"The field {name!r} has the unknown type {kind!r:.80}. Use {', '.join(TYPES)}, or choices such as a|b."
        )
    return Field(name, known, labels=labels)


def _parts(text: str) -> tuple[str, tuple[str, ...], str]:
    """Name, labels and type. A question and a boolean have no labels, and `=` among choices is only a sign."""
    head, _, kind = (part.strip() for part in text.partition(":"))
    before, equals, after = kind.partition("=")
    if equals and "=" not in head and before.strip() and _type_named(before) in set(TYPES) - {"boolean"}:
        name, labels, kind = head, after, before
    elif "=" in head and not head.endswith("?") and _type_named(kind) != "boolean":
        name, _, rest = text.partition("=")
        labels, _, kind = re.sub(r":\s*(?=[|:]|$)", "", rest).partition(":")  # A label is often copied with its colon.
    else:
        return head, (), kind
    return name.strip(), tuple(" ".join(label.replace(":", " ").split()) for label in labels.split("|")), kind.strip()


def _type_named(kind: str) -> str:
    name = kind.strip().lower()
    return _SYNONYMS.get(name, name) or "text"
