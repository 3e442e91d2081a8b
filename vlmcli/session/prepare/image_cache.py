"""Decoded images that the next job will want: several questions about one picture, or a chat's next turn."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.planning.admission import Workload
from vlmcli.planning.terms import EngineConfig
from vlmcli.session.prepare.pixels import Rendered, views_of
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.request import Request


class ImageCache:
    """Holds one job's images at most, which is what the plan has room for."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._views: Sequence[object] = ()
        self._images: Rendered = []

    def take(self, planned: Planned) -> Rendered:
        """The first of the job's images, as far as they are at hand. The cache is empty afterwards."""
        views, images = self._views, self._images
        self.clear()
        return images if views == views_of(planned)[: len(views)] else []

    def offer(self, planned: Planned, images: Rendered, config: EngineConfig, upcoming: Request | None) -> None:
        chatting = self._workload.conversation and self._workload.jobs == 1 and not config.swap
        if chatting or (upcoming and upcoming.pictures == planned.request.pictures):
            self._views, self._images = views_of(planned), images

    def clear(self) -> None:
        self._views, self._images = (), []

    def keeps_helper(self, planned: Planned, config: EngineConfig, upcoming: Request | None) -> bool:
        """A busy engine's plan has room for the decoder all the time, so the next page need not start it again."""
        pictures = planned.request.pictures
        if not (pictures and upcoming and self._workload.keep_encoder_loaded) or config.swap:
            return False
        return any(one.info.page and one.info.source is pictures[-1].info.source for one in upcoming.pictures)
