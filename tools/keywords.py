"""The library's typed keywords. Type checkers and editors need them spelled out."""

from __future__ import annotations

from collections.abc import Iterable

from vlmcli.settings import DECLARATIONS, QUESTION_SETTINGS

_TEMPLATE = '''"""The library's keywords, generated from the settings by `python -m tools.generate`."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class QuestionKeywords(TypedDict, total=False):
    """What may differ from one question to the next. `None` is the same as leaving a keyword out."""

{question}


class SessionKeywords(QuestionKeywords, total=False):
    """Also what is fixed for as long as an engine lives."""

{session}


class AskKeywords(SessionKeywords, total=False):
{model}
'''


def render() -> str:
    session = [name for name in DECLARATIONS if name not in (*QUESTION_SETTINGS, "model")]
    return _TEMPLATE.format(question=_lines(QUESTION_SETTINGS), session=_lines(session), model=_lines(["model"]))


def _lines(names: Iterable[str]) -> str:
    return "\n".join(f"    {name}: {DECLARATIONS[name].kind.annotation} | None" for name in names).replace("'", '"')
