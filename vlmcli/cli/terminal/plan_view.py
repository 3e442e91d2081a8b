"""A plan for people: what each image becomes, and the memory against the budget.

Plain text, because importing Rich would take a fifth of the time that `plan` has.
"""

from __future__ import annotations

from vlmcli.cli.terminal import output
from vlmcli.record import ImageRecord, Record
from vlmcli.system.textfiles import printable
from vlmcli.system.units import format_bytes, format_duration

_BAR_CELLS = 36
_LABELS = {"kv_cache": "KV cache", "processes": "Python and engine", "decoding": "image decoding"}


def show_plan(record: Record) -> None:
    model, memory = record.model, record.memory
    place = model.backend if model.backend == "cpu" else f"{model.backend}, {model.gpu_layers} layers offloaded"
    lines = [
        f"model    {model.path} ({place})",
        *(f"image    {_image_line(image)}" for image in record.images),
        *([f"pieces   {len(record.tiles)}"] if record.tiles else []),
        f"context  {_context_line(record)}",
        *([f"time     about {format_duration(record.estimated_seconds)}"] if record.estimated_seconds else []),
        "",
        *bar_with_parts("RAM", memory.estimated_ram_bytes, memory.budget_ram_bytes, memory.parts),
        "",
        "phases   " + ", ".join(f"{name} {format_bytes(size)}" for name, size in memory.phases.items()),
    ]
    if memory.budget_vram_bytes:
        lines += ["", *bar_with_parts("VRAM", memory.estimated_vram_bytes, memory.budget_vram_bytes, memory.vram_parts)]
    if not memory.exact:
        lines += ["", "This build of the engine measures only small images, so the encoder's buffer is extrapolated."]
    output.write(printable("\n".join(lines)) + "\n")


def bar_with_parts(name: str, size: int, budget: int, parts: dict[str, int]) -> list[str]:
    filled = min(_BAR_CELLS, max(bool(size), round(_BAR_CELLS * size / max(1, budget))))
    bar = "█" * filled + "░" * (_BAR_CELLS - filled)
    rows = sorted(parts.items(), key=lambda part: -part[1])
    return [
        f"{name:<8} {bar} {format_bytes(size)} of {format_bytes(budget)} ({size / max(1, budget):.0%})",
        *(f"{'':8} {_LABELS.get(part, part.replace('_', ' ')):<24}{format_bytes(held):>12}" for part, held in rows),
    ]


def _context_line(record: Record) -> str:
    context, prompt = record.usage.context, record.usage.prompt_tokens
    if record.tiles or prompt > context:  # The record adds up the prompts of several requests.
        return f"{context} tokens for each request; all the prompts together take at most {prompt}"
    return f"{context} tokens, of which the prompt takes at most {prompt}"


def _image_line(image: ImageRecord) -> str:
    page = f" page {image.page}" if image.page else ""
    if image.used_width is None:
        return f"{image.source}{page}: {image.width}x{image.height}, not seen as pixels"
    limit = f", limited by {image.limited_by}" if image.limited_by else ""
    part = f" cropped to {image.box[2] - image.box[0]}x{image.box[3] - image.box[1]}" if image.box else ""
    sizes = f"{image.width}x{image.height}{part} -> {image.used_width}x{image.used_height}"
    return f"{image.source}{page}: {sizes}, {image.tokens} tokens{limit}"
