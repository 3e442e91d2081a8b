"""What every projector family has to say about itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

from vlmcli.families import checks
from vlmcli.families.geometry import Cut, Size, View
from vlmcli.families.graph import F32, Graph, Node
from vlmcli.families.header import Header
from vlmcli.families.vit import Vit

BLANK_BYTES_PER_PIXEL = 2 * 3 * F32  # The engine makes its blank image in floats, and copies it once.


@dataclass(frozen=True)
class EncoderCost:
    """Bytes for one pass through the encoder."""

    buffer: int = 0
    inputs: int = 0  # The part of the buffer that is filled before the pass starts.
    staging: int = 0  # Host copies of those inputs, freed before the pass starts.
    work: int = 0
    cpu_work: int = 0
    largest: int = 0


class Family(ABC):
    """A projector whose header has passed its checks. The constructor raises `ModelError` for one that has not."""

    name: str
    fallback_format: str  # A key of `formats.FORMATS`, for a model without a chat template.
    output_width: int
    exact = True
    non_causal = False  # A piece attends to itself both ways, so one micro-batch must hold it.
    cuts_itself = False  # `cuts` writes the separators, so the engine's own are dropped.
    required_tokens: tuple[str, ...] = ()  # Separators that the engine takes from the vocabulary unchecked.
    template_marker: str | None = None  # What the model's own template prints for an image, if it must be asked to.
    load_limits = (-1, -1)  # The engine's image_min_tokens and image_max_tokens; -1 keeps its default.
    load_bytes = 0  # A blank image that the engine holds for a moment while it loads.
    slack = 0  # Pixels that a side may lose to the patch grid without counting as a downscale.

    def __init__(self, header: Header) -> None:
        checks.check_keys(header)
        self.header = header
        self.vit = Vit(header)
        self.inspect()

    @abstractmethod
    def inspect(self) -> None:
        """Read the family's own keys, check its tensors and set `output_width`."""

    @abstractmethod
    def view(self, size: Size) -> View:
        """The view of an image at about this size, however far beyond the model's usual limit."""

    @abstractmethod
    def build(self, graph: Graph, pixels: Node, piece: Size, flash: bool) -> None:
        """Add one pass through the encoder to `graph`."""

    def auto_view(self, size: Size) -> View:
        """The image's own detail, up to the model's usual limit."""
        return self.view(size)

    def high_view(self, size: Size) -> View:
        """What the model's reference preprocessing gives."""
        return self.auto_view(size)

    def low_view(self, size: Size) -> View:
        return self.view(size.with_long_side(min(max(size), self.vit.image_size)))

    def smallest_view(self, size: Size) -> View:
        return self.low_view(size)

    def cuts(self, view: View) -> list[str | Cut]:
        """What goes into the prompt for an image: its pieces, and any text between them."""
        return [Cut((0, 0, *view.pixels), view.pixels)]

    def staging_bytes(self, piece: Size, flash: bool) -> int:
        return piece.area * 3 * F32

    @lru_cache(maxsize=8192)  # noqa: B019 - a process sees few models
    def encoder_cost(self, piece: Size, flash: bool) -> EncoderCost:
        graph = Graph()
        self.build(graph, graph.input(piece.area * 3 * F32), piece, flash)
        staging = self.staging_bytes(piece, flash)
        return EncoderCost(
            graph.place(), graph.input_bytes, staging, graph.work_bytes, graph.cpu_work_bytes, graph.largest_bytes
        )

    def shrinks(self, size: Size, view: View) -> bool:
        return view.used.width < size.width - self.slack or view.used.height < size.height - self.slack

    def patches_per_side(self, merge: int = 1) -> int:
        """For an encoder with a fixed input size, which `merge` patches a side must divide."""
        side = self.vit.image_size // self.vit.patch
        if not side or side % merge:
            raise self.header.refusal(
                f"its image size of {self.vit.image_size} gives {side} patches a side, which do not merge by {merge}"
            )
        return side
