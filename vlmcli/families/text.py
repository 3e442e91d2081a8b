"""What a language model's header says before the engine is asked: enough to pair it and to place its weights."""

from __future__ import annotations

from vlmcli.errors import ModelError
from vlmcli.families.header import Array, Header


class TextModel:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.architecture = name = header.text("general.architecture")
        tokens = header.values.get("tokenizer.ggml.tokens")
        if not isinstance(tokens, Array) or not tokens.length:
            raise ModelError(
                f"{header.path} has the architecture {name!r} but no vocabulary, so it is unsupported as a language "
                "model. Choose a model from `vlmcli models`."
            )
        self.vocabulary = tokens.length
        self.width = header.integer(f"{name}.embedding_length")
        self.trained_context = header.integer(f"{name}.context_length")
        if not self.width or not self.trained_context:
            raise header.refusal("its width or its context length is 0")
