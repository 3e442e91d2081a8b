"""Pick the next token with the engine's samplers, among those that a guide allows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama.context import Context
from vlmcli.engine.child.llama.native import llama
from vlmcli.engine.job_protocol import Sampling

if TYPE_CHECKING:
    from vlmcli.engine.child.decoding.grammar import Guide

_PENALTY_WINDOW = 64
_RANDOM_SEED = 0xFFFFFFFF


class Sampler:
    """The chain is in llama.cpp's order."""

    def __init__(self, sampling: Sampling, token_count: int, forbidden: list[int]) -> None:
        penalties = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
        self._takes_likeliest = sampling.temp <= 0 and penalties == (1, 0, 0) and not forbidden
        links = []
        if forbidden:
            biases = (llama.llama_logit_bias * len(forbidden))(*((token, -math.inf) for token in forbidden))
            links.append(llama.llama_sampler_init_logit_bias(token_count, len(biases), biases))
        if penalties != (1, 0, 0):
            links.append(llama.llama_sampler_init_penalties(token_count, _PENALTY_WINDOW, *penalties))
        if sampling.temp <= 0:
            links.append(llama.llama_sampler_init_greedy())
        else:
            seed = _RANDOM_SEED if sampling.seed in (None, -1) else (sampling.seed or 0) % _RANDOM_SEED
            links += [
                llama.llama_sampler_init_top_k(sampling.top_k),
                llama.llama_sampler_init_top_p(sampling.top_p, 1),
                llama.llama_sampler_init_min_p(sampling.min_p, 1),
                llama.llama_sampler_init_temp(sampling.temp),
                llama.llama_sampler_init_dist(seed),
            ]
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for link in links:
            llama.llama_sampler_chain_add(self._chain, link)

    def free(self) -> None:
        llama.llama_sampler_free(self._chain)

    def sample(self, context: Context, row: int, guide: Guide | None = None) -> int:
        """With a guide, the row's logits are overwritten."""
        if guide is None:
            return int(llama.llama_sampler_sample(self._chain, context.handle, row))
        logits = context.logits(row)
        likeliest = int(logits.argmax())
        if self._takes_likeliest and guide.allows(likeliest):  # Far cheaper than trying every token.
            return likeliest
        guide.mask(logits)
        if not math.isfinite(logits.max()):
            raise JobError("usage", "No token of the model can go on as the grammar or schema demands. Loosen it.")
        return self.sample(context, row)

    def accept(self, token: int) -> None:
        """For a token that was not sampled here, but counts for the penalties."""
        llama.llama_sampler_accept(self._chain, token)


def log_softmax(logits: Any) -> Any:
    import numpy

    shifted = logits - logits.max()
    total = numpy.exp(shifted).sum(dtype=numpy.float64)
    if not math.isfinite(total):
        raise JobError("model", "The model's output is not a number, so its weights are damaged. Download it again.")
    return numpy.maximum(shifted - math.log(total), -9999.0)
