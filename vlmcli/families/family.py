"""What vlmcli knows about a projector beyond its profile. For most types that is nothing."""

from __future__ import annotations

from dataclasses import dataclass, field

from vlmcli.families.clips import ClipFormat
from vlmcli.families.geometry import OwnGeometry
from vlmcli.families.header import Header


@dataclass(frozen=True, eq=False)
class Family:
    header: Header
    name: str
    fallback_format: str = "chatml"  # A key of `formats.FORMATS`, for a model without a chat template.
    output_width: int = 0  # Known for the types whose tensors are checked; the engine tells the others'.
    required_tokens: tuple[str, ...] = ()  # Separators that the engine takes from the vocabulary unchecked.
    template_marker: str | None = None  # What the model's own template prints for an image, if it must be asked to.
    geometry: OwnGeometry | None = None  # In place of the profile's.
    clip_format: ClipFormat = field(default_factory=ClipFormat)
    numbers_images: bool = False  # The engine puts an image's place in the prompt into its tokens or its positions.
