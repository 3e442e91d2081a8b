"""Finding the part of a large picture that a question is about, by asking yes or no of ever smaller squares."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import mean, median
from typing import TYPE_CHECKING, NamedTuple

from vlmcli.errors import DoesNotFitError
from vlmcli.families.geometry import Size
from vlmcli.images import ImageInfo, cropped
from vlmcli.images.analysis.layout import preview
from vlmcli.images.info import Box
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.zoom import squares
from vlmcli.procedures.zoom.intent import Intent
from vlmcli.record import ImageRecord, Record
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.images.analysis.sharpness import DetailMap

CLOSER_LOOKS = 12  # After the first squares: three times four quarters.
SPOTS = 6
_MAP_PIXELS = 3_200_000
_CONTEXT = 1.15  # The answer's view is this much larger than the square, whose edge may cut what it found.
# Scores are the log odds of yes.
_LEAST_ODDS = 1e-6
_DECISIVE, _SURE, _LIKELY, _HOPELESS = 3.0, 1.0, -1.5, -3.0
_CLEARLY, _NEARLY = 1.5, 2.5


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


def _log_odds(answer: Record) -> float:
    share = min(max((answer.probabilities or {})["yes"], _LEAST_ODDS), 1 - _LEAST_ODDS)
    return math.log(share / (1 - share))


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

    def locate(self, intent: Intent, *, thorough: bool = False) -> Box | None:
        """The view to answer from, or `None` if the whole picture is better.

        With `thorough`, every part is looked at closely, so that finding nothing means that it is not there.
        """
        insists = self.settings.fit == "zoom"
        cover = squares.closest_squares if thorough else squares.first_squares
        boxes = cover(Size(*self.info.size), self.side)
        boxes = squares.around_detail(boxes, self.detail.within, self.side) or boxes * insists
        if not boxes:
            return None
        overview = -math.inf if insists else self.scored([self.whole], intent.probes)[0].score
        if overview > _SURE and not (intent.is_read or thorough):  # It is large enough to be seen from afar.
            return None
        spots = self._spots() if len(boxes) > SPOTS and not thorough else iter(())

        def is_found(one: Sighting) -> bool:
            # "What colour is the star?" says that there is one, so less proof is needed than for "Is there a star?".
            score, least = (max(one.score, one.around), _LIKELY) if intent.is_presumed else (one.score, _SURE)
            return score >= least and (thorough or score >= overview + _CLEARLY)

        # What looks like a label is tried before the squares, and again if they show nothing.
        best = max(self.scored(list(islice(spots, SPOTS)), intent.probes), default=Sighting(-math.inf, self.whole))
        if best.score < _DECISIVE:
            best = max(best, self._closest(self.scored(boxes, intent.probes), intent))
        if intent.is_presumed and max(best.score, best.around) < _DECISIVE:
            best = max([best, *self.scored(list(islice(spots, SPOTS)), intent.probes)])
        if not (insists or is_found(best)):
            return None
        left, top, right, bottom = best.box
        return squares.grown(best.box, round(_CONTEXT * max(right - left, bottom - top)), self.whole)

    def scored(self, boxes: list[Box], prompts: Sequence[str]) -> list[Sighting]:
        """A square is encoded once for all the prompts, and their scores are averaged."""
        self.looks += len(boxes)
        parts = (cropped(self.info, box) for box in boxes)
        answers = self.asker.ask_all(probe_request(part, prompt, self.settings) for part in parts for prompt in prompts)
        odds = map(_log_odds, answers)
        return [Sighting(mean(islice(odds, len(prompts))), box) for box in boxes]

    def _spots(self) -> Iterator[Box]:
        for x, y in self.detail.spots(apart=self.side // 2):
            yield squares.grown((x, y, x, y), round(_CONTEXT * self.side), self.whole)

    def _closest(self, frontier: list[Sighting], intent: Intent) -> Sighting:
        """Always goes on with the likeliest square, so a wrong first guess gives way to the next."""
        most, usual = self.looks + CLOSER_LOOKS, median(one.score for one in frontier)
        while True:
            likeliest = max(frontier)
            best = self._centred(likeliest, frontier)
            boxes = squares.around_detail(squares.quarters(best.box, self.side), self.detail.within, self.side)
            if not boxes or self.looks + len(boxes) > most or best.score < min(_HOPELESS, usual + _CLEARLY):
                return best
            try:
                closer = self.scored(boxes, intent.probes)
            except DoesNotFitError:  # A closer look takes more memory to decode.
                if self.settings.keeps_detail:
                    raise
                return best
            if 0 < max(closer).score < min(_DECISIVE, best.score - _CLEARLY):  # No quarter holds all of it.
                return best
            frontier.remove(likeliest)
            frontier += [one._replace(around=max(best.score, best.around)) for one in closer]

    def _centred(self, best: Sighting, others: list[Sighting]) -> Sighting:
        """What two squares both show lies where they overlap, and may be cut by the edge of either."""
        box = best.box
        for other in sorted(others, reverse=True):
            if other.score > max(0, best.score - _NEARLY):
                box = squares.intersection(box, other.box) or box
        return best._replace(box=squares.grown(box, self.side, self.whole))
