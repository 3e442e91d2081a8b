"""Guides constrain sampling. The engine itself applies a GBNF grammar, so it behaves as in llama.cpp."""

from __future__ import annotations

import ctypes
from typing import Any, Protocol

import numpy

from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.native import llama, logged_errors

_CANDIDATE = numpy.dtype([("id", numpy.int32), ("logit", numpy.float32), ("p", numpy.float32)])


class Guide(Protocol):
    @property
    def finished(self) -> bool:
        """Nothing but the end can follow."""

    def allows(self, token: int) -> bool: ...

    def mask(self, logits: Any) -> None: ...

    def accept(self, token: int) -> None: ...


class GrammarGuide:
    finished = False  # The engine tells only by allowing nothing but an end.

    def __init__(self, model: Model, grammar: str) -> None:
        logged_errors()
        source = grammar.encode(errors="replace")
        self._handle = source.strip() and llama.llama_sampler_init_grammar(model.vocab, source, b"root")
        if not self._handle or b"\0" in source:
            reason = next(iter(logged_errors()), "it is empty").strip().splitlines()[0]
            raise JobError("usage", f"The grammar is not valid GBNF with a rule named root: {reason:.200}.")

    def __del__(self) -> None:
        if self._handle:
            llama.llama_sampler_free(self._handle)

    def allows(self, token: int) -> bool:
        return bool(numpy.isfinite(self._filtered([token], [0.0])[0]))

    def mask(self, logits: Any) -> None:
        logits[:] = self._filtered(numpy.arange(len(logits)), logits)

    def accept(self, token: int) -> None:
        llama.llama_sampler_accept(self._handle, token)

    def _filtered(self, tokens: Any, logits: Any) -> Any:
        candidates = numpy.zeros(len(tokens), _CANDIDATE)
        candidates["id"], candidates["logit"] = tokens, logits
        array = llama.llama_token_data_array(
            candidates.ctypes.data_as(llama.llama_token_data_p), len(tokens), -1, False
        )
        llama.llama_sampler_apply(self._handle, ctypes.byref(array))
        return candidates["logit"]
