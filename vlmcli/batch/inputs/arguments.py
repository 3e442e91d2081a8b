"""From a command's arguments to its entries."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.inputs.manifest import check_room, read_list
from vlmcli.batch.results.file import read_results
from vlmcli.batch.results.stored import NotResultsError
from vlmcli.errors import InputError, UsageError
from vlmcli.images.formats import CLIP_SUFFIXES, RAW_SUFFIXES
from vlmcli.system.units import MIB


def list_inputs(
    listing: Listing,
    paths: Sequence[str],
    manifests: Sequence[str] = (),
    null: bool = False,
    out: str | None = None,
    on_notice: Callable[[str], None] = lambda _: None,
    *,
    allow_empty_list: bool = False,
) -> Entries:
    """`-` among the paths, or `null`, reads a list from stdin, which may be empty with `allow_empty_list`.

    `out` is never taken for an input.
    """
    if not paths and not manifests and not null:
        raise UsageError("There is nothing to answer. Name a folder, a glob or a list, such as photos/")
    if out and os.path.exists(out):  # A shell's `*` brings it along on the second run.
        own = [name for name in (*paths, *manifests) if os.path.exists(name) and os.path.samefile(name, out)]
        if own and (len(own) == len(paths) or not set(own).isdisjoint(manifests) or not _is_results(out)):
            raise UsageError(f"{out} is both an input and the output. Choose another -o.")
        paths = [name for name in paths if name not in own]
    listing.add_arguments([name for name in paths if name != "-"])
    for name in manifests:
        listing.add_manifest(name)
    if "-" in paths or null:
        listing.add_rows(read_list(_piped(listing.ram_bytes), null))
    _tell_left_out(listing, on_notice)
    if (entries := listing.entries()) or (allow_empty_list and ("-" in paths or null)):
        return entries
    hint = "Hidden files are skipped." if any(map(os.path.isdir, paths)) else "It is empty, or has only a heading."
    hint = "Check --include and --exclude." if listing.include or listing.exclude else hint
    raise InputError(f"There is no image in {', '.join((*paths, *manifests)).removeprefix('-') or 'the list'}. {hint}")


def _piped(ram_bytes: int | None) -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- reads a list from stdin, but nothing is piped in. Try: ls *.png | vlmcli batch -")
    chunks: list[bytes] = []
    while chunk := sys.stdin.buffer.read(MIB):
        chunks.append(chunk)
        check_room(len(chunks) * MIB, "the list on stdin", ram_bytes)
    return b"".join(chunks)


def _tell_left_out(listing: Listing, on_notice: Callable[[str], None]) -> None:
    others = sum(listing.left_out.values())
    for what, suffixes, flag in (("Videos", CLIP_SUFFIXES, "--videos"), ("Camera raw files", RAW_SUFFIXES, "--raw")):
        if count := sum(listing.left_out[suffix] for suffix in suffixes):
            on_notice(f"{what} left out: {count:,}. {flag} takes them too.")
            others -= count
    if others:
        on_notice(f"Files left out because their names are not those of images: {others:,}.")


def _is_results(name: str) -> bool:
    try:
        with closing(read_results(name)) as rows:
            next(rows, None)
    except NotResultsError:
        return False
    return True
