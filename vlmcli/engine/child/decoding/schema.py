"""Constrain sampling to a JSON Schema, with llguidance.

Rules that it cannot enforce are checked on the whole answer.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import numpy
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from vlmcli.engine.child.decoding.sets import SetWatch
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama.model import Model
from vlmcli.settings.schemas import MAX_OPTIONAL, subschemas, without_lookaround

# Free white space lets a small model write blanks for ever.
_OPTIONS: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
# Beside these, an object may get properties that it does not list itself.
_OPEN_OBJECT = {"additionalProperties", "unevaluatedProperties", "patternProperties", "minProperties"}
_COMBINING = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentRequired", "dependentSchemas", "dependencies"}
_LIKELY_TOKENS = 64
# Any optional property may come next, and each is four of the parser's items.
_LIMITS = LLParserLimits(max_items_in_row=5 * MAX_OPTIONAL, step_max_items=500 * MAX_OPTIONAL)


@lru_cache(maxsize=1)
def tokenizer_of(model: Model) -> LLTokenizer:
    # Slices make masks cheaper, but take 0.2 s to prepare, and greedy sampling seldom needs a mask.
    return lltokenizer_from_vocab(model.vocab, eos_token=model.end_tokens or None, slices=[])


class SchemaGuide:
    """It needs nothing of the engine, so it can be made on another thread."""

    def __init__(self, tokenizer: LLTokenizer, schema: dict[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._matcher = _compiled(tokenizer, json.dumps(schema)).deep_copy()
        self._check("usage")
        has_sets = any(one.get("uniqueItems") for one, _ in subschemas(schema))
        self._sets = SetWatch(schema) if has_sets else None

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        return bool(self._matcher.validate_tokens([token])) and self._keeps_sets(token)

    def mask(self, logits: Any) -> None:
        allowed = numpy.frombuffer(self._matcher.compute_logit_bias(), numpy.uint8)
        self._check("engine")
        numpy.putmask(logits, allowed[: len(logits)] == 0, -numpy.inf)
        if self._sets:
            tokens = numpy.flatnonzero(numpy.isfinite(logits))
            suspects = tokens
            if self._sets.in_free_text:  # Nearly every token is allowed there, and only one with a quote ends an item.
                likeliest = tokens[logits[tokens].argsort()[-_LIKELY_TOKENS:]]
                suspects = numpy.union1d(likeliest, numpy.intersect1d(tokens, _quoting(self._tokenizer)))
            repeating = [token for token in suspects if not self._keeps_sets(int(token))]
            if len(repeating) < len(tokens):
                logits[repeating] = -numpy.inf

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check("engine")
        if self._sets:
            self._sets.accept(self._tokenizer.decode_bytes([token]))

    def _keeps_sets(self, token: int) -> bool:
        sets, piece = self._sets, self._tokenizer.decode_bytes([token])
        if sets is None or not sets.in_free_text or sets.allows(piece + b'"'):
            return sets is None or sets.allows(piece)
        ahead = self._matcher.deep_copy()  # The text equals an earlier item now, so it must be able to grow.
        return sets.allows(piece) and ahead.consume_token(token) and not ahead.compute_ff_bytes().startswith(b'"')

    def _check(self, kind: str) -> None:
        if self._matcher.is_error():
            reason = " ".join(self._matcher.get_error().split("\n\n")[0].split())
            raise JobError(kind, f"The schema cannot guide sampling: {reason:.300}. Simplify it.")


@lru_cache(maxsize=1)
def _quoting(tokenizer: LLTokenizer) -> Any:
    return numpy.array([token for token in range(tokenizer.vocab_size) if b'"' in tokenizer.decode_bytes([token])])


@lru_cache(maxsize=4)
def _compiled(tokenizer: LLTokenizer, source: str) -> LLMatcher:
    """A batch asks with one schema for every item."""
    schema = json.loads(source)
    parts = [one for one, _ in subschemas(schema)]
    combined = any("allOf" in one or ("properties" in one and one.keys() & _COMBINING) for one in parts)
    for one in parts:
        if isinstance(one.get("pattern"), str):
            pattern = without_lookaround(one.pop("pattern"))
            one |= {"pattern": pattern} if _can_follow(pattern) else {}
        # pydantic leaves objects open, and a small model would go on inventing properties.
        listed = one.get("properties")
        if listed and not combined and not one.keys() & _OPEN_OBJECT and listed.keys() >= set(one.get("required", ())):
            one["additionalProperties"] = False
    try:
        return LLMatcher(
            tokenizer, LLMatcher.grammar_from_json_schema(schema, defaults=_OPTIONS), log_level=0, limits=_LIMITS
        )
    except ValueError as error:
        raise JobError("usage", f"The schema cannot guide sampling: {error}. Simplify it.") from None


@lru_cache(maxsize=256)
def _can_follow(pattern: str) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema({"type": "string", "pattern": pattern}))
