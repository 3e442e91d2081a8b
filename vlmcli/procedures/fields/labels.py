"""The printed labels that a field may stand under."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from vlmcli.settings.config import read_versioned_toml
from vlmcli.settings.fields import Field
from vlmcli.system.paths import shipped_file

_NUMBER_WORDS = ("number", "nummer", "numero", "numer", "num", "nbr", "no", "nr", "n", "id", "#")
NUMBER = f"(?:{'|'.join(_NUMBER_WORDS)})"
_LETTER = r"[^\W\d_]"
_UNSPACED = "\u0e00"  # From Thai on, scripts have no accents to drop, and most have no spaces between words.
_SMALL_WORDS = ("of", "the", "de", "du", "d", "la", "del", "da", "di", "der")
_GAP = rf"[\W_]{{0,4}}(?:(?:{'|'.join(_SMALL_WORDS)})\b[\W_]{{1,2}}){{0,2}}"
_CODE_WORDS = rf"(?:\b{NUMBER}|nummer|nr|#|\bcode|\bref|\breference|\bserial)\W*$"


class Labels(NamedTuple):
    """The patterns are for folded text, and `groups` has the surest first. configs/labels.toml explains the rest."""

    groups: tuple[re.Pattern[str], ...]
    others: re.Pattern[str] | None = None
    kind: str = ""


def spoken_name(field: Field) -> str:
    """What a question calls the field."""
    return field.labels[0] if field.labels else re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", field.name)


def printed_type(field: Field) -> str:
    """A text that is named like a date or a total is looked for as one."""
    if field.type != "text":
        return field.type
    kind = labels_of(field).kind
    is_date = kind == "date" or re.search(r"\bdate\b|datum\b", folded(spoken_name(field)))
    return "number" if kind in ("total", "amount") else "date" if is_date else "text"


@functools.lru_cache(maxsize=256)
def labels_of(field: Field) -> Labels:
    name = " ".join(word for word in _words(re.sub(r"[*.]", " ", spoken_name(field))) if word not in _SMALL_WORDS)
    printed = field.labels or (name, " ".join(reversed(name.split())) if name.count(" ") == 1 else name)
    kind = "code" if any(re.search(_CODE_WORDS, folded(label)) for label in (*printed[:1], field.name)) else ""
    if field.labels:
        return Labels((pattern_of(label.replace("*", " ") for label in field.labels),), kind=kind)
    usual = _usual(name) or _usual(name.removesuffix(" name")) or (field.type == "currency" and _usual("currency"))
    if not usual:
        return Labels((pattern_of((*printed, name.removesuffix(" name"))),), kind=kind)
    groups = [group.split(",") for group in usual["labels"]]
    if name not in _NUMBER_WORDS and not any(pattern_of(group).fullmatch(name) for group in groups[:2]):
        groups[0 if " " in name or not groups[1:] else 1].append(name.removesuffix(" name"))
    others = pattern_of(usual["others"].split(",")) if "others" in usual else None
    return Labels(tuple(map(pattern_of, groups)), others, usual.get("kind", ""))


def is_usual_label(text: str) -> bool:
    return bool(re.fullmatch(_usual_labels(), "".join(word for word in _words(text) if word not in _SMALL_WORDS)))


@functools.cache
def _usual_labels() -> str:
    """Far quicker to compile than the full patterns."""
    groups = (group for usual in vocabulary()["fields"].values() for group in usual["labels"])
    labels = ("".join(_words(label.replace(" ...", ""))) for group in groups for label in group.split(","))
    return "|".join(labels).replace("*", r"\w{0,8}").replace("number", NUMBER)


@functools.cache
def vocabulary() -> dict[str, Any]:
    return read_versioned_toml(shipped_file("labels.toml"), "list of labels", 1)


def folded(text: str) -> str:
    """Without case and accents, and with each character in its place."""
    plain = (one if _UNSPACED <= one < "\uff00" else unicodedata.normalize("NFKD", one) for one in text)
    return "".join(one.lower()[0] for one in plain)


def pattern_of(labels: Iterable[str]) -> re.Pattern[str]:
    """The longest label wins where several begin at one place."""

    def part(word: str) -> str:
        if word == "...":
            return r"(?:[^\W\d]+\W{1,3}){0,2}?"
        return NUMBER if word in _NUMBER_WORDS else f"{_LETTER}+" if word == "*" else word.replace("*", f"{_LETTER}*")

    def whole(label: str) -> str:
        pattern = _GAP.join(map(part, _words(label))) or re.escape(label.strip()) or "(?!)"
        is_spaced = max(label, default="") < _UNSPACED
        return rf"(?<!{_LETTER}){pattern}(?:(?<!{_LETTER})|(?!{_LETTER}))" if is_spaced else pattern

    ordered = sorted(set(labels), key=lambda label: (-len(_words(label)), -len(label.strip()), label))
    return re.compile("|".join(map(whole, ordered)))


def _words(label: str) -> list[str]:
    return re.findall(r"(?:[^\W_]|\*)+|(?<= )\.\.\.(?= )|#", folded(label))


def _usual(name: str) -> dict[str, Any] | None:
    def plain(label: str) -> str:
        return "".join(
            "number" if word in _NUMBER_WORDS else word for word in _words(label) if word not in _SMALL_WORDS
        )

    fields = vocabulary()["fields"].values()
    return next((usual for usual in fields if plain(name) in map(plain, usual["names"].split(","))), None)
