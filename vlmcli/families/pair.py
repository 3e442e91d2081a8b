"""A language model with its projector."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.errors import ModelError
from vlmcli.families.base import Family
from vlmcli.families.text import TextModel


@dataclass(frozen=True, eq=False)
class Pair:
    """Without a projector the model answers text alone, and `fault` says why it has none."""

    text: TextModel
    projector: Family | None
    fault: ModelError | None = None
    min_auto_tokens: int = 0

    @property
    def family(self) -> Family:
        if self.projector is None:
            raise ModelError(str(self.fault))
        return self.projector

    @property
    def name(self) -> str:
        return self.text.header.path.name
