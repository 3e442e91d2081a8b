"""The time for one question on this machine, for each model that `vlmcli models` lists."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from vlmcli.errors import VlmError
from vlmcli.models import catalogue
from vlmcli.planning.timing import WorkOutline, outline_seconds
from vlmcli.session.items import placeholder_image
from vlmcli.session.prepare.forecast import USUAL_ANSWER_TOKENS
from vlmcli.session.request import question
from vlmcli.session.runner import Runner
from vlmcli.session.startup.link import Link
from vlmcli.session.startup.rates import RateBook
from vlmcli.settings import Settings
from vlmcli.settings.recipes import read_catalogue

_IMAGE, _QUESTION = "1024x768", "What is this?"


def question_seconds(settings: Settings, files: Mapping[str, tuple[Path | None, Path | None]]) -> dict[str, float]:
    """On the CPU, by name. A stored model is planned from its `files`, and any other from the catalogue's figures."""
    plain = Settings(backend="cpu", threads=settings.threads, kernels=settings.kernels)
    outlines = {name: _outline(name, *work) for name, work in read_catalogue().get("work", {}).items() if name in files}
    with closing(Link(plain)) as link:
        rates = RateBook(plain).rates({kind for one in outlines.values() for kind in one.weight_types}, link)
    seconds = {name: outline_seconds(one, rates, USUAL_ANSWER_TOKENS["question"]) for name, one in outlines.items()}
    for name, (model, projector) in files.items():
        if model and projector:
            own = replace(plain, model=str(model), mmproj=str(projector))
            with suppress(VlmError), Runner(own, plan_only=True) as runner:  # `inspect` says what is wrong with it.
                record = runner.plan(question([placeholder_image(_IMAGE)], _QUESTION, own))
                seconds[name] = runner.with_startup(record).estimated_seconds or 0
    return {name: round(value, 1) for name, value in seconds.items()}


def _outline(name: str, encoder_billions: float, image_tokens: int, weight_billions: float) -> WorkOutline:
    entry = catalogue.lookup(name)
    weight_type = ((entry and entry.quant) or "Q8_0").removesuffix("_M")
    return WorkOutline(encoder_billions * 1e9, image_tokens, weight_billions * 1e9, weight_type)
