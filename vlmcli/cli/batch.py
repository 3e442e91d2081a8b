"""`vlmcli batch`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.cli import output
from vlmcli.cli.options import EVERYTHING, PagesOpt, PromptFilesOpt, PromptsOpt, TaskOpt, gather_prompts, with_settings
from vlmcli.errors import InputError, UsageError
from vlmcli.images import parse_pages
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.batch.job import Batch
    from vlmcli.batch.listing import Entry, Listing

Texts = list[str] | None


def _option(*flags: str, value: str | None = None, help: str) -> object:
    return typer.Option(*flags, metavar=value, help=help, show_default=False)


@with_settings(*EVERYTHING)
def batch(
    settings: Settings,
    paths: Annotated[
        Texts,
        typer.Argument(metavar="PATH...", help="Folders, files, globs, lists or manifests; - is a list on stdin."),
    ] = None,
    prompts: PromptsOpt = None,
    prompt_files: PromptFilesOpt = None,
    task: TaskOpt = None,
    out: Annotated[
        str | None, _option("-o", "--output", value="FILE", help="Results, as .jsonl or .csv. Default: stdout.")
    ] = None,
    overwrite: Annotated[
        bool, _option("--overwrite", help="Start afresh: replace the results, and with --sidecar the sidecars.")
    ] = False,
    sidecar: Annotated[bool, _option("--sidecar", help="Write each answer to a .txt beside its image.")] = False,
    prefix: Annotated[str, _option("--prefix", value="TEXT", help="Text before the answer in a sidecar.")] = "",
    suffix: Annotated[str, _option("--suffix", value="TEXT", help="Text after the answer in a sidecar.")] = "",
    manifests: Annotated[Texts, _option("--manifest", value="FILE", help="A list or manifest of any name.")] = None,
    null: Annotated[bool, _option("-0", "--null", help="The list on stdin is separated by NULs.")] = False,
    include: Annotated[Texts, _option("--include", value="GLOB", help="Only paths that match. Repeatable.")] = None,
    exclude: Annotated[Texts, _option("--exclude", value="GLOB", help="No paths that match. Repeatable.")] = None,
    pages: PagesOpt = None,
    shard: Annotated[str | None, _option("--shard", value="K/N", help="Only part K of N; K counts from 1.")] = None,
    ray: Annotated[
        str | None, _option("--ray", value="ADDRESS|local", help="Run on a Ray cluster, or on a private one here.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option("--workers", min=1, metavar="N", help="Ray workers. Default: one a GPU, or else one a node."),
    ] = None,
    as_json: Annotated[bool, _option("--json", help="Print new records, even with -o or --sidecar.")] = False,
) -> None:
    """Answer for every image and page. Run the same command again to resume.

    \b
    Examples:
      vlmcli batch photos/ --task caption -o captions.jsonl
      vlmcli batch photos/ --task tags --sidecar --prefix "mystyle, "
      find scans -name '*.pdf' -print0 | vlmcli batch - --task ocr -o pages.csv
      vlmcli batch questions.csv --shard 2/8 -o part-2.jsonl
    """
    from vlmcli.batch.fingerprint import fingerprint
    from vlmcli.batch.job import Batch
    from vlmcli.batch.listing import Listing, parse_shard
    from vlmcli.batch.results import open_results
    from vlmcli.batch.sidecars import Sidecars
    from vlmcli.session.request import DEFAULT_PROMPT

    if (prefix or suffix) and not sidecar:
        raise UsageError("--prefix and --suffix shape sidecars. Add --sidecar, or drop them.")
    if workers and not ray:
        raise UsageError("--workers counts Ray workers. Add --ray local, or use --parallel for one engine.")
    if ray:
        from vlmcli.batch.cluster.connection import require_ray

        require_ray()
    out = None if out == "-" else out
    selection, part = parse_pages(pages) if pages else None, parse_shard(shard) if shard is not None else None
    questions = tuple(dict.fromkeys(text or DEFAULT_PROMPT for text in gather_prompts(prompts, prompt_files, task)))
    entries = _list(Listing(questions, include or (), exclude or ()), paths or [], manifests or [], null, out)
    sidecars = Sidecars(entries, prefix, suffix, overwrite) if sidecar else None
    bound = fingerprint(settings, questions, remote=ray not in (None, "local"))
    with ExitStack() as stack:
        results = stack.enter_context(open_results(out)) if out else None
        work = Batch(
            entries, bound, results=results, sidecars=sidecars, selection=selection, shard=part, overwrite=overwrite
        )
        del entries  # A shard holds only its own.
        _run(work, settings, ray, workers, print_records=as_json or not (out or sidecar))
    if work.tally.failed:
        raise typer.Exit(1)


def _list(listing: Listing, paths: Sequence[str], manifests: Sequence[str], null: bool, out: str | None) -> list[Entry]:
    from vlmcli.batch.manifest import read_list

    if not paths and not manifests and not null:
        raise UsageError("There is nothing to answer. Name a folder, a glob or a list: vlmcli batch photos/")
    if out and os.path.exists(out):  # A shell's `*` brings it along on the second run.
        own = [name for name in (*paths, *manifests) if os.path.exists(name) and os.path.samefile(name, out)]
        if own and (len(own) == len(paths) or not set(own).isdisjoint(manifests) or not _is_results(out)):
            raise UsageError(f"{out} is both an input and the output. Choose another -o.")
        paths = [name for name in paths if name not in own]
    listing.add_arguments([name for name in paths if name != "-"])
    for name in manifests:
        listing.add_manifest(name)
    if "-" in paths or null:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("- reads a list from stdin, but nothing is piped in. Try: ls *.png | vlmcli batch -")
        listing.add_rows(read_list(sys.stdin.buffer.read(), null))
    if listing.other_files:
        output.notice(f"Files left out because their names are not those of images: {listing.other_files:,}.")
    if entries := listing.entries():
        return entries
    hint = "Hidden files are skipped." if any(map(os.path.isdir, paths)) else "It is empty, or has only a heading."
    hint = "Check --include and --exclude." if listing.include or listing.exclude else hint
    raise InputError(f"There is no image in {', '.join((*paths, *manifests)).removeprefix('-') or 'the list'}. {hint}")


def _is_results(name: str) -> bool:
    from vlmcli.batch.results import Results
    from vlmcli.batch.rows import NotResultsError

    try:
        next(Results(name).rows(), None)
    except NotResultsError:
        return False
    return True


def _run(work: Batch, settings: Settings, ray: str | None, workers: int | None, print_records: bool) -> None:
    from vlmcli.batch.local import answer_here
    from vlmcli.cli.batch_progress import BatchProgress

    stdout = sys.stdout
    # Ray prints some of its own news, and stdout is for records.
    with output.progress() as steps, redirect_stdout(sys.stderr):
        progress = BatchProgress(work.tally, steps)
        answer = partial(answer_here, settings, steps)
        if ray:
            from vlmcli.batch.cluster.driver import answer_on_ray

            answer = partial(answer_on_ray, settings, ray, workers, progress.notice)
        try:
            with closing(work.run(answer)) as records:
                for fields, problem in records:
                    progress.tell(fields, problem)
                    if print_records:
                        if stdout.isatty():
                            progress.hide()
                        stdout.write(json.dumps(fields) + "\n")
                        stdout.flush()
                    progress.show()
        except BaseException:
            progress.hide()
            if work.tally.done:
                progress.summarise()
            raise
        progress.summarise()
