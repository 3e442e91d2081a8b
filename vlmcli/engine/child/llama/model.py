"""The language model's weights and vocabulary."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby

from vlmcli.engine.child.llama.native import failure, llama
from vlmcli.engine.child.llama.parameters import model_parameters
from vlmcli.engine.job_protocol import Text
from vlmcli.planning.terms import EngineConfig

_DOCUMENT_TAGS = ("<doctag>", "<fcel>", "<td>", "<|det|>")  # DocTags, OTSL and HTML tables, and DeepSeek-OCR's boxes.


class Model:
    """Without `config` only the header and the vocabulary are loaded, which is all that the projector needs."""

    def __init__(self, path: str, config: EngineConfig | None = None, report: Callable[[float], None] | None = None):
        params = self._parameters = model_parameters(config)

        def on_progress(fraction: float, _: object) -> bool:
            if report:
                report(fraction)
            return True

        params.progress_callback = llama.llama_progress_callback(on_progress)
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            raise failure(f"load {path}", "model")
        self.has_weights = config is not None
        self.vocab = llama.llama_model_get_vocab(self.handle)
        self.token_count: int = llama.llama_vocab_n_tokens(self.vocab)
        self.input_width: int = llama.llama_model_n_embd_inp(self.handle)
        self._piece_buffer = ctypes.create_string_buffer(256)

    def free(self) -> None:
        llama.llama_model_free(self.handle)

    def is_end(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self.vocab, token))

    @cached_property
    def end_tokens(self) -> list[int]:
        return list(filter(self.is_end, range(self.token_count)))

    def is_control(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_control(self.vocab, token)) or self.is_end(token)

    def is_added(self, token: int) -> bool:
        """Whether it is a token that the model's makers added, such as a tag, and not ordinary text."""
        added = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED
        return bool(llama.llama_vocab_get_attr(self.vocab, token) & added)

    @cached_property
    def has_markup(self) -> bool:
        """Whether the model writes the structure of a document in control tokens."""
        return any(any(map(self.is_control, self.tokenize(tag, special=True))) for tag in _DOCUMENT_TAGS)

    def piece(self, token: int, special: bool = False) -> bytes:
        """A token's bytes; a control token has none, unless `special`."""
        while True:
            buffer = self._piece_buffer
            length = llama.llama_token_to_piece(self.vocab, token, buffer, len(buffer), 0, special)
            if length >= 0:
                return ctypes.string_at(buffer, length)
            self._piece_buffer = ctypes.create_string_buffer(-length)

    def tokenize(self, text: str | bytes, special: bool) -> list[int]:
        data = (text.decode(errors="ignore") if isinstance(text, bytes) else text).encode(errors="replace")
        tokens = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(self.vocab, data, len(data), tokens, len(tokens), False, special)
        if count < 0:
            tokens = (llama.llama_token * -count)()
            count = llama.llama_tokenize(self.vocab, data, len(data), tokens, len(tokens), False, special)
        return list(tokens[:count])

    def plain_tokens(self, text: str) -> list[int]:
        """Tokens for text that must stay text. Some vocabularies match a turn's end even when told not to."""
        tokens = self.tokenize(text, special=False)
        if not self._controls(tokens) or len(text) == 1:
            return tokens
        middle = len(text) // 2
        return self.plain_tokens(text[:middle]) + self.plain_tokens(text[middle:])

    def prompt_units(self, parts: Iterable[Text | bytes]) -> list[int | bytes]:
        """Tokens for the text, with each image's key left in its place."""
        units: list[int | bytes] = []
        for is_text, group in groupby(parts, key=lambda part: isinstance(part, Text)):
            run = list(group)
            texts = [part for part in run if isinstance(part, Text)]
            units += self._run_tokens(texts) if is_text else [part for part in run if isinstance(part, bytes)]
        first = llama.llama_vocab_bos(self.vocab)
        if llama.llama_vocab_get_add_bos(self.vocab) and first >= 0 and units[:1] != [first]:
            units.insert(0, first)
        return units

    def _run_tokens(self, texts: Sequence[Text]) -> list[int]:
        """Tokenized whole, as the model was trained, unless that would turn the user's words into control tokens."""
        whole = self.tokenize("".join(part.text for part in texts), special=True)
        trusted = {index: self.tokenize(part.text, special=True) for index, part in enumerate(texts) if part.trusted}
        if self._controls(whole) == self._controls([token for tokens in trusted.values() for token in tokens]):
            return whole
        apart = (trusted[index] if part.trusted else self.plain_tokens(part.text) for index, part in enumerate(texts))
        return [token for tokens in apart for token in tokens]

    def _controls(self, tokens: list[int]) -> list[int]:
        controls = set(filter(self.is_control, set(tokens)))
        return [token for token in tokens if token in controls]
