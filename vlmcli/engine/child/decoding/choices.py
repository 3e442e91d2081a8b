"""Score a list of choices: every spelling of each is scored in full, by walking the tree of their tokens."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_FEW_CHOICES = 32  # Each branch costs a pass of the model, so among more than these the hopeless ones are left out.
_HOPELESS = math.log(1e-6)


def spellings(choices: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each with its choice. A choice's own comes first, so that "a" does not take "A" from a choice of that name."""
    for spell in (str, lambda choice: choice[:1].upper() + choice[1:]):
        for choice in choices:
            yield from ((spell(choice), choice), (" " + spell(choice), choice))


_RARE_SPELLING = math.log(1e-3)


class _Branch(NamedTuple):
    score: float
    path: str
    first: int  # The range of the sorted paths that go on from here.
    end: int


class Chooser:
    """`tokens` is the branch whose next token has to be scored; once `probabilities` is set, they spell `winner`.

    A path has a character for each token, which keeps thousands of them small and quick to sort.
    """

    def __init__(self, choices: Sequence[str]) -> None:
        self.tokens: list[int] = []
        self.probabilities: dict[str, float] | None = None
        self.winner = ""
        self._choices = choices
        self._owners: dict[str, str] = {}
        self._paths: list[str] = []
        self._scores: dict[str, float] = {}
        self._unvisited: list[_Branch] = []
        self._best_leaves = dict.fromkeys(choices, -math.inf)
        self._best_leaf = -math.inf

    def add(self, tokens: list[int], choice: str) -> None:
        if tokens:
            self._owners.setdefault("".join(map(chr, tokens)), choice)

    def read(self, logprobs: Sequence[float]) -> None:
        """Depth first, so that the engine goes back only a little; likeliest first, so that the rest can be judged."""
        if not self._paths:
            self._paths = sorted(self._owners)
            self._unvisited = [_Branch(0.0, "", 0, len(self._paths))]
        unvisited = self._unvisited
        unvisited += sorted(self._branches(unvisited.pop(), logprobs))
        while unvisited and self._is_negligible(unvisited[-1]):
            unvisited.pop()
        self.tokens = list(map(ord, unvisited[-1].path if unvisited else self._decide()))

    def _is_negligible(self, branch: _Branch) -> bool:
        """Each branch costs a pass of the model. Of a few choices, even the unlikely ones get their own probability."""
        if len(self._choices) > _FEW_CHOICES:
            return branch.score < self._best_leaf + _HOPELESS
        owners = (self._owners[path] for path in self._paths[branch.first : branch.end])
        return all(branch.score < self._best_leaves[owner] + _RARE_SPELLING for owner in owners)

    def _branches(self, parent: _Branch, logprobs: Sequence[float]) -> Iterator[_Branch]:
        paths, first = self._paths, parent.first
        while first < parent.end:
            path = paths[first][: len(parent.path) + 1]
            end = bisect_left(paths, path + chr(sys.maxunicode), first, parent.end)
            score = parent.score + float(logprobs[ord(path[-1])])
            if paths[first] == path:
                self._scores[path], first = score, first + 1
            if first < end:
                yield _Branch(score, path, first, end)
            else:
                owner = self._owners[path]
                self._best_leaves[owner] = max(self._best_leaves[owner], score)
                self._best_leaf = max(self._best_leaf, score)
            first = end

    def _decide(self) -> str:
        best = max(self._scores.values())
        masses = dict.fromkeys(self._choices, 0.0)
        own: dict[str, float] = {}
        later: list[tuple[str, float]] = []
        for path in sorted(self._scores, reverse=True):
            longer = 0.0  # "12" starts like "1", so what goes on to a longer choice does not count for the shorter.
            while later and later[-1][0].startswith(path):
                longer += later.pop()[1]
            own[path] = max(0.0, math.exp(self._scores[path] - best) - longer)
            later.append((path, own[path] + longer))
            masses[self._owners[path]] += own[path]
        total = sum(masses.values())
        self.probabilities = {choice: mass / total for choice, mass in masses.items()}
        self.winner = max(self._choices, key=masses.__getitem__)
        return max((path for path in own if self._owners[path] == self.winner), key=own.__getitem__)
