"""`vlmcli report`."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from vlmcli.cli.arguments.options import OUTPUT
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError


def report(
    results: Annotated[str, typer.Argument(metavar="OUT.jsonl", help="What batch -o or run --json wrote.")],
    page: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE.html", help="Default: OUT.html, beside the results.")
    ] = None,
    max_thumbnails: Annotated[
        int | None,
        typer.Option(
            "--max-thumbnails",
            metavar="N",
            min=0,
            show_default=False,
            help="Later items get none. Default: 5000, or 1000 with fields.",
        ),
    ] = None,
    password: Annotated[
        str | None,
        typer.Option("--password", metavar="TEXT", envvar="VLMCLI_PASSWORD", show_envvar=False, help="For PDFs."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a page that vlmcli did not make from these results.")
    ] = False,
    quiet: Annotated[bool, typer.Option(*OUTPUT["quiet"].flags, help=OUTPUT["quiet"].help)] = False,
    verbose: Annotated[bool, typer.Option(*OUTPUT["verbose"].flags, help="Show tracebacks.")] = False,
) -> None:
    """Make one self-contained HTML page of pictures and answers, and print its path.

    \b
    Examples:
      vlmcli report captions.jsonl
      vlmcli report receipts.xlsx -o site/index.html
    """
    from vlmcli.report.cards import read_cards
    from vlmcli.report.page import is_report, write_page
    from vlmcli.report.thumbnails import READABLE, SMALL, Thumbnails
    from vlmcli.system.outputs import Output

    output.set_quiet(quiet)
    cards, skipped = read_cards(results)
    page = page or os.path.splitext(results)[0] + ".html"
    if not page.lower().endswith((".html", ".htm")):
        raise UsageError(f"The page needs a file of its own that ends in .html, not {page}. Give one with -o.")
    target = Output(page, [results], overwrite, output.notice, is_report)
    target.check()
    limit, size = (1000, READABLE) if any(card.values for card in cards) else (5000, SMALL)
    thumbnails = Thumbnails(limit if max_thumbnails is None else max_thumbnails, size, password)
    with output.progress() as progress:
        write_page(target, os.path.basename(results), cards, thumbnails, progress)
    if skipped:
        others = f", nor do {len(skipped) - 1} more" if skipped[1:] else ""
        output.notice(f"Line {skipped[0]} of {results} holds no whole record{others}. The page shows the rest.")
    if thumbnails.missing:
        output.notice(f"Images that were not found, and have no thumbnail: {thumbnails.missing}.")
    if thumbnails.over_limit:
        output.notice(f"Images without a thumbnail: {thumbnails.over_limit}. Raise --max-thumbnails to see them.")
    output.write(page + "\n")
