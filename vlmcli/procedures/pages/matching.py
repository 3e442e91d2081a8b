"""How well a text shares a question's words."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han, which are matched two characters at a time.
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_ENDING = re.compile(r"(?<=[a-z]{3})(ies|ied|ing|ed|es|e|y|(?<!s)s)$")
_STEM_LETTERS = 6
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5  # BM25's k1 and b.
_EMPTY_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about according an and answer any are as at be been by can could did do document does file for from get
        give had has have how i if image in into is it its many may me much must my no of on or our page pages pdf
        please s say says shall should so tell text that the their them there these they this those to us was we were
        what when where which who whom whose why will with would yes you your""",
    )
)


class TermCounts(NamedTuple):
    """All that is kept of a text: its length, how often it has each term of the question, and how near it comes."""

    length: int
    counts: tuple[int, ...]
    nearness: tuple[float, ...]


def words_in(text: str) -> list[str]:
    """Those that carry a meaning, without case and accents."""
    joined = re.sub(r"(?<=\w)[-\u00ad]\n", "", text.casefold())
    plain = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", joined)))
    return [word for word in map("".join, _TERM.findall(plain)) if word not in _EMPTY_WORDS]


def terms_in(text: str) -> list[str]:
    return list(map(_stem, words_in(text)))


def tally(text: str, terms: Sequence[str], nearness: tuple[float, ...]) -> TermCounts:
    counts = Counter(terms_in(text))
    return TermCounts(counts.total(), tuple(counts[term] for term in terms), nearness)


def shared_words(tallies: Sequence[TermCounts]) -> list[float]:
    """BM25, as a share of what a text of the usual length would get for having each term once."""
    count = len(tallies)
    usual = max(1, sum(one.length for one in tallies)) / max(1, count)
    having = (sum(map(bool, column)) for column in zip(*(one.counts for one in tallies), strict=True))
    weights = [_rarity(some, count) for some in having]

    def score(one: TermCounts) -> float:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * one.length / usual)
        shares = (times * (_SATURATION + 1) / (times + damping) for times in one.counts)
        return sum(weight * share for weight, share in zip(weights, shares, strict=True)) / (sum(weights) or 1)

    return list(map(score, tallies))


def shared_meanings(tallies: Sequence[TermCounts]) -> list[float]:
    """By how much each text is nearer to the question's words than most are."""
    usual = [fmean(column) for column in zip(*(one.nearness for one in tallies), strict=True)]
    return [(sum(one.nearness) - sum(usual)) / max(1, len(usual)) for one in tallies]


def rarities(texts: Sequence[set[str]]) -> dict[str, float]:
    """How much each term tells these texts apart."""
    return {term: _rarity(some, len(texts)) for term, some in Counter(term for one in texts for term in one).items()}


def _rarity(having: int, count: int) -> float:
    return math.log((count + 1) / (max(1, having) + 0.5))


def _stem(word: str) -> str:
    return _ENDING.sub("", word)[:_STEM_LETTERS] if word.isalpha() else word
