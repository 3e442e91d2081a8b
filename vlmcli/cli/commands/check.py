"""`vlmcli check`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.cli.arguments import completion
from vlmcli.cli.arguments.options import ENGINE, MODEL, JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from vlmcli.check.verdict import Verdict

# These could change a verdict, so they are the suite's or fixed. -m and --mmproj come back as flags of their own,
# since a flag overrides the suite and a variable does not.
_NOT_FROM_OUTSIDE = (
    *("model", "mmproj", "ctx_size", "flash_attn", "batch_size", "ubatch_size", "chat_template"),
    *("lora", "cache_type_k", "cache_type_v", "parallel", "no_cache", "cache_size"),
)


@with_settings(MODEL, ENGINE, without=_NOT_FROM_OUTSIDE)
def check(
    settings: Settings,
    suite_file: Annotated[Path, typer.Argument(metavar="SUITE.toml", help="The cases.", readable=False)],
    model: Annotated[
        str | None,
        typer.Option(
            *MODEL["model"].flags,
            metavar="MODEL",
            help="Use this model, not the suite's.",
            autocompletion=completion.models,
        ),
    ] = None,
    mmproj: Annotated[
        str | None, typer.Option(*MODEL["mmproj"].flags, metavar="FILE", help=MODEL["mmproj"].help)
    ] = None,
    junit: Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: JsonOpt = False,
) -> None:
    """Run a suite of assertions on answers. Exit 0 if every case passes, and 1 if one does not.

    It is always greedy, runs as --parallel 1 --no-cache, and fails a case rather than shrink its image.

    \b
    Examples:
      vlmcli check screenshots.toml
      vlmcli check screenshots.toml -m smolvlm-500m --junit results.xml
    """
    from vlmcli.check.junit import clear_for_junit, write_junit
    from vlmcli.check.running import run_suite, settings_for
    from vlmcli.check.suite import read_suite

    suite = read_suite(suite_file)
    settings, notices = settings_for(suite, settings, model, mmproj)
    if junit and os.path.exists(junit) and junit.samefile(suite_file):
        raise UsageError(f"--junit would overwrite the suite {suite_file}. Give another file.")
    if junit and (copy := clear_for_junit(junit)):
        output.notice(f"{junit} was no JUnit report. What it held is kept in {copy}.")
    for notice in notices:
        output.notice(notice)
    verdicts: list[Verdict] = []

    def save() -> None:
        if junit:
            write_junit(junit, suite, str(settings.model), verdicts)

    save()  # A wrong path fails before the work, and an earlier run's file never outlives a killed one.
    try:
        with output.progress() as progress:
            for verdict in run_suite(suite, settings, progress):
                verdicts.append(verdict)
                progress.clear()
                _show(verdict, as_json)
    finally:
        if verdicts:
            save()
    failed = sum(not verdict.passed for verdict in verdicts)
    backends = sorted({verdict.record.model.backend for verdict in verdicts if verdict.record.model.path})
    summary = f"{len(verdicts) - failed} passed, {failed} failed ({', '.join([str(settings.model), *backends])})"
    if as_json:
        output.notice(summary)
    else:
        output.write(f"{printable(summary)}\n")
    if failed:
        raise typer.Exit(1)


def _show(verdict: Verdict, as_json: bool) -> None:
    for notice in verdict.record.notices:
        output.notice(f"{verdict.name}: {notice}")
    if as_json:
        output.write_json(verdict.to_dict())
    else:
        output.write(f"{verdict}\n")
