"""The record of a plan, with its notices."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.families.pair import Pair
from vlmcli.images import ImageInfo
from vlmcli.planning.admission import Seat
from vlmcli.planning.search import Picture, PlannedImage
from vlmcli.record import ImageRecord, MemoryRecord, ModelRecord, Record, Usage
from vlmcli.session.items import image_record
from vlmcli.session.planner import Planned
from vlmcli.units import format_bytes


def plan_record(pair: Pair, planned: Planned, seat: Seat) -> Record:
    request, plan, budget, layout, estimate = planned.request, planned.plan, planned.budget, seat.layout, seat.estimate
    images = list(zip(request.pictures, plan.images, strict=True))
    used = [device for device, count in zip(budget.devices, layout.layers, strict=True) if count]
    projector = [] if layout.projector_device is None or not images else [budget.devices[layout.projector_device]]
    notices = [notice for picture, planned_image in images if (notice := _size_notice(planned, picture, planned_image))]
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
        images=[_seen(picture.info, planned_image) for picture, planned_image in images],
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
            exact=pair.text.exact and (not images or pair.family.exact),
        ),
        usage=Usage(prompt_tokens=plan.demand.prompt_cells, context=min(layout.context, plan.context_limit)),
        notices=[*planned.notices, *notices],
    )


def _seen(info: ImageInfo, planned_image: PlannedImage) -> ImageRecord:
    return replace(
        image_record(info),
        used_width=planned_image.view.used.width,
        used_height=planned_image.view.used.height,
        tokens=planned_image.view.tokens,
        downscaled=planned_image.downscaled,
        limited_by=planned_image.limited_by,
    )


def _size_notice(planned: Planned, picture: Picture, planned_image: PlannedImage) -> str | None:
    if planned_image.limited_by is None:
        return None
    vram = f" and {format_bytes(planned.budget.vram)} of VRAM" if planned.budget.devices else ""
    why = {
        "memory": f"to fit the memory budget of {format_bytes(planned.budget.ram)}{vram}",
        "context": f"to fit the context of {planned.plan.context_limit} tokens",
        "model": "because that is the model's limit",
        "user": "as the options ask",
    }[planned_image.limited_by]
    info, view = picture.info, planned_image.view
    name = info.source.name + (f" page {info.page}" if info.page else "")
    if planned_image.downscaled:
        return f"{name} is downscaled from {picture.size} to {view.used} ({view.tokens} tokens) {why}."
    return f"{name} ({picture.size}) is seen at {view.used} ({view.tokens} tokens), less than the detail asked, {why}."
