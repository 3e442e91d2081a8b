"""`vlmcli find`."""

from __future__ import annotations

import json
import os
import sys
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from vlmcli.cli.arguments.batch_options import (
    ExcludeOpt,
    IncludeOpt,
    ManifestsOpt,
    NullOpt,
    PathsArg,
    RawOpt,
    RayOpt,
    ShardOpt,
    Texts,
    VideosOpt,
    WorkersOpt,
    check_ray,
    listing_for,
    option,
)
from vlmcli.cli.arguments.options import (
    DETAIL,
    ENGINE,
    MODEL,
    SAMPLING,
    PagesOpt,
    PromptFilesOpt,
    gather_prompts,
    with_settings,
)
from vlmcli.cli.terminal import output
from vlmcli.errors import InputError, UsageError
from vlmcli.images import parse_pages
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from vlmcli.batch.matches import Match

_FOR_A_CHOICE = ("system_prompt", "reasoning", "reasoning_budget", "chat_template_kwargs")


@with_settings(MODEL, DETAIL, SAMPLING, ENGINE, without=[name for name in SAMPLING if name not in _FOR_A_CHOICE])
def find(
    settings: Settings,
    paths: PathsArg = None,
    prompts: Annotated[
        Texts, option("-p", "--prompt", value="QUESTION", help="A yes/no question. With several, all must hold.")
    ] = None,
    prompt_files: PromptFilesOpt = None,
    negated: Annotated[
        Texts, option("--not", value="QUESTION", help="A question that must be answered no. Repeatable.")
    ] = None,
    min_probability: Annotated[
        float, option("--min-probability", value="P", help="The least probability that counts as yes. Default: 0.5.")
    ] = 0.5,
    invert: Annotated[bool, option("--invert", help="Print the other paths.")] = False,
    sort: Annotated[bool, option("--sort", help="Print the likeliest first, once all are answered.")] = False,
    print0: Annotated[bool, option("--print0", help="End each path with a NUL, for xargs -0.")] = False,
    as_json: Annotated[
        bool, option("--json", help="Print each match's record, with `path` and `probability`.")
    ] = False,
    manifests: ManifestsOpt = None,
    null: NullOpt = False,
    include: IncludeOpt = None,
    exclude: ExcludeOpt = None,
    videos: VideosOpt = False,
    raw: RawOpt = False,
    pages: PagesOpt = None,
    shard: ShardOpt = None,
    ray: RayOpt = None,
    workers: WorkersOpt = None,
) -> None:
    """Print the paths for which the answer is yes. Exits 0 if any matched, 1 if none, and 3 if an item failed.

    It looks at the lowest detail first, and closer where that is unsure. A new question about the same images is much
    faster, from a cache that may grow to 8G unless --cache-size is set.

    \b
    Examples:
      vlmcli find photos/ -p "Is there a truck?"
      vlmcli find photos/ -p "Is there a dog?" --not "Is there a person?"
      vlmcli find photos/ -p "Is it blurry?" --min-probability 0.8 --print0 | xargs -0 mv -t rejects/
      vlmcli find scans/ -p "Is this an invoice?" --sort | head
    """
    from vlmcli.batch.inputs.arguments import list_inputs
    from vlmcli.batch.inputs.entries import parse_shard
    from vlmcli.batch.job import Batch
    from vlmcli.batch.matches import Matcher
    from vlmcli.cli.terminal.batch_progress import watched
    from vlmcli.procedures.find import advice_on, answer_yes_or_no

    wanted = [question for question in gather_prompts(prompts, prompt_files, None) if question is not None]
    questions = list(dict.fromkeys((*wanted, *(negated or ()))))
    if both := next((question for question in negated or () if question in wanted), None):
        raise UsageError(f'"{both}" is given to both -p and --not, so nothing can match. Drop one of them.')
    if not questions or not all(map(str.strip, questions)):
        raise UsageError('find needs a yes/no question. Give one with -p, as in -p "Is there a truck?"')
    if not 0 <= min_probability <= 1:
        raise UsageError(f"--min-probability must be a number from 0 to 1, not {min_probability:g}.")
    if print0 and as_json:
        raise UsageError("--print0 and --json are two forms of output. Give one of them.")
    check_ray(ray, workers)
    settings, selection = _for_yes_or_no(settings), parse_pages(pages) if pages else None
    listing = listing_for(settings, questions, include, exclude, videos, raw)
    listing.takes_row_prompts = False
    entries = list_inputs(listing, paths or [], manifests or [], null, on_notice=output.notice, allow_empty_list=True)
    for advice in filter(None, map(advice_on, questions)):
        output.notice(advice)
    together = {"together": True} if settings.together else {}
    work = Batch(entries, together, settings, selection=selection, shard=parse_shard(shard) if shard else None)
    matcher, stdout = Matcher(len(questions), selection, min_probability, invert, negated or ()), sys.stdout
    held, count = list[tuple[float, bytes]](), 0
    answers = watched(work, settings, procedure=answer_yes_or_no, ray=ray, workers=workers, prints=not sort)
    with closing(answers):
        for record, _ in answers:
            if match := matcher.add(record):
                count, line = count + 1, _line(match, as_json, print0, stdout.isatty())
                if sort:
                    held.append((match.probability if invert else -match.probability, line))
                else:
                    _write(stdout, line)
    for _, line in sorted(held):
        _write(stdout, line)
    if work.tally.failed or not count:
        raise typer.Exit(InputError.exit_code if work.tally.failed else 1)


def _for_yes_or_no(settings: Settings) -> Settings:
    """Settings for yes/no questions, ignoring any schema, choices or fields in the config."""
    from vlmcli.engine.store import SEARCH_LIMIT_BYTES

    if settings.fit == "tile":
        raise UsageError("--fit tile gives an answer for each piece, but find asks for one. Use --fit zoom.")
    cache_size = settings.cache_size if "cache_size" in settings.given else SEARCH_LIMIT_BYTES
    return replace(settings.yes_or_no(), cache_size=cache_size)


def _line(match: Match, as_json: bool, print0: bool, to_terminal: bool) -> bytes:
    """A pipe gets a name's own bytes."""
    if as_json:
        record = match.record.without_batch()
        return json.dumps(record | {"path": match.name, "probability": match.probability}).encode() + b"\n"
    name = printable(match.name).replace("\n", "\\n").encode() if to_terminal else os.fsencode(match.name)
    return name + (b"\0" if print0 else b"\n")


def _write(stdout: TextIO, line: bytes) -> None:
    stdout.buffer.write(line)
    stdout.flush()
