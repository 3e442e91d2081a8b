"""The search for the most detail that fits the context, the memory and `--time`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vlmcli.errors import ContextError, DoesNotFitError
from vlmcli.families.geometry import View
from vlmcli.families.pair import Pair
from vlmcli.families.profile import pad_cells
from vlmcli.images.cost import render_peak_bytes
from vlmcli.images.info import DecodeCost, ImageInfo
from vlmcli.images.picture import Picture
from vlmcli.planning.detail import DetailRange, detail_range
from vlmcli.planning.engine_configs import EngineConfigs, Placement
from vlmcli.planning.memory import estimate
from vlmcli.planning.terms import F32, Budget, Demand, EngineConfig
from vlmcli.settings import DEFAULT_MAX_TOKENS, Settings
from vlmcli.system.units import MIB, as_flag_value, format_bytes

_USEFUL_TOKENS = 1024  # If the GPU allows fewer image tokens than this, work moves to the CPU to get more.
_JITTER = MIB  # The next process will not have exactly the size of this one, and the advice has to work for it.
_LEAST_ANSWER = 16
_OPEN_ENDED_CONTEXT = 4096
_USUAL_THOUGHT, _THOUGHT_MARKS = 3072, 8
_TOKENIZING_BYTES = 200  # For each token of the text, for a moment.
_CHOICE_BYTES, _CHOICE_CHARACTER_BYTES = 700, 16
_SECOND_FRAME_COPIES = 3  # As floats: prepared, staged and as the encoder's input. A profile measures one frame.
_PIXEL_COPIES = 10  # Bytes for each pixel while Pillow's four become three: the image, its chunks and their join.


@dataclass(frozen=True)
class PlannedImage:
    """What became of one image."""

    view: View
    downscaled: bool
    limited_by: str | None


@dataclass(frozen=True)
class Plan:
    """A job by itself in a new engine: the leanest way to run it, which `admission` then makes faster."""

    images: tuple[PlannedImage, ...]
    demand: Demand
    config: EngineConfig
    answer_tokens: int
    context_limit: int
    wanted_context: int  # Used if it fits, though the job needs less.
    notices: tuple[str, ...]
    is_late: bool = False  # Even the least detail takes longer than `--time`.

    @property
    def constrained(self) -> bool:
        return any(image.limited_by in ("memory", "context") for image in self.images)


InTime = Callable[[Sequence[View], EngineConfig], bool]


def plan_job(
    pair: Pair,
    budget: Budget,
    settings: Settings,
    pictures: Sequence[Picture],
    text_tokens: int,
    drafts: bool = False,
    in_time: InTime | None = None,
) -> Plan:
    """Without `in_time`, the plan does not depend on the machine's speed."""
    return _Search(pair, budget, settings, pictures, text_tokens, drafts).plan(in_time)


