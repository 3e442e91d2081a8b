"""Records for a plan, an answer and a failure, with their notices."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from vlmcli.engine.protocol import Finished
from vlmcli.errors import ContextError, EngineError, UsageError, VlmError
from vlmcli.families.pair import Pair
from vlmcli.images import ImageInfo
from vlmcli.planning.admission import Seat
from vlmcli.planning.search import Picture, Sight
from vlmcli.record import ImageRecord, MemoryRecord, ModelRecord, Record, Usage, failure_record
from vlmcli.session.planner import Planned
from vlmcli.session.request import Request
from vlmcli.settings import DEFAULT_MAX_TOKENS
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
        images=[_image_record(picture.info, sight) for picture, sight in sighted],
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


def _image_record(info: ImageInfo, sight: Sight) -> ImageRecord:
    return replace(
        unseen(info),
        used_width=sight.view.used.width,
        used_height=sight.view.used.height,
        tokens=sight.view.tokens,
        downscaled=sight.downscaled,
        limited_by=sight.limited_by,
    )


def unseen(info: ImageInfo) -> ImageRecord:
    return ImageRecord(source=info.source.name, page=info.page, width=info.width, height=info.height)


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


def answer_record(record: Record, planned: Planned, finished: Finished) -> Record:
    """`finished` holds the whole text. Raises for a structured answer that is cut or invalid."""
    settings, tokens = planned.request.settings, finished.completion_tokens
    notices = list(record.notices)
    allowed = DEFAULT_MAX_TOKENS if settings.max_tokens is None else settings.max_tokens
    more = "Allow more with -n." if tokens >= planned.plan.answer_tokens == allowed else "Raise -n and -c."
    if finished.finish_reason == "length" and settings.schema is not None:
        raise ContextError(
            f"The answer was cut after {tokens} tokens, before it satisfied the schema. {more} "
            "Bounds such as maxLength and maxItems keep an answer short.",
            finished.prompt_tokens + tokens + 1,
            finished.prompt_tokens + tokens,
        )
    if finished.finish_reason == "length":
        notices.append(f"The answer was cut after {tokens} tokens. {more}")
    elif finished.finish_reason == "repetition":
        notices.append(f"The answer was stopped after {tokens} tokens for repetition. Try --repeat-penalty 1.1.")
    images = [
        replace(image, sha256=picture.info.source.sha256(), tokens=finished.image_tokens[index])
        for index, (image, picture) in enumerate(zip(record.images, planned.request.pictures, strict=True))
    ]
    return replace(
        record,
        text=finished.text,
        finish_reason=finished.finish_reason,
        images=images,
        usage=replace(
            record.usage,
            prompt_tokens=finished.prompt_tokens,
            completion_tokens=tokens,
            cached_tokens=finished.cached_tokens,
        ),
        timings=finished.timings,
        notices=notices,
        data=None if settings.schema is None else _validated(finished.text, settings.schema),
        probabilities=finished.probabilities,
        logprobs=finished.logprobs if settings.logprobs or settings.top_logprobs else None,
    )


def _validated(text: str, schema: dict[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        data = json.loads(text)
        # An empty registry, so that a `$ref` never reaches for the network.
        jsonschema.validators.validator_for(schema)(schema, registry=Registry()).validate(data)
    except Unresolvable as error:
        raise UsageError(f"The schema refers to something outside itself ({error}). Put it under $defs.") from None
    except (ValueError, jsonschema.ValidationError) as error:
        raise EngineError(
            f"The answer breaks a rule of the schema that sampling cannot enforce: {getattr(error, 'message', error)}. "
            "Loosen that rule, or state it in the prompt."
        ) from None
    return data


def failed(error: VlmError, request: Request) -> Record:
    return failure_record(error, [unseen(picture.info) for picture in request.pictures], request.prompt)
