"""`run --expect`: the answer as an exit code."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from vlmcli.check.assertions import Expectations
from vlmcli.errors import UsageError
from vlmcli.settings import Settings
from vlmcli.settings.config import layered, with_recipe

ExpectOpt = Annotated[
    str | None,
    typer.Option("--expect", metavar="TEXT", help="Exit 1 unless the answer is this. yes or no implies --choices."),
]
MinProbabilityOpt = Annotated[
    float | None,
    typer.Option("--min-probability", metavar="P", help="The expected choice must also be at least this likely."),
]


def expecting(text: str | None, least: float | None, settings: Settings) -> tuple[Expectations | None, Settings]:
    """Unconstrained, a model says "Yes, there is a truck.", so an expected yes or no is asked as a choice."""
    if least is not None and not 0 <= least <= 1:
        raise UsageError(f"--min-probability must be a number from 0 to 1, not {least}.")
    expectations = Expectations(equals=text)
    is_free = not settings.is_shaped and settings.fit != "tile"
    if text is not None and is_free and expectations.choice_for(text, ("yes", "no")):
        settings = with_recipe(layered(settings, {"choices": "yes,no"}))
    if text is None or not settings.choices:
        if least is not None:
            raise UsageError("--min-probability needs --expect and --choices beside it.")
        return None if text is None else expectations, settings
    choice = expectations.choice_for(text, settings.choices)
    if choice is None:
        raise UsageError(f"--expect is {text!r}, which is not among the choices: {', '.join(settings.choices):.200}.")
    return replace(expectations, equals=None, choice=choice, min_probability=least), settings
