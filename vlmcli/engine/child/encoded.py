"""What the encoder makes of a bitmap, and its form on disk."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

FLOAT_BYTES = 4


@dataclass
class Embeddings:
    count: int
    advance: int  # Positions that the rows use up; with M-RoPE that is fewer than there are rows.
    non_causal: bool
    # For M-RoPE: the four positions of each row when the piece starts at 0, and again when it starts at 1.
    grid: list[list[int]] | None
    data: bytearray = field(repr=False)


@dataclass(eq=False)
class Encoded:
    """Separator tokens and embeddings, in the order in which they enter the prompt."""

    pieces: list[int | Embeddings]

    @property
    def image_tokens(self) -> int:
        return sum(piece.count for piece in self.pieces if isinstance(piece, Embeddings))

    @property
    def cells(self) -> int:
        return self.image_tokens + sum(isinstance(piece, int) for piece in self.pieces)

    @property
    def size(self) -> int:
        return sum(len(piece.data) for piece in self.pieces if isinstance(piece, Embeddings))

    def write(self, path: Path) -> bool:
        outline = [
            piece if isinstance(piece, int) else [piece.count, piece.advance, piece.non_causal, piece.grid]
            for piece in self.pieces
        ]
        with path.open("wb") as file:
            file.write(json.dumps(outline).encode() + b"\n")
            file.writelines(piece.data for piece in self.pieces if isinstance(piece, Embeddings))
        return True

    @classmethod
    def read(cls, path: Path, width: int) -> Encoded | None:
        pieces: list[int | Embeddings] = []
        try:
            with path.open("rb") as file:
                for item in json.loads(file.readline()):
                    if isinstance(item, int):
                        pieces.append(item)
                        continue
                    count, advance, non_causal, grid = item
                    data = bytearray(count * width * FLOAT_BYTES)
                    if file.readinto(data) != len(data):
                        return None
                    pieces.append(Embeddings(count, advance, non_causal, grid, data))
        except (OSError, ValueError):
            return None
        return cls(pieces)
