"""The record of a plan, with its notices."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.families.pair import Pair
from vlmcli.images import ImageInfo
from vlmcli.planning.admission import Seat
from vlmcli.planning.search import Picture, Sight
from vlmcli.record import ImageRecord, MemoryRecord, ModelRecord, Record, Usage
from vlmcli.session.items import image_record
from vlmcli.session.planner import Planned
from vlmcli.units import format_bytes


def plan_record(pair: Pair, planned: Planned, seat: Seat) -> Record:
    request, plan, budget, layout, estimate = planned.request, planned.plan, planned.budget, seat.layout, seat.estimate
    sighted = list(zip(request.pictures, plan.sights, strict=True))
    used = [device for device, count in zip(budget.devices, layout.layers, strict=True) if count]
    projector = [] if layout.projector_device is None or not sighted else [budget.devices[layout.projector_device]]
    notices = [notice for picture, sight in sighted if (notice := _size_notice(planned, picture, sight))]
    if layout.context < plan.wanted_context and request.settings.ctx_size is not None:
        notices.append(
            f"A context of {plan.context_limit} tokens does not fit the memory, so it is {layout.context}, "
            "which holds this job."
        )
    vram_parts: dict[str, int] = {}
    for terms in estimate.devices:
        vram_parts |= {name: vram_parts.get(name, 0) + size for name, size in terms.items()}
    return Record(
        prompt=request.prompt,
        images=[_seen(picture.info, sight) for picture, sight in sighted],
        model=ModelRecord(
            path=str(pair.text.header.path),
            mmproj=str(pair.projector.header.path) if pair.projector else None,
            backend=next((device.backend for device in used + projector), "cpu"),
            gpu_layers=layout.gpu_layers,
            mmproj_backend=next((device.backend for device in projector), "cpu"),
        ),
        memory=MemoryRecord(
            budget_ram_bytes=budget.ram,
            estimated_ram_bytes=estimate.ram,
            budget_vram_bytes=budget.vram,
            estimated_vram_bytes=estimate.vram,
            parts=estimate.parts,
            vram_parts=vram_parts,
            phases={name: sum(terms.values()) for name, terms in estimate.phases.items()},
            exact=pair.text.exact and (not sighted or pair.family.exact),
        ),
        usage=Usage(prompt_tokens=plan.demand.prompt_cells, context=min(layout.context, plan.context_limit)),
        notices=[*planned.notices, *notices],
    )


def _seen(info: ImageInfo, sight: Sight) -> ImageRecord:
    return replace(
        image_record(info),
        used_width=sight.view.used.width,
        used_height=sight.view.used.height,
        tokens=sight.view.tokens,
        downscaled=sight.downscaled,
        limited_by=sight.limited_by,
    )


def _size_notice(planned: Planned, picture: Picture, sight: Sight) -> str | None:
    if sight.limited_by is None:
        return None
    vram = f" and {format_bytes(planned.budget.vram)} of VRAM" if planned.budget.devices else ""
    why = {
        "memory": f"to fit the memory budget of {format_bytes(planned.budget.ram)}{vram}",
        "context": f"to fit the context of {planned.plan.context_limit} tokens",
        "model": "because that is the model's limit",
        "user": "as the options ask",
    }[sight.limited_by]
    info, view = picture.info, sight.view
    name = info.source.name + (f" page {info.page}" if info.page else "")
    if sight.downscaled:
        return f"{name} is downscaled from {picture.size} to {view.used} ({view.tokens} tokens) {why}."
    return f"{name} ({picture.size}) is seen at {view.used} ({view.tokens} tokens), less than the detail asked, {why}."
