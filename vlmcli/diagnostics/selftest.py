"""`doctor --test`: questions about two signs that vlmcli draws, and whose answers it knows.

Encoding a picture costs far more than a question, so every question is about the same two.
"""

from __future__ import annotations

import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from vlmcli.errors import DoesNotFitError, VlmError
from vlmcli.images import as_source, probe
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.record import Record
from vlmcli.session.request import Request, question
from vlmcli.session.runner import OnProgress, Runner, Workload
from vlmcli.settings import QUESTION_SETTINGS, Settings
from vlmcli.settings.config import with_recipe
from vlmcli.settings.recipes import recipe_for
from vlmcli.system.units import format_bytes, format_duration
from vlmcli.system.waiting import result_of

_SIGNS = {"GARDEN": "blue", "WINTER": "red"}
_ANSWER_TOKENS = 48
_SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string", "pattern": "^[A-Za-z]{1,20}$"}},
    "required": ["word"],
}
_LEAST_SWING = 0.25  # In a word's probability when the pictures change places. Small models favour one word.
_MOST_GPU_DIFFERENCE = 0.2  # In a token's probability. Rounding moves it by a few hundredths.
_MOST_CPU_SECONDS = 30
_WORKLOAD = Workload(keep_encoder_loaded=True)


@dataclass(frozen=True)
class Check:
    """`result` is passed, failed or skipped; or measured, for a figure that is only informative."""

    name: str
    result: str
    detail: str


TrialResult = tuple[bool | None, str]  # Whether it passed, or None if it does not apply; and what was seen.


def run_selftest(settings: Settings, on_progress: OnProgress | None = None) -> dict[str, Any]:
    """Uses only the user's model and machine settings, and no cache, which could hide a broken encoder."""
    usual = Settings()
    plain = replace(settings, given=frozenset(), **{name: getattr(usual, name) for name in QUESTION_SETTINGS})
    plain = replace(with_recipe(plain, greedy=True), given=settings.given.difference(QUESTION_SETTINGS))
    with tempfile.TemporaryDirectory(prefix="vlmcli-test-") as cache:
        test = _Test(replace(plain, fit="shrink", max_tokens=_ANSWER_TOKENS, private_cache=cache), on_progress)
        checks = list(test.checks())
    engine = test.records[0].model if test.records else None
    return {
        "model": settings.model or DEFAULT_MODEL,
        "backend": engine and engine.backend,
        "gpu_layers": engine and engine.gpu_layers,
        "mmproj_backend": engine and engine.mmproj_backend,
        "kernels": engine and engine.kernels,
        "passed": all(check.result != "failed" for check in checks),
        "checks": list(map(asdict, checks)),
        "notices": list(dict.fromkeys(str(notice) for record in test.records for notice in record.notices)),
    }


