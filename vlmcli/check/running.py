"""Running a suite so that only the suite decides its verdicts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from tempfile import TemporaryDirectory

from vlmcli.check.assertions import Mismatch
from vlmcli.check.comparison import Comparison
from vlmcli.check.looking import ThoroughLook
from vlmcli.check.suite import Case, Suite
from vlmcli.check.verdict import Verdict
from vlmcli.errors import DoesNotFitError, ModelError, VlmError
from vlmcli.images import as_source
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.procedures.running import run
from vlmcli.record import Record, failure_record
from vlmcli.session.items import items_of
from vlmcli.session.records import failed
from vlmcli.session.request import Request, question
from vlmcli.session.runner import OnProgress, Runner, Workload
from vlmcli.settings import QUESTION_SETTINGS, SETTING_NAMES, Settings
from vlmcli.settings.config import with_recipe
from vlmcli.settings.tasks import task_prompt

# Where and within what limits the model runs. These can end a case with an error, but never ask another question.
MACHINE_SETTINGS = (
    *("offline", "ram", "vram", "backend", "max_buffer", "rpc", "threads", "n_gpu_layers", "no_mmproj_offload"),
    *("kernels", "cpu_moe", "n_cpu_moe", "password", "timeout", "verbose"),
)


def settings_for(suite: Suite, user: Settings, model: str | None, mmproj: str | None) -> tuple[Settings, list[str]]:
    """The engine's settings, and notices. `user` has the config and the variables; `model` and `mmproj` are flags."""
    settings = replace(suite.settings, **{name: getattr(user, name) for name in MACHINE_SETTINGS})
    notices = []
    if model:
        settings = replace(settings, model=model, mmproj=None)
    elif not settings.model:
        settings = replace(settings, model=user.model or DEFAULT_MODEL, mmproj=settings.mmproj or user.mmproj)
        notices.append(f"{suite.path} names no model, so {settings.model} decides. Another may give other verdicts.")
    settings = replace(settings, mmproj=mmproj or settings.mmproj)
    defaults = Settings()
    ignored = [
        name
        for name in SETTING_NAMES
        if name in user.given
        and getattr(user, name) not in (getattr(defaults, name), getattr(settings, name))
        and name != "cache_size"
    ]
    if ignored:
        notices.append(f"A check ignores these settings of your config and VLMCLI_* variables: {', '.join(ignored)}.")
    return settings, notices


def run_suite(
    suite: Suite, settings: Settings, on_progress: OnProgress | None = None, *, owns_process: bool = True
) -> Iterator[Verdict]:
    """One case at a time, in order. A case that gets no answer fails; only an unusable model ends the run."""
    # Comparing comes first: the pictures then have the budget to themselves, and equal ones need no model at all.
    steps = [list(_steps(case, settings, owns_process)) for case in suite.cases]
    with ExitStack() as stack:

        @cache
        def runner() -> Runner:
            workload = Workload(keep_encoder_loaded=len(suite.cases) > 1)
            # Cases share their pictures' embeddings, but nothing from an earlier run can reach a verdict.
            own = replace(settings, private_cache=stack.enter_context(TemporaryDirectory(prefix="vlmcli-check-")))
            return stack.enter_context(Runner(own, workload, owns_process=owns_process, on_progress=on_progress))

        for case, listed in zip(suite.cases, steps, strict=True):
            for step in listed:
                started = time.monotonic()
                record = step.asked if isinstance(step.asked, Record) else _answer(runner(), step.asked, case)
                record = replace(record, notices=[*step.notices, *record.notices])
                pages = ", ".join(str(image.page) for image in record.images if image.page)
                name = f"{case.name} (page {pages})" if len(listed) > 1 else case.name
                failures = case.expectations.mismatches(record) if step.failures is None else step.failures
                seconds = time.monotonic() - started
                yield Verdict(case=case.name, name=name, record=record, failures=failures, seconds=seconds)


@dataclass(frozen=True)
class _Step:
    """A question for the model, or a record if none is needed. `failures` is set if the comparison alone decided."""

    asked: Request | Record
    failures: list[Mismatch] | None = None
    notices: tuple[str, ...] = ()


def _steps(case: Case, engine: Settings, owns_process: bool) -> Iterator[_Step]:
    own = {name: getattr(case.settings, name) for name in QUESTION_SETTINGS if name not in MACHINE_SETTINGS}
    settings = with_recipe(replace(engine, **own, given=case.settings.given), greedy=True)
    prompt = task_prompt(case.task, engine.model) if case.task else case.prompt
    try:
        if case.baseline:
            yield _compared(case, Comparison.of(case, settings, None if owns_process else 0), prompt, settings)
        else:
            items = items_of([as_source(path) for path in case.images], case.pages, settings)
            yield from [_Step(question(item, prompt, settings)) for item in items]
    except VlmError as error:
        yield _Step(failure_record(error, [str(path) for path in case.images], prompt))


def _compared(case: Case, comparison: Comparison, prompt: str | None, settings: Settings) -> _Step:
    changed, summary = bool(comparison.regions), comparison.summary
    if changed and not (case.expectations.is_empty and settings.schema is None):
        return _Step(comparison.request(prompt, settings), None, (summary,))
    expected = "pictures that differ" if case.must_change else "the same pictures"
    failures = [] if changed == case.must_change else [Mismatch("compare", expected, summary)]
    return _Step(comparison.record(prompt), failures, (f"{summary} No model was asked.",))


def _answer(runner: Runner, request: Request, case: Case) -> Record:
    try:
        return run(runner, request, procedure=ThoroughLook(case.expectations))
    except ModelError:
        raise
    except VlmError as error:
        if error.kind == DoesNotFitError.kind:
            error.args = (f"{error} A check never shrinks an image to fit.",)
        return failed(error, request)
