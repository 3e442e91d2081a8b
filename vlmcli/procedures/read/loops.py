"""What is worth keeping of an answer that went round in a loop."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vlmcli.record import Block

_REST_OF_TAG = re.compile(r"/?\w*>")
_LONGEST_TURN, _LEAST_TURNS, _LEAST_CHARACTERS = 2000, 3, 100


def without_loop(markup: str) -> str:
    """Up to the end of the loop's first turn, or of the tag that this lies in."""
    for period in range(1, min(_LONGEST_TURN, len(markup) // _LEAST_TURNS) + 1):
        start = len(markup) - period
        while start and markup[start - 1] == markup[start - 1 + period]:
            start -= 1
        if len(markup) - start >= max(_LEAST_CHARACTERS, _LEAST_TURNS * period):
            rest = _REST_OF_TAG.match(markup, start + period)
            return markup[: rest.end() if rest else start + period]
    return markup


def without_repeats(blocks: Sequence[Block]) -> list[Block]:
    """A loop of blocks need not be one of tokens, since their boxes creep down the page."""
    kept = list(blocks)
    first_place: dict[str, int] = {}
    for place, block in enumerate(blocks):
        first_place.setdefault(block.text, place)
    if len(kept) > 1 and kept[-1].text.strip() and any(block.text.startswith(kept[-1].text) for block in kept[:-1]):
        kept.pop()  # The turn that was cut.
        while first_place[kept[-1].text] < len(kept) - 1:
            kept.pop()
    return kept