class _Test:
    def __init__(self, settings: Settings, on_progress: OnProgress | None) -> None:
        self._settings, self._on_progress = settings, on_progress
        self._signs = {word: probe(as_source(_draw(word, colour)))[0] for word, colour in _SIGNS.items()}
        self._own_prompt = recipe_for(settings.model).tasks.get("ocr")  # A model for documents takes no other prompt.
        self.records: list[Record] = []
        self._first_seconds = 0.0

    def checks(self) -> Iterator[Check]:
        questions = {
            "colour": self._colour,
            "two pictures": self._order,
            "choices": self._choices,
            "schema": self._schema,
        }
        with self._open(self._settings) as self._runner:
            _ = self._runner.pair.family  # A model without a projector is refused.
            yield _checked("reading", self._reading)
            for name, ask in questions.items():
                if self._own_prompt:
                    yield Check(name, "skipped", "this model only reads")
                else:
                    yield _checked(name, ask) if self.records else Check(name, "skipped", "the model gave no answer")
        if self.records:
            yield _checked("GPU against CPU", self._against_cpu)
            yield from self._costs()

    def _open(self, settings: Settings) -> Runner:
        return Runner(settings, _WORKLOAD, owns_process=True, on_progress=self._on_progress)

    def _request(self, words: Sequence[str], prompt: str, **options: object) -> Request:
        return question([self._signs[word] for word in words], prompt, self._runner.settings.updated(options))

    def _ask(self, words: Sequence[str], prompt: str, **options: object) -> Record:
        self.records.append(result_of(self._runner.submit(self._request(words, prompt, **options))))
        return self.records[-1]

    def _reading_request(self) -> Request:
        return self._request(["GARDEN"], self._own_prompt or "What word is written in this picture?", top_logprobs=5)

    def _reading(self) -> TrialResult:
        started = time.monotonic()
        record = result_of(self._runner.submit(self._reading_request()))
        self._first_seconds = time.monotonic() - started - record.timings.load_s
        self.records.append(record)
        return "garden" in _words(record.text), f"GARDEN: {_quoted(record)}"

    def _colour(self) -> TrialResult:
        record = self._ask(["WINTER"], "What color is the background?")
        return _words(record.text) & {"red", "green", "blue"} == {"red"}, f"red: {_quoted(record)}"

    def _order(self) -> TrialResult:
        first, swapped = (
            _probability(self._ask(words, "What word is written in the first image?", choices=list(_SIGNS)), "GARDEN")
            for words in (["GARDEN", "WINTER"], ["WINTER", "GARDEN"])
        )
        choices = ["SUMMER", "WINTER", "FOREST"]
        last = self._ask(["GARDEN", "WINTER"], "What word is written in the second image?", choices=choices)
        seen = f"GARDEN comes first: {first:.2f}, and {swapped:.2f} once swapped; WINTER comes second: {_quoted(last)}"
        return first - swapped >= _LEAST_SWING and last.text == "WINTER", seen

    def _choices(self) -> TrialResult:
        record = self._ask(["GARDEN"], "Which word is written in this picture?", choices=["MARKET", "GARDEN", "HARBOR"])
        return record.text == "GARDEN", f"GARDEN: {_quoted(record)}"

    def _schema(self) -> TrialResult:
        record = self._ask(["WINTER"], "Give the word in this picture.", schema=_SCHEMA)
        return isinstance(record.data, dict) and "winter" in _words(record.data["word"]), f"WINTER: {_quoted(record)}"

    def _against_cpu(self) -> TrialResult:
        """The likeliest first tokens, which depend on every layer of the encoder and of the language model."""
        on_gpu = self.records[0]
        if not _used_gpu(on_gpu):
            return None, "no GPU is in use"
        usual = Settings()
        placement = {name: getattr(usual, name) for name in ("n_gpu_layers", "vram", "rpc")}
        on_cpu = replace(self._settings, backend="cpu", private_cache=None, no_cache=True, max_tokens=1, **placement)
        try:
            with self._open(on_cpu) as self._runner:
                request = self._reading_request()
                plan = self._runner.plan(request)
                if (plan.estimated_seconds or 0) > _MOST_CPU_SECONDS:
                    return None, f"the CPU would take {format_duration(plan.estimated_seconds or 0)}"
                if plan.images[0].tokens != on_gpu.images[0].tokens:
                    return None, "memory allows the two different detail"
                difference = _largest_difference(on_gpu, result_of(self._runner.submit(request)))
        except DoesNotFitError:
            return None, "the model does not fit in RAM"
        return difference <= _MOST_GPU_DIFFERENCE, f"the first token's probabilities differ by {difference:.3f}"

    def _costs(self) -> Iterator[Check]:
        planned = max(record.memory.estimated_ram_bytes for record in self.records)
        peak = max(record.memory.peak_ram_bytes for record in self.records)
        yield Check("memory", "measured", f"{format_bytes(peak)} of RAM at the peak; {format_bytes(planned)} planned")
        seconds, predicted = self._first_seconds, self.records[0].estimated_seconds or 0
        detail = f"{format_duration(seconds)} for one question; {format_duration(predicted)} planned"
        if seconds > 2 * predicted + 1:
            detail += ". Other programs may be using the machine"
            detail += ", or the GPU compiled its shaders for a first use" if _used_gpu(self.records[0]) else ""
        yield Check("time", "measured", detail)


def _checked(name: str, ask: Callable[[], TrialResult]) -> Check:
    try:
        passed, detail = ask()
    except VlmError as error:
        passed, detail = False, str(error)
    return Check(name, "skipped" if passed is None else "passed" if passed else "failed", detail)


def _used_gpu(record: Record) -> bool:
    return not record.model.backend == record.model.mmproj_backend == "cpu"


def _draw(word: str, colour: str) -> Image.Image:
    image = Image.new("RGB", (448, 336), colour)
    ImageDraw.Draw(image).text((224, 168), word, "white", ImageFont.load_default(88), anchor="mm", stroke_width=2)
    return image


def _words(text: str | None) -> set[str]:
    return set(re.findall("[a-z]+", (text or "").lower()))


def _probability(record: Record, choice: str) -> float:
    return (record.probabilities or {}).get(choice, 0.0)


def _quoted(record: Record) -> str:
    text = record.text or ""
    return ascii(text[:120]) + (f" at {_probability(record, text):.2f}" if record.probabilities else "")


def _largest_difference(*records: Record) -> float:
    one, other = (
        {entry.token: math.exp(entry.logprob) for first in (record.logprobs or ())[:1] for entry in first.top}
        for record in records
    )
    return max((abs(one.get(token, 0) - other.get(token, 0)) for token in one | other), default=0.0)
