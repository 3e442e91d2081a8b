"""How near a text's words are to a question's, by the language model's own table of token embeddings.

A few rows are read from the file. That costs next to nothing, so it serves for every passage of a long document.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from vlmcli.families.header import Header
from vlmcli.models.reader import tensor_place, token_texts
from vlmcli.procedures.pages.matching import words_in

if TYPE_CHECKING:
    import numpy as np

_TABLE = "token_embd.weight"
_WORD_START = re.compile(r"[Ġ▁]([a-z]{3,})")  # As the two usual kinds of vocabulary mark it.
_SHORTEST_STEM, _LONGEST_WORD = 4, 24
_SAME = 0.6  # A cosine that forms of one word reach.
_KEPT_WORDS = 4096


class Meanings:
    def __init__(self, model: Header, question: str) -> None:
        self._model, self._place = model, tensor_place(model, _TABLE)
        self._numbers = _word_tokens(model) if self._place else {}
        self._asked: list[np.ndarray] = []
        with suppress(NotImplementedError, KeyError):  # The table is of a type that only the engine can read.
            self._asked = [self._vector(number) for number in self._tokens_of(question)]
        self._cosines = lru_cache(_KEPT_WORDS)(self._cosines_of)

    def nearness(self, text: str) -> tuple[float, ...]:
        """For each word of the question, how near the nearest word of this text is."""
        rows = map(self._cosines, self._tokens_of(text) if self._asked else ())
        return tuple(min(_SAME, max(column)) for column in zip([0.0] * len(self._asked), *rows, strict=True))

    def _tokens_of(self, text: str) -> list[int]:
        """A word that is no token stands for its longest beginning that is one."""

        def token(word: str) -> int | None:
            starts = (word[:end] for end in range(len(word), min(len(word), _SHORTEST_STEM) - 1, -1))
            return next((self._numbers[start] for start in starts if start in self._numbers), None)

        tokens = dict.fromkeys(token(word[:_LONGEST_WORD]) for word in words_in(text))
        return [number for number in tokens if number is not None]

    def _cosines_of(self, number: int) -> list[float]:
        vector = self._vector(number)
        return [float(vector @ asked) for asked in self._asked]

    def _vector(self, number: int) -> np.ndarray:
        import numpy as np
        from gguf.constants import GGMLQuantizationType
        from gguf.quants import dequantize

        assert self._place
        (path, start), table = self._place, self._model.tensor(_TABLE)
        size = table.size // table.length(1)
        stored = np.fromfile(path, np.uint8, size, offset=start + number * size)
        vector: np.ndarray = dequantize(stored, GGMLQuantizationType[table.type.name])
        vector /= np.linalg.norm(vector) or 1
        return vector


@lru_cache(maxsize=1)
def _word_tokens(model: Header) -> dict[str, int]:
    table = model.tensor(_TABLE)
    matches = zip(range(table.length(1)), map(_WORD_START.fullmatch, token_texts(model)), strict=False)
    return {match[1]: number for number, match in matches if match}
