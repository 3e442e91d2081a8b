"""From a plan to the commands that the engine's child understands."""

from __future__ import annotations

from vlmcli.engine.protocol import Bitmap, Configure, Job, Open, Sampling, Text
from vlmcli.families.geometry import View
from vlmcli.families.pair import Pair
from vlmcli.images import release_memory, render
from vlmcli.machine import usable_cpus
from vlmcli.paths import cache_dir
from vlmcli.planning.admission import Workload
from vlmcli.planning.search import Picture
from vlmcli.planning.terms import Budget, Layout
from vlmcli.planning.weights import is_mapped
from vlmcli.session.planner import Planned
from vlmcli.session.ticket import Ticket
from vlmcli.settings import Settings

Rendered = list[list[Text | Bitmap]]


def open_command(pair: Pair, settings: Settings) -> Open:
    family = pair.projector
    return Open(
        model=str(pair.text.header.path.absolute()),
        shards=tuple(str(path.absolute()) for path in pair.text.header.shards),
        projector=str(family.header.path.absolute()) if family else None,
        threads=settings.threads if settings.threads and settings.threads > 0 else usable_cpus(),
        input_width=pair.text.input_width,
        image_limits=family.load_limits if family else (-1, -1),
        bare_pieces=bool(family and family.cuts_itself),
        mixes_batches=pair.text.mixes_batches,
        cache_dir=None if settings.no_cache else str(cache_dir()),
        cache_bytes=settings.cache_size,
    )


def configure_command(layout: Layout, budget: Budget) -> Configure:
    devices = budget.devices
    return Configure(
        context=layout.context,
        sequences=layout.sequences,
        micro_batch=layout.micro_batch,
        flash=layout.flash,
        swap=layout.swap,
        repack=layout.repack,
        mapped=is_mapped(layout),
        layers=tuple((device.name, count) for device, count in zip(devices, layout.layers, strict=True) if count),
        projector_device=None if layout.projector_device is None else devices[layout.projector_device].name,
    )


def views_of(planned: Planned) -> list[tuple[Picture, View]]:
    return [(picture, sight.view) for picture, sight in zip(planned.request.pictures, planned.plan.sights, strict=True)]


def render_images(pair: Pair, planned: Planned, first: Rendered, keep_helper: bool) -> Rendered:
    """One at a time, so that only one original is ever in memory. The `first` ones are rendered already."""
    views = list(enumerate(views_of(planned)))[len(first) :]
    rendered = [_render(pair, number, picture, view) for number, (picture, view) in views]
    if rendered and not keep_helper:
        release_memory()
    return first + rendered


def _render(pair: Pair, number: int, picture: Picture, view: View) -> list[Text | Bitmap]:
    from PIL.Image import Resampling

    picture.info.source.sha256()  # Now, so that the record names the content that was seen.
    image = render(picture.info, view.pixels, picture.box)
    parts: list[Text | Bitmap] = []
    for cut in pair.family.cuts(view):
        if isinstance(cut, str):
            parts.append(Text(cut, trusted=True))
            continue
        piece = image if cut.box == (0, 0, *image.size) else image.crop(cut.box)
        piece = piece if piece.size == cut.size else piece.resize(cut.size, Resampling.LANCZOS)
        parts.append(Bitmap(number, *cut.size, piece.tobytes()))
    return parts


def job_command(ticket: Ticket, layout: Layout, rendered: Rendered, workload: Workload) -> Job:
    planned = ticket.planned
    assert planned
    settings, plan, images = planned.request.settings, planned.plan, iter(rendered)
    asked = settings.max_tokens
    until_full = asked is not None and not 0 <= asked <= plan.answer_tokens
    return Job(
        id=ticket.id,
        parts=[piece for part in planned.parts for piece in ([part] if part else next(images))],
        sampling=Sampling(
            temp=settings.temp,
            top_k=settings.top_k,
            top_p=settings.top_p,
            min_p=settings.min_p,
            repeat_penalty=settings.repeat_penalty,
            seed=settings.seed,
            stop=settings.stop + (planned.stop if settings.schema is None else ()),
            ignore_eos=settings.ignore_eos,
            schema=settings.schema,
            choices=settings.choices,
            logprobs=settings.logprobs or bool(settings.top_logprobs),
            top_logprobs=settings.top_logprobs,
        ),
        cells=min(layout.context, plan.context_limit) if until_full else plan.demand.cells,
        max_tokens=None if until_full else plan.answer_tokens - ticket.earlier_tokens,
        least_answer=0 if ticket.text else plan.answer_tokens,
        stream=ticket.streams,
        conversation=workload.conversation,
        # A batch sees each image once, and its states would only push useful ones out of the cache.
        store_prefix=not workload.conversation and (not workload.lasting or workload.jobs == 1),
        answer_so_far=ticket.text,
    )
