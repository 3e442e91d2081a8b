"""`vlmcli read`."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.cli.arguments.batch_options import (
    ExcludeOpt,
    IncludeOpt,
    NullOpt,
    RayOpt,
    ShardOpt,
    WorkersOpt,
    check_ray,
    listing_for,
    option,
)
from vlmcli.cli.arguments.options import DETAIL, ENGINE, MODEL, SAMPLING, PagesOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import ERRORS, InputError, UsageError
from vlmcli.images import parse_pages
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from vlmcli.batch.documents.files import Destination, Folder, OneFile
    from vlmcli.batch.inputs.entries import Entries, Shard
    from vlmcli.batch.inputs.listing import Listing
    from vlmcli.batch.results.stored import StoredRecord
    from vlmcli.record import Failure

_FORMATS = ("markdown", "html", "text", "json", "csv")
# Pages that are read together finish together, so fewer at once show the first page sooner.
_PAGES_AT_ONCE, _STREAMED_AT_ONCE = 4, 2
_BY_SUFFIX = {
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    **dict.fromkeys((".html", ".htm"), "html"),
    ".txt": "text",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
}


@with_settings(MODEL, DETAIL, SAMPLING, ENGINE, without=("together", "frames", "stop", "ignore_eos", "special"))
def read(
    settings: Settings,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="PDFs, scans, photos or folders; - is a file on stdin."),
    ] = None,
    out: Annotated[
        str | None, option("-o", "--output", value="PATH", help="A file, or a folder with one for each document.")
    ] = None,
    to: Annotated[
        str | None,
        option(
            "--to",
            value="|".join(_FORMATS),
            help="Default: by the name of -o, or else markdown.",
            autocompletion=lambda: _FORMATS,
        ),
    ] = None,
    as_json: Annotated[bool, option("--json", help="The same as --to json.")] = False,
    pages: PagesOpt = None,
    overwrite: Annotated[bool, option("--overwrite", help="Read every page anew, and replace what is in -o.")] = False,
    null: NullOpt = False,
    include: IncludeOpt = None,
    exclude: ExcludeOpt = None,
    shard: ShardOpt = None,
    ray: RayOpt = None,
    workers: WorkersOpt = None,
) -> None:
    """Turn PDFs, scans and photos of pages into Markdown, HTML, text, JSON or CSV. With -o, run it again to resume.

    The default model is granite-docling-258m.

    \b
    Examples:
      vlmcli read report.pdf --pages 1-3
      vlmcli read scans/ -o markdown/
      vlmcli read invoice.jpg --to json
    """
    from vlmcli.batch.documents.files import Destination, StoredPages
    from vlmcli.batch.documents.ordered import OrderedBatch
    from vlmcli.batch.inputs.entries import parse_shard
    from vlmcli.batch.resume.fingerprint import fingerprint
    from vlmcli.batch.resume.recipe import as_begun
    from vlmcli.cli.terminal.batch_progress import watched
    from vlmcli.documents.writers import write_pages
    from vlmcli.procedures.read.page import page_prompt, read_page, reading_settings

    out, settings = None if out == "-" else out, reading_settings(settings)
    settings = replace(settings, parallel=settings.parallel or (_PAGES_AT_ONCE if out else _STREAMED_AT_ONCE))
    to = _format(to, as_json, out)
    check_ray(ray, workers)
    selection, part = parse_pages(pages) if pages else None, parse_shard(shard) if shard is not None else None
    listing = listing_for(settings, [page_prompt(settings)], include, exclude)
    failures: list[Failure] = []
    has_tables: set[bool] = set()
    with ExitStack() as stack:
        entries = _entries(listing, paths or [], null, settings, stack)
        is_one_file = len(entries) == 1 and len(paths or ()) == 1 and not any(map(os.path.isdir, paths or ()))
        lists = [name for name in paths or () if not entries.find(os.path.realpath(name))]
        destination = Destination(out, to, lists, overwrite, output.notice) if out else None
        files = _files(destination, entries, is_one_file, part) if destination else None
        results = stack.enter_context(files.journal()) if files else None
        settings = as_begun(settings, None if overwrite else results)
        bound = fingerprint(settings, listing.prompts, remote=ray not in (None, "local"))
        work = OrderedBatch(
            entries, bound, settings, results=results, selection=selection, shard=part, overwrite=overwrite
        )
        stdout = sys.stdout
        answers = watched(
            work, settings, procedure=read_page, ray=ray, workers=workers, prints=not out, every_notice=True
        )

        def records() -> Iterator[StoredRecord]:
            for record, _ in stack.enter_context(closing(answers)):
                failures.extend([record.error] if record.error and not failures else ())
                has_tables.update("cells" in block for block in record.json.get("blocks") or ())
                yield record

        if files and results:
            stored = StoredPages(results, selection)
            for record in records():
                files.keep(record, stored)
            files.finish(stored)
        else:
            # A file that cannot be opened at all has its error on stderr, and no place in a document.
            shown = (one.json for one in records() if to == "json" or not one.error or one.page)
            for piece in write_pages(shown, "jsonl" if to == "json" else to, Path(next(iter(entries)).name).stem):
                stdout.write(printable(piece) if stdout.isatty() else piece)
                stdout.flush()
    tally = work.tally
    if to == "csv" and tally.done and not tally.skipped and True not in has_tables:
        output.notice("No table was found, so the CSV is empty. --to markdown gives the text.")
    if failures:
        raise typer.Exit(1 if tally.done or tally.skipped else ERRORS[failures[0].kind].exit_code)
    if not (tally.done or tally.skipped or part):
        raise InputError(f"--pages {pages} selects no page of these documents. Give pages that they have.")


def _format(to: str | None, as_json: bool, out: str | None) -> str:
    word = {"md": "markdown", "txt": "text"}.get(str(to).lower(), to and to.lower())
    if word is not None and word not in _FORMATS:
        raise UsageError(f"--to must be markdown, html, text, json or csv, not {to!r}.")
    if as_json and word not in (None, "json"):
        raise UsageError(f"--json and --to {to} ask for different formats. Give one of them.")
    suffix = Path(out).suffix.lower() if out and not os.path.isdir(out) else ""
    if suffix in (".pdf", ".docx", ".xlsx", ".epub", ".odt"):
        raise UsageError(f"read writes no {suffix} file. Name a .md, .html, .txt, .json or .csv, or a folder.")
    return "json" if as_json else word or _BY_SUFFIX.get(suffix, "markdown")


def _entries(listing: Listing, paths: list[str], null: bool, settings: Settings, stack: ExitStack) -> Entries:
    """What comes from stdin or a URL is put into a temporary file, where a batch can find it."""
    from vlmcli.batch.inputs.arguments import list_inputs
    from vlmcli.batch.inputs.entries import Entries
    from vlmcli.cli.arguments.images import sources_of
    from vlmcli.images.source import is_url
    from vlmcli.system.outputs import explain_write_errors

    if not paths and not null:
        raise UsageError("There is nothing to read. Name a PDF, a picture or a folder: vlmcli read report.pdf")
    names: dict[str, str] = {}
    paths = list(paths)
    for index, name in enumerate(paths):
        if (name == "-" and not null) or (is_url(name) and not os.path.exists(name)):
            (source,) = sources_of([name], settings)
            stem = "stdin" if name == "-" else re.sub(r"[^\w-]", "_", PurePosixPath(source.name).stem[:100]) or "page"
            folder = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(prefix="vlmcli-read-")))
            paths[index] = path = os.path.join(folder, f"{stem}.pdf")  # The content decides the format, not the name.
            with explain_write_errors(path), source.open() as stream:
                Path(path).write_bytes(stream.read())
            names[path] = source.name
    entries = list_inputs(listing, paths, (), null, None, output.notice)
    renamed = (replace(entry, name=names.get(entry.path, entry.name), prompts=listing.prompts) for entry in entries)
    return Entries(renamed)


def _files(destination: Destination, entries: Entries, is_one_file: bool, shard: Shard | None) -> OneFile | Folder:
    from vlmcli.batch.documents.files import Folder, OneFile

    out, suffix = destination.name, Path(destination.name).suffix.lower()
    if out.endswith(("/", os.sep)) or os.path.isdir(out) or not (is_one_file or suffix in _BY_SUFFIX):
        return Folder(destination, entries, shard)
    if (destination.to, suffix) == ("json", ".jsonl"):
        destination = replace(destination, to="jsonl")
    return OneFile(destination, entries)