class _Search:
    """Every image gets the same cap on its tokens, so small ones keep all they have and large ones share the rest."""

    def __init__(
        self,
        pair: Pair,
        budget: Budget,
        settings: Settings,
        pictures: Sequence[Picture],
        text_tokens: int,
        drafts: bool,
    ) -> None:
        self.drafts = drafts
        self.pair, self.budget, self.settings = pair, budget, settings
        self.pictures, self.text_tokens = pictures, text_tokens
        self.configs = EngineConfigs(pair, budget, settings)
        self.ranges = [_detail_range(pair, picture, settings) for picture in pictures]
        self.notices = list(dict.fromkeys(notice for detail in self.ranges for notice in detail.notices))
        self.limit = settings.ctx_size or pair.text.trained_context
        self.answer_tokens = self._reserve_answer()
        choices = (_CHOICE_BYTES + _CHOICE_CHARACTER_BYTES * len(choice) for choice in settings.choices or ())
        self.request_bytes = _TOKENIZING_BYTES * text_tokens + sum(choices)

    def plan(self, in_time: InTime | None) -> Plan:
        wanted = max((detail.wanted.tokens for detail in self.ranges), default=0)
        by_context = _largest(wanted, lambda cap: self._prompt_cells(cap) + self.answer_tokens <= self.limit)
        assert by_context is not None  # `_reserve_answer` has made room for the least views.
        by_memory, placement = self._fit_memory(by_context)
        by_time = self._fit_time(by_memory, placement, in_time) if in_time else by_memory
        cap = by_time or 0
        limits = (("time", by_memory), ("memory", by_context), ("context", wanted))  # Each with the cap before it.
        images = []
        for picture, detail in zip(self.pictures, self.ranges, strict=True):
            view = detail.within(cap)
            reasons = (name for name, before in limits if view.tokens < detail.within(before).tokens)
            images.append(PlannedImage(view, view.shrinks(picture.size), next(reasons, detail.limited_by)))
        demand = self._demand(cap)
        config = self.configs.leanest(demand, placement)
        assert config is not None
        self._note_placement(config)
        open_ended = (self.settings.max_tokens or 0) < 0
        roomy = self.limit if self.settings.ctx_size is not None else _OPEN_ENDED_CONTEXT if open_ended else 0
        context = pad_cells(min(roomy, self.limit))
        notices, is_late = tuple(self.notices), by_time is None
        return Plan(tuple(images), demand, config, self.answer_tokens, self.limit, context, notices, is_late)

    def _prompt_cells(self, cap: int) -> int:
        views = (detail.within(cap) for detail in self.ranges)
        return self.text_tokens + sum(view.tokens + view.marker_tokens for view in views)

    def _reserve_answer(self) -> int:
        settings, prompt = self.settings, self._prompt_cells(0)
        room = self.limit - prompt
        thought = thought_tokens(settings)
        if settings.choices:
            least = max(len(choice.encode(errors="replace")) for choice in settings.choices) + 2
            asked = least + thought
        elif settings.max_tokens is not None and 0 <= settings.max_tokens < self.limit:
            asked = least = settings.max_tokens
        else:  # The answer's length is only a default, so in a small context it shrinks rather than fail the job.
            asked, least = min(DEFAULT_MAX_TOKENS + thought, self.limit // 2), _LEAST_ANSWER
        if room >= least:
            return min(asked, room)
        needed = prompt + least
        images = f"{prompt - self.text_tokens} for the images, " if self.pictures else ""
        owner = "-c allows" if settings.ctx_size else f"{self.pair.name} was trained for"
        raise ContextError(
            f"The job needs a context of {needed} tokens ({self.text_tokens} for the text, {images}{least} for the "
            f"answer), but {owner} {self.limit}. Allow more with -c {needed}, or send less.",
            needed,
            self.limit,
        )

    def _demand(self, cap: int) -> Demand:
        settings, prompt = self.settings, self._prompt_cells(cap)
        demand = Demand(
            cells=prompt + self.answer_tokens,
            prompt_cells=prompt,
            text_cells=self.text_tokens,
            request_bytes=self.request_bytes,
            drafts=self.drafts,
            scores_tokens=bool(settings.logprobs or settings.top_logprobs or settings.choices or settings.grammar),
            follows_grammar=settings.schema is not None,
        )
        decoding = 0
        for picture, detail in zip(self.pictures, self.ranges, strict=True):
            view = detail.within(cap)
            rendering = max(render_peak_bytes(picture.info, view.pixels), view.pixels.area * _PIXEL_COPIES)
            first_frame = 3 * view.handed_area if picture.next_frame else 0
            decoding = max(decoding, demand.pixel_bytes + first_frame + rendering)
            demand = demand.combined_with(self._image_demand(view, len(picture.frames)))
        # While they are handed over, both processes hold the pixels.
        return replace(demand, decode_bytes=max(decoding, 2 * demand.pixel_bytes))

    def _image_demand(self, view: View, frames: int) -> Demand:
        copies = 1 + _SECOND_FRAME_COPIES * (frames - 1)
        return Demand(
            min_ubatch=view.piece_tokens if self.pair.vision.non_causal else 0,
            piece=view.piece,
            piece_tokens=view.piece_tokens,
            passes=view.passes,
            bitmaps=view.bitmaps,
            tokens=view.tokens,
            pixel_bytes=3 * frames * view.handed_area,
            prepared_bytes=3 * F32 * copies * view.prepared_area,
        )

    def _ram_needed(self, cap: int, placement: Placement) -> int | None:
        demand = self._demand(cap)
        config = self.configs.leanest(demand, placement)
        return estimate(self.pair, self.budget, config, demand).ram if config else None

    def _fits(self, cap: int, placement: Placement) -> bool:
        needed = self._ram_needed(cap, placement)
        return needed is not None and needed <= self.budget.ram

    def _fit_memory(self, most: int) -> tuple[int, Placement]:
        found: list[tuple[int, Placement]] = []
        for placement in self.configs.placements():
            cap = _largest(most, lambda cap, placement=placement: self._fits(cap, placement))  # type: ignore[misc]
            if cap is not None and cap >= min(most, _USEFUL_TOKENS):
                return cap, placement
            if cap is not None:
                found.append((cap, placement))
        if not found:
            raise self._does_not_fit()
        return max(found, key=lambda option: self._prompt_cells(option[0]))

    def _fit_time(self, most: int, placement: Placement, in_time: InTime) -> int | None:
        lean = self.configs.leanest(self._demand(most), placement)
        assert lean is not None
        # Admission gives it full batches, unless memory is short.
        config = replace(lean, micro_batch=self.configs.micro_batches(self._demand(most), lean.context)[0])
        return _largest(most, lambda cap: in_time([detail.within(cap) for detail in self.ranges], config))

    def _does_not_fit(self) -> DoesNotFitError:
        needed, settings = self._least_ram() + _JITTER, self.settings
        allow = f"but the budget is {format_bytes(self.budget.ram)}. Allow more with --ram {as_flag_value(needed)}"
        if costly := self._costly_image():
            message = f"Decoding {costly.name} needs {as_flag_value(needed)}, {allow}."
            return DoesNotFitError(message, needed, self.budget.ram)
        if not self.pictures:
            job, other = "for this prompt", "choose a smaller model from `vlmcli models`"
        elif settings.keeps_detail or settings.image_min_tokens:
            job, other = "at the detail asked for", "ask for less detail"
        else:
            job, other = "even at the lowest detail", "choose a smaller model from `vlmcli models`"
        return DoesNotFitError(
            f"{self.pair.name} needs {as_flag_value(needed)} {job}, {allow}, or {other}.",
            needed,
            self.budget.ram,
        )

    def _least_ram(self) -> int:
        return min(filter(None, (self._ram_needed(0, placement) for placement in self.configs.placements())))

    def _costly_image(self) -> ImageInfo | None:
        """The image that takes the most to decode, if the job would fit but for decoding."""
        decoded = [replace(one, info=replace(one.info, cost=DecodeCost(0), format="PIXELS")) for one in self.pictures]
        search = _Search(self.pair, self.budget, self.settings, decoded, self.text_tokens, self.drafts)
        if not decoded or search._least_ram() > self.budget.ram:
            return None
        costs = [
            render_peak_bytes(picture.info, detail.least.pixels)
            for picture, detail in zip(self.pictures, self.ranges, strict=True)
        ]
        return self.pictures[costs.index(max(costs))].info

    def _note_placement(self, config: EngineConfig) -> None:
        if not self.budget.devices:
            return
        room = f"in {format_bytes(self.budget.vram)} of VRAM"
        if config.gpu_layers < self.configs.most_layers:
            self.notices.append(
                f"Only {config.gpu_layers} of {self.configs.most_layers} layers fit {room}; the rest run on the CPU."
            )
        if self.pictures and config.projector_device is None and not self.settings.no_mmproj_offload:
            self.notices.append(f"The projector does not fit {room} at a useful detail, so it runs on the CPU.")


def thought_tokens(settings: Settings) -> int:
    if settings.reasoning != "on":
        return 0
    budget = settings.reasoning_budget
    return _THOUGHT_MARKS + (_USUAL_THOUGHT if budget is None or budget < 0 else budget)


def _detail_range(pair: Pair, picture: Picture, settings: Settings) -> DetailRange:
    detail = detail_range(pair, picture.size, replace(settings, detail=picture.detail) if picture.detail else settings)
    if picture.tokens is None:
        return detail
    view = detail.within(picture.tokens)
    return replace(detail, wanted=view, least=view, limited_by=None)  # The earlier plan has given the reason.


def _largest(most: int, fits: Callable[[int], bool]) -> int | None:
    """The largest number up to `most` that fits, where smaller numbers fit too."""
    if fits(most):
        return most
    if not fits(0):
        return None
    return bisect_left(range(most), True, 1, key=lambda number: not fits(number)) - 1
