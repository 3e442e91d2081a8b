"""A byte-level BPE vocabulary, its special tokens and its chat template, as GGUF keys."""

from __future__ import annotations

import functools
from pathlib import Path

import gguf

from vlmcli.models.convert.config import Config, damaged, unsupported

_TOKEN_ROLES = ("bos", "eos", "unk", "pad")


def add_tokenizer(keys: gguf.GGUFWriter, folder: Path, vocabulary_size: int) -> None:
    tokenizer = Config.read(folder / "tokenizer.json")
    settings = Config.read(folder / "tokenizer_config.json")
    try:
        splitting = _splitting(tokenizer)
        tokens, types = _vocabulary(tokenizer, vocabulary_size)
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer.values["model"]["merges"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise damaged(tokenizer.path, "its vocabulary is malformed") from error
    if not merges:
        raise damaged(tokenizer.path, "it lists no merges")
    keys.add_tokenizer_model("gpt2")
    keys.add_tokenizer_pre(splitting)
    keys.add_token_list(tokens)
    keys.add_token_types(types)
    keys.add_token_merges(merges)

    for role in _TOKEN_ROLES:
        token = settings.get(f"{role}_token")
        token = token.get("content") if isinstance(token, dict) else token
        if token in tokens:
            getattr(keys, f"add_{role}_token_id")(tokens.index(token))
        elif role == "eos":
            raise damaged(settings.path, f"the end token {token!r} is not in the vocabulary")
    for key, add in (
        ("add_prefix_space", keys.add_add_space_prefix),
        ("clean_up_tokenization_spaces", functools.partial(keys.add_bool, "tokenizer.ggml.clean_spaces")),
        ("add_bos_token", keys.add_add_bos_token),
        ("add_eos_token", keys.add_add_eos_token),
    ):
        if isinstance(settings.get(key), bool):
            add(settings.get(key))
    if isinstance(template := settings.get("chat_template") or _separate_template(folder), str):
        keys.add_chat_template(template)


def _splitting(tokenizer: Config) -> str:
    """The engine's name for the way that text is split. A GGUF holds only the name, so the steps must match it."""
    splitter = tokenizer.section("pre_tokenizer")
    steps = splitter.get("pretokenizers", [splitter.values])
    kinds = [step.get("type") for step in steps]
    if tokenizer.section("model").get("type") == "BPE" and not tokenizer.get("normalizer"):
        if kinds == ["Digits", "ByteLevel"] and steps[0].get("individual_digits"):
            return "smollm"
        if kinds == ["ByteLevel"] and steps[0].get("use_regex", True) and not steps[0].get("add_prefix_space"):
            return "granite-docling"
    raise unsupported(f"the tokenizer in {tokenizer.path}")


def _vocabulary(tokenizer: Config, size: int) -> tuple[list[str], list[int]]:
    entries = [(index, text, gguf.TokenType.NORMAL) for text, index in tokenizer.values["model"]["vocab"].items()]
    for added in tokenizer.get("added_tokens", []):
        text = added["content"]
        is_control = added.get("special") or (text.startswith("<|") and text.endswith("|>"))
        entries.append((added["id"], text, gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED))
    tokens = [f"[PAD{index}]" for index in range(size)]
    types = [int(gguf.TokenType.UNUSED)] * size
    for index, text, token_type in entries:
        if not isinstance(text, str) or not 0 <= index < size:
            raise damaged(tokenizer.path, f"the token {text!r} has the id {index}, and the model has {size} tokens")
        tokens[index], types[index] = text, int(token_type)
    return tokens, types


def _separate_template(folder: Path) -> object:
    jinja, wrapped = folder / "chat_template.jinja", folder / "chat_template.json"
    if jinja.is_file():
        return jinja.read_text(encoding="utf-8", errors="replace")
    return Config.read(wrapped).get("chat_template") if wrapped.is_file() else None
