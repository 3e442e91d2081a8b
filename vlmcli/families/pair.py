"""A language model with its projector."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.errors import ModelError
from vlmcli.families.family import Family
from vlmcli.families.header import Header
from vlmcli.families.profile import Profile, TextProfile, VisionProfile
from vlmcli.families.text import TextModel


@dataclass(frozen=True, eq=False)
class Pair:
    """Without a projector the model answers text alone, and `fault` says why it has none.

    Headers give the first three fields. The session adds the others, which planning needs.
    """

    text: TextModel
    projector: Family | None
    fault: ModelError | None = None
    adapters: tuple[Header, ...] = ()
    profile: Profile | None = None
    kernels: str = "engine"  # The CPU kernels that will run it, and their scratch memory.
    kernel_bytes: int = 0
    notice: str = ""  # On how the profile was made.
    label: str = ""  # For messages, where the file's name says nothing.
    origin_notices: tuple[str, ...] = ()  # On files that belong to another tool.

    @property
    def family(self) -> Family:
        if self.projector is None:
            raise ModelError(str(self.fault))
        return self.projector

    @property
    def name(self) -> str:
        return self.label or self.text.header.path.name

    @property
    def language(self) -> TextProfile:
        assert self.profile
        return self.profile.text

    @property
    def vision(self) -> VisionProfile:
        assert self.profile
        if self.profile.vision is None:
            raise ModelError(str(self.fault))
        return self.profile.vision
