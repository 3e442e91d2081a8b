"""`vlmcli plan DIR`: the dry run of a batch."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.batch.inputs.arguments import list_inputs
from vlmcli.batch.survey import Survey, plan_items, survey
from vlmcli.cli.arguments.batch_options import listing_for
from vlmcli.cli.terminal import output
from vlmcli.cli.terminal.plan_view import bar_with_parts
from vlmcli.images import PageSelection
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable
from vlmcli.system.units import format_duration

_LISTED = 10
_LIMITS = {
    "memory": "memory",
    "context": "the context",
    "model": "the model's limit",
    "time": "--time",
    "user": "your options",
}


def plan_folder(
    settings: Settings,
    names: Sequence[str],
    prompts: Sequence[str | None],
    selection: PageSelection | None,
    as_json: bool,
) -> None:
    entries = list_inputs(listing_for(settings, prompts), names, on_notice=output.notice)
    if as_json:
        for record in plan_items(settings, entries, selection):
            output.write(record.to_json() + "\n")
    else:
        output.write(printable("\n".join(_lines(survey(settings, entries, selection), len(entries)))) + "\n")


def _lines(totals: Survey, files: int) -> list[str]:
    reasons = ", ".join(f"{count:,} for {_LIMITS.get(limit, limit)}" for limit, count in totals.shrunk.items())
    lines = [
        f"items    {totals.items:,} from {files:,} file{'s' * (files != 1)}, with {totals.image_tokens:,} image tokens",
        f"shrink   {sum(totals.shrunk.values()):,} would be downscaled{f': {reasons}' if reasons else ''}",
        f"time     about {format_duration(totals.seconds)}",
        *_problems(f"files    {len(totals.unreadable):,} unreadable", list(totals.unreadable.values())),
        *(_problems(f"refused  {len(totals.refused):,} would fail", totals.refused) if totals.refused else ()),
    ]
    if record := totals.peak:
        memory = record.memory
        lines = [f"model    {record.model.path} ({record.model.backend})", *lines]
        lines += ["", f"peak     with the engine full of items like {_one_line(record.images[0].source)}"]
        lines += bar_with_parts("RAM", memory.estimated_ram_bytes, memory.budget_ram_bytes, memory.parts)
        if memory.budget_vram_bytes:
            lines += bar_with_parts("VRAM", memory.estimated_vram_bytes, memory.budget_vram_bytes, memory.vram_parts)
    return lines


def _problems(heading: str, messages: list[str]) -> list[str]:
    rest = [f"and {len(messages) - _LISTED:,} more, which --json lists"] if len(messages) > _LISTED else []
    return [heading, *(f"{'':8} {_one_line(message)}" for message in (*messages[:_LISTED], *rest))]


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")
