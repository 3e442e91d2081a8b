"""Yes/no questions that procedures ask for themselves."""

from __future__ import annotations

import math

from vlmcli.record import Record

HAS_TEXT = "Is there any text in this image? Answer yes or no."
_LEAST_SHARE = 1e-6


def log_odds(answer: Record) -> float:
    """Of yes."""
    share = min(max((answer.probabilities or {}).get("yes", 0.0), _LEAST_SHARE), 1 - _LEAST_SHARE)
    return math.log(share / (1 - share))
