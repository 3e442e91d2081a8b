"""`vlmcli merge`."""

from __future__ import annotations

import glob
import os
from contextlib import ExitStack
from typing import Annotated

import typer

from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError
from vlmcli.system.paths import as_pattern


def merge(
    parts: Annotated[list[str], typer.Argument(metavar="RESULTS...", help="Outputs of batch, in any format.")],
    out: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="As for batch. Default: stdout.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Report only what is missing or failed.")] = False,
) -> None:
    """Join the outputs of a sharded batch, with one record an item. Exits 1 if items are missing or failed.

    \b
    Example:
      vlmcli merge part-*.jsonl -o all.jsonl
    """
    from vlmcli.batch.results.file import open_results
    from vlmcli.batch.results.merge import Merger

    output.set_quiet(quiet)
    # Not every shell expands a glob.
    matches = {part: sorted(glob.glob(as_pattern(part)[1])) for part in parts if not os.path.exists(part)}
    inputs = [name for part in parts for name in matches.get(part) or [part]]
    merger = Merger(inputs)
    with ExitStack() as stack:
        results = None
        if out and out != "-":
            opened = open_results(out, merger.headings, overwrite=overwrite, on_notice=output.notice)
            results = stack.enter_context(opened)
        is_input = results and os.path.realpath(results.name) in map(os.path.realpath, inputs)
        if results and os.path.exists(results.name) and os.path.getsize(results.name) and not (overwrite or is_input):
            raise UsageError(f"{out} exists. Name it as an input too, to add to it, or replace it with --overwrite.")
        if is_input:  # Its batch may have added rows before the lock was ours.
            merger = Merger(inputs)
        if results:
            (results.update if is_input else results.replace_all)(merger.records())
        else:
            for record in merger.records():
                output.write_json(record.json)
    gaps = merger.missing()
    output.notice(f"{merger.items:,} items, {merger.failed:,} failed, {merger.duplicates:,} duplicates dropped.")
    for gap in gaps:
        output.error(gap)
    if gaps or merger.failed:
        what = "Some items are missing" if gaps else f"{merger.failed:,} items failed"
        output.error(f"{what}. Run those shards again, or the batch without --shard on the merged file.")
        raise typer.Exit(1)
