"""The record of a plan, with its notices."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.images import ImageInfo, image_record, notices_of
from vlmcli.images.picture import Picture
from vlmcli.images.records import name_with_size
from vlmcli.notices import Notice, NoticeKind
from vlmcli.planning.admission import Admitted
from vlmcli.planning.search import PlannedImage
from vlmcli.record import ImageRecord, MemoryRecord, ModelRecord, Record, Usage
from vlmcli.session.prepare.forecast import Forecast
from vlmcli.session.prepare.planned import Planned
from vlmcli.system.units import format_bytes, format_duration


def plan_record(forecast: Forecast, planned: Planned, admitted: Admitted) -> Record:
    pair, request, plan, budget = forecast.pair, planned.request, planned.plan, planned.budget
    config, estimate = admitted.config, admitted.estimate
    images = list(zip(request.pictures, plan.images, strict=True))
    used = [device for device, count in zip(budget.devices, config.layers, strict=True) if count]
    projector = [] if config.projector_device is None or not images else [budget.devices[config.projector_device]]
    sizes = (_size_notice(planned, picture, image) for picture, image in images)
    notices: list[str] = [Notice(text, NoticeKind.SIZE) for text in sizes if text]
    if images and pair.notice:
        notices.append(pair.notice)
    if config.context < plan.wanted_context and request.settings.ctx_size is not None:
        notices.append(
            f"A context of {plan.context_limit} tokens does not fit the memory, so it is {config.context}, "
            "which holds this job."
        )
    seconds = forecast.seconds(planned.work, budget, config)
    if plan.is_late:
        least = format_duration(seconds + forecast.startup_seconds)
        notices.append(f"Even at the lowest detail this takes about {least}, which is more than --time allows.")
    vram_parts: dict[str, int] = {}
    for terms in estimate.devices:
        vram_parts |= {name: vram_parts.get(name, 0) + size for name, size in terms.items()}
    return Record(
        prompt=request.prompt,
        images=[_seen(picture.info, image) for picture, image in images],
        model=ModelRecord(
            path=str(pair.text.header.path),
            mmproj=str(pair.projector.header.path) if pair.projector else None,
            backend=next((device.backend for device in used + projector), "cpu"),
            gpu_layers=config.gpu_layers,
            kernels=pair.kernels if config.uses_cpu or (images and not projector) else "engine",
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
            exact=not (images and pair.vision.read_weights),
        ),
        usage=Usage(prompt_tokens=plan.demand.prompt_cells, context=min(config.context, plan.context_limit)),
        notices=[*notices_of([picture.info for picture in request.pictures]), *planned.notices, *notices],
        estimated_seconds=round(seconds, 2),
    )


def _seen(info: ImageInfo, image: PlannedImage) -> ImageRecord:
    return replace(
        image_record(info),
        used_width=image.view.used.width,
        used_height=image.view.used.height,
        tokens=image.view.tokens,
        downscaled=image.downscaled,
        limited_by=image.limited_by,
    )


def _size_notice(planned: Planned, picture: Picture, image: PlannedImage) -> str | None:
    """There is no notice for a size that the user asked for."""
    if image.limited_by in (None, "user"):
        return None
    vram = f" and {format_bytes(planned.budget.vram)} of VRAM" if planned.budget.devices else ""
    why = {
        "memory": f"to fit the memory budget of {format_bytes(planned.budget.ram)}{vram}",
        "context": f"to fit the context of {planned.plan.context_limit} tokens",
        "time": "to fit the time allowed",
        "model": "because that is the model's limit",
    }[image.limited_by]
    name, size, used = name_with_size(picture.info), picture.size, image.view.used
    seen = f"{used} ({image.view.tokens} tokens)"
    if not image.downscaled:
        return f"{name} is seen at {seen}, less than the detail asked, {why}."
    if used.width > size.width or used.height > size.height:
        side = "width" if used.width < size.width else "height"
        return f"{name} is seen whole, but with its {side} squeezed, at {seen} {why}."
    if picture.info.adjustment:
        return f"{name} is downscaled to {seen} {why}."
    return f"{picture.info.name} is downscaled from {size} to {seen} {why}."
