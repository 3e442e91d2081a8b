"""`vlmcli batch`."""

from __future__ import annotations

import json
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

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
    VideosOpt,
    WorkersOpt,
    check_ray,
    listing_for,
    option,
)
from vlmcli.cli.arguments.options import (
    EVERYTHING,
    PagesOpt,
    PromptFilesOpt,
    PromptsOpt,
    TaskOpt,
    gather_prompts,
    with_settings,
)
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError
from vlmcli.images import parse_pages
from vlmcli.settings import SHAPING, Settings

if TYPE_CHECKING:
    from vlmcli.batch.sidecars.writer import Sidecars

_SIDECARS = "Sidecars"


@with_settings(*EVERYTHING)
def batch(
    settings: Settings,
    paths: PathsArg = None,
    prompts: PromptsOpt = None,
    prompt_files: PromptFilesOpt = None,
    task: TaskOpt = None,
    out: Annotated[
        str | None,
        option("-o", "--output", value="FILE", help="Results: .jsonl, .csv or .xlsx. Default: stdout."),
    ] = None,
    columns: Annotated[
        bool, option("--columns", help="Give each property of --schema a column, as --fields has.")
    ] = False,
    overwrite: Annotated[
        bool, option("--overwrite", help="Start afresh: replace the results, and the captions in sidecars.")
    ] = False,
    as_json: Annotated[bool, option("--json", help="Print new records, even with -o or a sidecar.")] = False,
    sidecar: Annotated[
        bool, option("--sidecar", help="Write each answer to a .txt beside its image.", group=_SIDECARS)
    ] = False,
    one_line: Annotated[bool, option("--one-line", help="As --sidecar, but on one line.", group=_SIDECARS)] = False,
    prefix: Annotated[str, option("--prefix", value="TEXT", help="Text before a .txt's answer.", group=_SIDECARS)] = "",
    suffix: Annotated[str, option("--suffix", value="TEXT", help="Text after it.", group=_SIDECARS)] = "",
    xmp: Annotated[bool, option("--xmp", help="Write a caption and keywords to a.jpg.xmp.", group=_SIDECARS)] = False,
    lightroom: Annotated[bool, option("--lightroom", help="As --xmp, but to a.xmp.", group=_SIDECARS)] = False,
    vocabulary: Annotated[
        str | None,
        option("--vocabulary", value="FILE|A,B", help="The only keywords for --xmp or --task tags.", group=_SIDECARS),
    ] = None,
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
    """Answer for every image and page. Run the same command again to resume.

    \b
    Examples:
      vlmcli batch photos/ --task caption -o captions.jsonl
      vlmcli batch receipts/ --fields "company,date:date,total:number" -o out.xlsx
      vlmcli batch photos/ --xmp
      vlmcli batch photos/ --task tags --sidecar --prefix "mystyle, "
      find scans -name '*.pdf' -print0 | vlmcli batch - --task ocr -o pages.csv
      vlmcli batch questions.csv --shard 2/8 -o part-2.jsonl
    """
    from vlmcli.batch.inputs.arguments import list_inputs
    from vlmcli.batch.inputs.entries import parse_shard
    from vlmcli.batch.items import FIRST_PAGE
    from vlmcli.batch.job import Batch
    from vlmcli.batch.results.columns import columns_of, headings_for
    from vlmcli.batch.results.file import open_results
    from vlmcli.batch.resume.fingerprint import digest, fingerprint
    from vlmcli.batch.resume.recipe import as_begun, recipe_of, without_recipe
    from vlmcli.batch.sidecars.writer import TextSidecars
    from vlmcli.cli.terminal.batch_progress import watched
    from vlmcli.procedures.choosing import WithKeywords, answer
    from vlmcli.procedures.keywords import KEYWORDS_TASK, CaptionAndKeywords
    from vlmcli.settings.tasks import task_prompt
    from vlmcli.settings.vocabulary import read_vocabulary

    sidecar, xmp, out = sidecar or one_line, xmp or lightroom, None if out == "-" else out
    if (prefix or suffix) and not sidecar:
        raise UsageError("--prefix and --suffix shape text sidecars. Add --sidecar, or drop them.")
    if xmp and (settings.fit == "tile" or any(getattr(settings, name) for name in SHAPING)):
        raise UsageError("--xmp writes one free caption. Drop --fields, --schema, --choices, --grammar and --fit tile.")
    check_ray(ray, workers)
    if xmp and pages and not pages.strip().isdecimal() and not settings.together:
        raise UsageError("A document has one XMP sidecar. Give --pages one page, or add --together.")
    selection, part = parse_pages(pages) if pages else None, parse_shard(shard) if shard is not None else None
    tasks = task or (["caption"] if xmp and not prompts and not prompt_files else [])
    types, words = columns_of(settings, columns), read_vocabulary(vocabulary) if vocabulary else ()
    # The prompts that are the same for every model. What a model's recipe makes of them is noted apart.
    listing = listing_for(
        settings,
        gather_prompts(prompts, prompt_files, tasks),
        include,
        exclude,
        videos,
        raw or xmp,
    )
    entries = list_inputs(listing, paths or [], manifests or [], null, out, output.notice)
    with ExitStack() as stack:
        headings = headings_for(types, with_confidence=bool(settings.fields))
        opened = open_results(out, headings, overwrite=overwrite, on_notice=output.notice) if out else None
        results = stack.enter_context(opened) if opened else None
        settings = as_begun(settings, None if overwrite else results)
        bound = fingerprint(without_recipe(settings), listing.prompts, remote=ray not in (None, "local"))
        bound |= ({"xmp": True} if xmp else {}) | ({"vocabulary": digest(json.dumps(words).encode())} if words else {})
        recipe = recipe_of(settings, tasks, None if overwrite else results)
        settings = recipe.applied(settings)
        entries.reword(recipe.prompts)
        asking = task_prompt(KEYWORDS_TASK, settings.model) if xmp else recipe.keywords
        if words and not asking:
            raise UsageError("--vocabulary limits keywords. Add --xmp or --task tags to a new batch, or drop it.")
        sidecars: list[Sidecars] = [TextSidecars(entries, prefix, suffix, one_line)] if sidecar else []
        if xmp:
            from vlmcli.batch.sidecars.xmp import XmpSidecars

            sidecars.append(XmpSidecars(entries, lightroom, output.notice))
        noted = {name: value for name, value in (("recipe", recipe.to_dict()), ("columns", types)) if value}
        work = Batch(
            entries,
            bound,
            settings,
            results=results,
            sidecars=sidecars,
            selection=selection or (FIRST_PAGE if xmp and not settings.together else None),
            shard=part,
            overwrite=overwrite,
            noted=noted,
        )
        procedure = (CaptionAndKeywords if xmp else WithKeywords)(asking, words) if asking else answer
        stdout = sys.stdout
        prints = as_json or not (out or sidecars)
        with closing(watched(work, settings, procedure=procedure, ray=ray, workers=workers, prints=prints)) as records:
            for record, _ in records:
                if prints:
                    stdout.write(json.dumps(record.json) + "\n")
                    stdout.flush()
    for notice in (notice for kind in sidecars for notice in kind.notices()):
        output.notice(notice)
    if work.tally.failed:
        raise typer.Exit(1)
