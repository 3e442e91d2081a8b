"""Hold sampling to a JSON Schema, with llguidance."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy
from llguidance import LLMatcher, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.model import Model

# Free white space lets a small model write blanks for ever. Keywords that llguidance cannot enforce are skipped here,
# and the finished answer is validated against the whole schema.
_OPTIONS: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


@lru_cache(maxsize=1)
def _tokenizer(model: Model) -> LLTokenizer:
    # Slices make masks cheaper, but take 0.2 s to prepare, and greedy sampling seldom needs a mask.
    return lltokenizer_from_vocab(model.vocab, eos_token=model.end_tokens or None, slices=[])


class Grammar:
    def __init__(self, model: Model, schema: dict[str, Any]) -> None:
        try:
            grammar = LLMatcher.grammar_from_json_schema(schema, defaults=_OPTIONS)
        except ValueError as error:
            raise JobError("usage", f"The schema cannot guide sampling: {error}. Simplify it.") from None
        self._matcher = LLMatcher(_tokenizer(model), grammar, log_level=0)
        self._check("usage")

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    def mask(self, logits: Any, greedy: bool) -> None:
        if greedy and self._matcher.validate_tokens([int(logits.argmax())]):  # Far cheaper than trying every token.
            return
        allowed = numpy.frombuffer(self._matcher.compute_logit_bias(), numpy.uint8)
        self._check("engine")
        numpy.putmask(logits, allowed[: len(logits)] == 0, -numpy.inf)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check("engine")

    def _check(self, kind: str) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().strip().splitlines()[0]
            raise JobError(kind, f"The schema cannot guide sampling: {reason}. Simplify it.")
