"""Has a DocTags model generate only the structure of a page whose text is already known.

The model picks each block's kind, and where it begins among the passages that are left. The rest of its box and a few
of its words are supplied, many tokens to a pass. So the model keeps its place with few tiles, and cannot loop.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.job_protocol import Passage

_SCALE = 500
_PASSAGE_KINDS = (
    *("text", "title", "list_item", "caption", "footnote", "page_header", "page_footer"),
    *(f"section_header_level_{level}" for level in range(1, 6)),
)
_AREA_KINDS = ("otsl", "picture", "chart", "formula", "code")  # Their boxes hold any number of passages.
_LIST_TAGS = ("<unordered_list>", "</unordered_list>", "<ordered_list>", "</ordered_list>")
_END = "</doctag>"
_END_WORDS, _WORD_LETTERS = 2, 12
_MOST_IDLE_STEPS = 6
_BLUR = 3  # How far off the model's edges usually are.
_COLUMN = 40  # Passages whose left edges are this near are told apart by their tops.
_OFF_THE_PAGE = re.compile(rb"<loc_\d+><loc_(?:49[89]|500)><loc_\d+><loc_(?:49[89]|500)>$")
_LANGUAGE_TOKENS = 6

Pick = Callable[[Any], int]
Steps = Generator[tuple[str, Pick], int, str]  # Yields markup to supply and how to pick the token after it.


class Layout:
    def __init__(self, model: Model, passages: Sequence[Passage]) -> None:
        self._model, self._left = model, list(passages)
        # Either a location is one token, or its number is.
        self._before, self._after = ("", "") if len(self._tokens("<loc_100>")) == 1 else ("<loc_", ">")
        spellings = (str(edge) if self._before else f"<loc_{edge}>" for edge in range(_SCALE + 1))
        self._edges = [self._tokens(spelling)[0] for spelling in spellings]
        tags = (*(f"<{kind}>" for kind in _PASSAGE_KINDS + _AREA_KINDS), *_LIST_TAGS, _END)
        self._tags = {tokens[0]: tag for tag in tags if len(tokens := self._tokens(tag)) == 1}
        self.is_finished = False
        self._steps = self._page()
        _, self.pick = next(self._steps)

    def after(self, token: int) -> list[int]:
        """The tokens that follow the one that was picked."""
        try:
            markup, self.pick = self._steps.send(token)
        except StopIteration as end:
            markup, self.is_finished = end.value, True
        return self._tokens(markup)

    def _tokens(self, markup: str) -> list[int]:
        return self._model.tokenize(markup, special=True)

    def _page(self) -> Steps:
        yield "", lambda _: self._tokens("<doctag>")[0]
        markup, idle = "", 0
        while self._left and idle < _MOST_IDLE_STEPS:
            tag, count = self._tags[(yield markup, _best_of(self._tags))], len(self._left)
            if tag == _END:
                return ""
            if tag in _LIST_TAGS:
                markup = "\n" * tag.startswith("</")
            else:
                steps = self._area(tag[1:-1]) if tag[1:-1] in _AREA_KINDS else self._passage()
                markup = f"{(yield from steps)}</{tag[1:]}\n"
            idle = idle + 1 if len(self._left) == count else 0
        return markup + _END

    def _passage(self) -> Steps:
        lefts = [one.box[0] for one in self._left]
        markup, left = yield from self._edge(self._before, lefts)
        near = [one for one in self._left if abs(one.box[0] - left) <= _COLUMN]
        markup, top = yield from self._edge(markup + self._before, [one.box[1] for one in near])
        passage = min(near, key=lambda one: (abs(one.box[1] - top) > 1, abs(one.box[0] - left)))
        self._left.remove(passage)
        return f"{markup}<loc_{passage.box[2]}><loc_{passage.box[3]}>{_abridged([passage])}"

    def _edge(self, markup: str, edges: list[int]) -> Generator[tuple[str, Pick], int, tuple[str, int]]:
        """The markup that is still to be supplied, and the edge. Where there is no choice, no pass is spent."""
        if max(edges) - min(edges) < 2:
            return f"{markup.removesuffix(self._before)}<loc_{edges[0]}>", edges[0]
        return self._after, self._edges.index((yield markup, self._nearest(edges)))

    def _area(self, kind: str) -> Steps:
        box: list[int] = []
        while len(box) < 4:
            box.append(self._edges.index((yield self._after * bool(box) + self._before, _best_of(self._edges))))
        inside = [
            one
            for one in self._left
            if all(box[axis] <= (one.box[axis] + one.box[axis + 2]) / 2 <= box[axis + 2] for axis in (0, 1))
        ]
        self._left = [one for one in self._left if one not in inside]
        if kind != "code":
            words = "" if kind in ("picture", "chart") else _abridged(inside)
            return self._after + (f"<fcel>{words}<nl>" if kind == "otsl" else words)
        markup = self._after + "<_"
        for _ in range(_LANGUAGE_TOKENS):
            if b">" in self._model.piece((yield markup, lambda logits: int(logits.argmax())), True):
                break
            markup = ""
        return _abridged(inside)

    def _nearest(self, edges: Iterable[int]) -> Pick:
        """The edge around which the model expects the most."""
        import numpy

        allowed = numpy.array(sorted(set(edges)))
        nearness = 1 / (1 + ((allowed[:, None] - numpy.arange(_SCALE + 1)) / _BLUR) ** 2)

        def pick(logits: Any) -> int:
            scores = logits[self._edges]
            return self._edges[int(allowed[(nearness @ numpy.exp(scores - scores.max())).argmax()])]

        return pick


def is_off_the_page(ending: bytes) -> bool:
    """Whether a block begins below the picture's last row. All that follows would be made up."""
    return bool(_OFF_THE_PAGE.search(ending))


def _best_of(tokens: Iterable[int]) -> Pick:
    allowed = list(tokens)
    return lambda logits: allowed[int(logits[allowed].argmax())]


def _abridged(passages: Sequence[Passage]) -> str:
    """Without what could spell a tag."""
    words = re.sub("[<>]", " ", " ".join(passage.text for passage in passages)).split()
    return " ".join(word[:_WORD_LETTERS] for word in words[:_END_WORDS] + words[_END_WORDS:][-_END_WORDS:]) or "..."
