"""What `inspect` says about a model."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from typing import Any

from vlmcli.engine.job_protocol import Count, Counted
from vlmcli.families.geometry import Size
from vlmcli.families.header import Header
from vlmcli.families.table import projector_type
from vlmcli.models.locate import locate
from vlmcli.session.prepare.prompt import Prompter
from vlmcli.session.request import Message, Request
from vlmcli.session.scheduling.recovery import final_error
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.session.startup.loading import open_command
from vlmcli.session.startup.profiles import profiled
from vlmcli.settings import Settings

_LARGE_PAGE = Size(8192, 8192)


def describe(settings: Settings) -> dict[str, Any]:
    """Raises `ModelError` for whatever would make `run` refuse the pair."""
    pair = locate(settings, download=False)
    with closing(Link(settings)) as link:
        pair = profiled(pair, settings, link)
        text, family, language, geometry = pair.text, pair.family, pair.language, pair.vision.geometry
        prompt = Prompter(pair, settings.chat_template).prompt(Request((Message("user", ("?",)),), settings))
        link.open(open_command(pair, settings))
        try:  # To count, the engine goes through the vocabulary and every tensor's shape, but reads no weights.
            tokens = link.ask(Count(tuple(prompt.parts)), Counted).tokens
        except EngineDiedError as error:
            raise final_error(error.death) from None
    return {
        "model": str(text.header.path),
        "architecture": text.architecture,
        "shards": len(text.header.shards),
        "weight_type": _main_type(text.header),
        "weights_bytes": text.header.weight_bytes,
        "layers": language.layers,
        "width": text.width,
        "vocabulary": text.vocabulary,
        "trained_context": text.trained_context,
        "kv_cache_per_1024_tokens_bytes": sum(language.cache_bytes(1024, 1, 512)),
        "template_tokens": tokens - 1,
        "mmproj": str(family.header.path),
        "projector_type": projector_type(family.header),
        "family": family.name,
        "projector_weight_type": _main_type(family.header),
        "projector_weights_bytes": family.header.weight_bytes,
        "patch_size": pair.vision.patch,
        "least_image_tokens": geometry.smallest_view(_LARGE_PAGE).tokens,
        "most_image_tokens": geometry.auto_view(_LARGE_PAGE).tokens,
        "exact": not pair.vision.read_weights,
        "checks": [
            "both files are whole",
            "the language model's tensors and vocabulary load",
            "the projector's keys have the right types",
            "the engine builds its graph, and the widths match",
            *(["its tensors have the right shapes and types"] if family.output_width else []),
            *(["the vocabulary has its separator tokens"] if family.required_tokens else []),
        ],
        "notices": [*pair.origin_notices, *prompt.notices, *filter(None, [pair.notice])],
    }


def _main_type(header: Header) -> str:
    sizes: Counter[str] = Counter()
    for tensor in header.tensors.values():
        sizes[tensor.type.name] += tensor.size
    return max(sizes, key=sizes.__getitem__, default="none")
