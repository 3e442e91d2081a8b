"""Finding the part of a large picture that a question is about, by asking yes or no of ever smaller squares."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from statistics import mean, median
from typing import TYPE_CHECKING, NamedTuple

from vlmcli.errors import DoesNotFitError
from vlmcli.families.geometry import Size
from vlmcli.images import ImageInfo, cropped
from vlmcli.images.analysis.layout import preview
from vlmcli.images.boxes import intersection
from vlmcli.images.info import Box
from vlmcli.planning.tiling import is_strip
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.probes import log_odds
from vlmcli.procedures.zoom import squares
from vlmcli.procedures.zoom.intent import Intent
from vlmcli.record import ImageRecord
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.images.analysis.sharpness import DetailMap

CLOSER_LOOKS = 16  # Into quarters of the first squares.
SPOTS, _WAVE = 4, 4
_MAP_PIXELS = 3_200_000
_CONTEXT = 1.15  # The answer's view is this much larger than the square, whose edge may cut what it found.
_SYMBOL = 0.5  # Of the usual side, for a view of one.
# Scores are the log odds of yes.
_DECISIVE, _SURE, _LIKELY = 3.0, 1.0, -1.5
_STANDS_OUT, _CLEARLY, _NEARLY = 1.0, 1.5, 2.5


class Sighting(NamedTuple):
    score: float
    box: Box
    around: float = -math.inf  # The best score of the larger squares that led here.


def probe_request(info: ImageInfo, prompt: str, settings: Settings) -> Request:
    """One cheap look, and a yes or a no."""
    cheap = replace(settings.yes_or_no(), fit="shrink", detail="low", resize=None, image_min_tokens=None, time=None)
    plain = replace(cheap, system_prompt=None, markers=False, reasoning="off")
    return replace(question([info], prompt, plain), revisited=True)


def probe_side(runner: Runner, settings: Settings) -> int:
    """The side at which this model sees a square in one cheap look."""
    (seen,) = runner.plan(probe_request(placeholder_image("1024x1024"), "?", settings), count=False).images
    return seen.used_width or 1


def first_squares(size: Size, side: int, intent: Intent) -> list[Box]:
    """What must be there is searched for until it is found. What may not be gets about the time of one look."""
    if not intent.is_presumed:
        return squares.coarse_squares(size, side)
    # On a long page the words that are sought lie among others, and must be legible to be told from them.
    return (
        squares.closest_squares(size, side) if intent.is_read and is_strip(size) else squares.fine_squares(size, side)
    )


def _is_decided(found: list[Sighting]) -> bool:
    return any(max(one.score, one.around) >= _DECISIVE for one in found)


@dataclass
class Search:
    """In one picture, which a look at the whole would see as `seen`."""

    asker: Asker
    info: ImageInfo
    seen: ImageRecord
    settings: Settings
    looks: int = 0

    @cached_property
    def side(self) -> int:
        return probe_side(self.asker.runner, self.settings)

    @property
    def whole(self) -> Box:
        return 0, 0, *self.info.size

    @cached_property
    def detail(self) -> DetailMap:
        from vlmcli.images.analysis.sharpness import DetailMap

        pixels = min(_MAP_PIXELS, 4 * (self.seen.used_width or 1) * (self.seen.used_height or 1))
        try:
            with self.asker.decoding():
                return DetailMap.of(preview(self.info, pixels), self.info.size)
        except DoesNotFitError:
            if self.settings.keeps_detail:
                raise
            return DetailMap.everywhere(self.info.size)

    def locate(self, intent: Intent) -> Box | None:
        """The view to answer from, or `None` if the whole picture is better."""
        insists, cover = self.settings.fit == "zoom", first_squares(Size(*self.info.size), self.side, intent)
        boxes = squares.around_detail(cover, self.detail.within, self.side) or cover * insists
        if not boxes:
            return None
        overview = -math.inf if insists else self.scored([self.whole], intent.probes)[0].score
        if overview > _SURE and not intent.is_read:  # It is large enough to be seen from afar.
            return None
        best = self._best(boxes, intent)
        # "What colour is the star?" says that there is one, so less proof is needed than for "Is there a star?".
        score, least = (max(best.score, best.around), _LIKELY) if intent.is_presumed else (best.score, _SURE)
        return self._view(best) if insists or score >= max(least, overview + _CLEARLY) else None

    def sweep(self, intent: Intent) -> Iterator[Box]:
        """A view of each place that may hold it. Every part is seen closely, so none means that it is not there."""
        cover = squares.closest_squares(Size(*self.info.size), self.side)
        boxes = sorted(squares.around_detail(cover, self.detail.within, self.side), key=self.detail.likeness)[::-1]
        waves = (boxes[start : start + _WAVE] for start in range(0, len(boxes), _WAVE))
        found, views = list[Sighting](), set[Box]()
        for wave in chain(self._spots(boxes, intent), waves):
            found += (latest := self.scored(wave, intent.probes))
            for one in sorted(latest, reverse=True):
                if one.score >= _SURE and (view := self._view(self._centred(one, found))) not in views:
                    views.add(view)
                    yield view

    def scored(self, boxes: list[Box], prompts: Sequence[str]) -> list[Sighting]:
        """A square is encoded once for all the prompts, and their scores are averaged."""
        self.looks += len(boxes)
        parts = (cropped(self.info, box) for box in boxes)
        answers = self.asker.ask_all(probe_request(part, prompt, self.settings) for part in parts for prompt in prompts)
        odds = map(log_odds, answers)
        return [Sighting(mean(islice(odds, len(prompts))), box) for box in boxes]

    def _view(self, sighting: Sighting) -> Box:
        left, top, right, bottom = sighting.box
        return squares.square_around(sighting.box, round(_CONTEXT * max(right - left, bottom - top)), self.whole)

    def _spots(self, boxes: list[Box], intent: Intent) -> Iterator[list[Box]]:
        """Views of what stands out, by each cue in turn. Among few squares they would save nothing."""
        # Amid text, a small model sees a symbol only if it fills much of the view.
        cues = [(self.detail.colours, _SYMBOL)] * (not intent.is_read) + [(self.detail.marks, _CONTEXT)]
        for measure, scale in cues if len(boxes) > SPOTS else ():
            places = islice(self.detail.spots(measure, apart=self.side // 2), SPOTS)
            yield [squares.square_around((x, y, x, y), round(scale * self.side), self.whole) for x, y in places]

    def _best(self, boxes: list[Box], intent: Intent) -> Sighting:
        """What looks most like a label is tried first, a few squares at a time, until one is beyond doubt."""
        found, scores = list[Sighting](), list[float]()
        for views in self._spots(boxes, intent):
            found += self.scored(views, intent.probes)
            if _is_decided(found):
                break
        waiting, most_looks = sorted(boxes, key=self.detail.likeness, reverse=True), self.looks + CLOSER_LOOKS
        while waiting and not _is_decided(found):
            wave = self.scored(waiting[:_WAVE], intent.probes)
            waiting, most_looks = waiting[_WAVE:], most_looks + len(wave)
            scores += [one.score for one in wave]
            found += self._closer(wave, min(0, median(scores) + _STANDS_OUT), intent, most_looks)
        return self._centred(max(found, key=lambda one: one.score + max(one.score, one.around)), found)

    def _closer(self, frontier: list[Sighting], least: float, intent: Intent, most_looks: int) -> list[Sighting]:
        """Always goes on with the likeliest square, so a wrong first guess gives way to the next."""
        while True:
            likeliest = max(frontier)
            best = self._centred(likeliest, frontier)
            boxes = squares.around_detail(squares.quarters(best.box, self.side), self.detail.within, self.side)
            if not boxes or self.looks + len(boxes) > most_looks or best.score < least:
                return frontier
            try:
                closer = self.scored(boxes, intent.probes)
            except DoesNotFitError:  # A closer look may take more memory to decode.
                if self.settings.keeps_detail:
                    raise
                return frontier
            if 0 < max(closer).score < min(_DECISIVE, best.score - _CLEARLY):  # No quarter holds all of it.
                return frontier
            frontier = [one for one in frontier if one is not likeliest]
            frontier += [one._replace(around=max(best.score, best.around)) for one in closer]

    def _centred(self, best: Sighting, others: list[Sighting]) -> Sighting:
        """What two squares both show lies where they overlap, and may be cut by the edge of either."""
        box = best.box
        for other in sorted(others, reverse=True):
            if other.score > max(0, best.score - _NEARLY):
                box = intersection(box, other.box) or box
        return best._replace(box=squares.square_around(box, self.side * (box != best.box), self.whole))
