"""Running a suite so that only the suite decides its verdicts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from vlmcli.check.assertions import Mismatch
from vlmcli.check.suite import SUITE_VERSION, Case, Suite
from vlmcli.errors import DoesNotFitError, ModelError, VlmError
from vlmcli.images import as_source
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.planning.admission import Workload
from vlmcli.record import Record, failure_record
from vlmcli.session.dispatcher import OnProgress
from vlmcli.session.items import items_of
from vlmcli.session.records import failed
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner
from vlmcli.settings import QUESTION_SETTINGS, SETTING_NAMES, Settings

# Where and within what limits the model runs. These can end a case with an error, but never ask another question.
MACHINE_SETTINGS = (
    *("offline", "ram", "vram", "backend", "max_buffer", "rpc", "threads", "n_gpu_layers", "no_mmproj_offload"),
    *("kernels", "cpu_moe", "n_cpu_moe", "timeout", "verbose"),
)


@dataclass(frozen=True)
class Verdict:
    """For one case, or for one page of it."""

    case: Case
    name: str
    record: Record
    mismatches: list[Mismatch]
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        failures = [asdict(mismatch) for mismatch in self.mismatches]
        verdict = {"version": SUITE_VERSION, "name": self.name, "passed": not failures, "failures": failures}
        return self.record.to_dict() | {"check": verdict}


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
        if getattr(user, name) not in (getattr(defaults, name), getattr(settings, name)) and name != "cache_size"
    ]
    if ignored:
        notices.append(f"A check ignores these settings of your config and VLMCLI_* variables: {', '.join(ignored)}.")
    return settings, notices


def run_suite(suite: Suite, settings: Settings, on_progress: OnProgress | None = None) -> Iterator[Verdict]:
    """One case at a time, in order. A case that gets no answer fails; only an unusable model ends the run."""
    workload = Workload(lasting=len(suite.cases) > 1)
    with Runner(settings, workload, owns_process=True, on_progress=on_progress) as runner:
        for case in suite.cases:
            asked = replace(settings, **{name: getattr(case.settings, name) for name in QUESTION_SETTINGS})
            try:
                items = items_of([as_source(path) for path in case.images], case.pages)
                requests = [question(item, case.prompt, asked) for item in items]
            except VlmError as error:
                record = failure_record(error, [str(path) for path in case.images], case.prompt)
                yield Verdict(case, case.name, record, case.expectations.mismatches(record), 0.0)
                continue
            for request in requests:
                started = time.monotonic()
                record = _answer(runner, request)
                pages = ", ".join(str(image.page) for image in record.images if image.page)
                name = f"{case.name} (page {pages})" if len(requests) > 1 else case.name
                yield Verdict(case, name, record, case.expectations.mismatches(record), time.monotonic() - started)


def _answer(runner: Runner, request: Request) -> Record:
    try:
        return runner.run(request)
    except ModelError:
        raise
    except VlmError as error:
        if error.kind == DoesNotFitError.kind:
            error.args = (f"{error} A check never shrinks an image to fit.",)
        return failed(error, request)
