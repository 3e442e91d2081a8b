"""Check that a language model and a projector belong together, and find the ones that do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.families.family import Family
from vlmcli.families.header import Header
from vlmcli.families.pair import Pair
from vlmcli.families.table import family_of, refuse_missing_family
from vlmcli.families.text import TextModel
from vlmcli.models import catalogue
from vlmcli.models.reader import is_later_shard, missing_tokens, read_header

_WEIGHT_TYPE = re.compile(r"b?f(16|32)|fp(16|32)|i?q\d\w*")


def open_pair(model: Path, projector: Path | None, label: str = "") -> Pair:
    """`model` is a file or a folder. Without a projector beside it, the pair has none and serves only text.

    `label` stands for a file whose name says nothing, and beside which nothing is looked for.
    """
    named = read_header(projector) if projector else None
    pair = _pair_in_folder(model, named) if model.is_dir() else _pair_for(read_header(model), named, label)
    return replace(pair, label=label)


def holds_encoder(header: Header) -> bool:
    """Whether a language model's file has the image encoder in it too, as Ollama writes it."""
    return any(name.startswith(("v.", "mm.")) for name in header.tensors)


def open_adapter(path: Path, text: TextModel) -> Header:
    header = read_header(path)
    if (header.text("general.type"), header.text("adapter.type")) != ("adapter", "lora"):
        raise ModelError(f"{path} is not a LoRA adapter. Give --lora a file from llama.cpp's convert_lora_to_gguf.py.")
    for name, tensor in header.tensors.items():
        base, axis = text.header.tensors.get(name[: -len(".lora_a")]), int(name.endswith("_b"))
        fits = "blk." not in name or "_norm" in name or (base and base.length(axis) == tensor.length(axis))
        if not fits or header.text("general.architecture") != text.architecture:
            raise ModelError(
                f"The adapter {path} was not made for {text.header.path}: its tensor {name} does not fit. "
                "Give -m the model that it was trained on."
            )
    return header


def width_mismatch(text: TextModel, wanted: int, projector: Header, given: int) -> ModelError:
    return ModelError(
        f"The projector {projector.path} gives embeddings {given} wide, but {text.header.path} takes {wanted}. "
        "Give the projector that was published with this model."
    )


def _pair_for(header: Header, named: Header | None, label: str = "") -> Pair:
    if _is_projector(header):
        hint = "Swap -m and --mmproj" if named and not _is_projector(named) else "Give it with --mmproj"
        raise ModelError(f"{header.path} is a projector, not a language model. {hint}.")
    refuse_missing_family(header)
    if holds_encoder(header):
        # The engine reads an encoder only from a file of its own, and under other names than Ollama gives its tensors.
        entry = catalogue.nearest_to(header.text("general.architecture"), header.weight_bytes)
        raise ModelError(
            f"{label or header.path} is in Ollama's one-file format, with the image encoder inside the language model, "
            f"and only Ollama runs that. Use -m {entry.name} instead ({entry.description})."
        )
    text = TextModel(header)
    if named:
        return _checked(text, named)
    if label:
        return Pair(text, None, ModelError(f"{label} cannot see images. `vlmcli models` lists the models that can."))
    misses = []
    for folder in _folders_of(header.path):
        try:
            headers, faults = _headers_in(folder, but=header)
            return _pair_with_best(text, list(filter(_is_projector, headers)), faults)
        except ModelError as fault:
            misses.append(fault)
    return Pair(text, None, misses[0])


def _folders_of(path: Path) -> Iterator[Path]:
    """Its own, then that of each link on the way: in Hugging Face's cache the projector lies beside the last link."""
    yield path.parent
    if path.is_symlink():
        yield from _folders_of(path.parent / path.readlink())


def _is_projector(header: Header) -> bool:
    return header.text("general.architecture") == "clip" or "clip.has_vision_encoder" in header.values


def _checked(text: TextModel, header: Header) -> Pair:
    if not _is_projector(header):
        refuse_missing_family(header)
        raise ModelError(f"{header.path} is a language model, not a projector. Give the mmproj file with --mmproj.")
    family, model = family_of(header), text.header.path
    # Only the engine knows other projectors' widths, and other ways to widen the input.
    wanted = text.width * (1 + max((0, *text.header.integers(f"{text.architecture}.n_deepstack_layers"))))
    if family.output_width not in (0, wanted):
        raise width_mismatch(text, wanted, header, family.output_width)
    if missing := missing_tokens(text.header, family.required_tokens):
        raise ModelError(
            f"The projector {header.path} needs the tokens {', '.join(missing)}, which the vocabulary of {model} "
            "lacks. Give the projector that was published with this model."
        )
    return Pair(text, family)


def _headers_in(folder: Path, but: Header | None = None) -> tuple[list[Header], list[ModelError]]:
    """With `but`, only projectors are wanted, so files that are plainly other models need not be read."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".gguf" and path.name[0] != ".")
    except OSError as error:
        raise ModelError(f"Cannot list {folder}: {error.strerror}. Name the files with -m and --mmproj.") from None
    paths = [path for path in paths if not is_later_shard(path) and not (but and path == but.path)]
    headers, faults = [], []
    for path in paths:
        if but and not _may_be_projector(path):
            continue
        try:
            headers.append(read_header(path))
        except ModelError as fault:
            faults.append(fault)
    return headers, faults


def _is_gguf(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def _may_be_projector(path: Path) -> bool:
    """Reading a language model's whole header takes a walk through its vocabulary; its first keys tell enough."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(1 << 16)
        return b"clip." in start or b"tokenizer." not in start
    return True


def _pair_with_best(text: TextModel, projectors: list[Header], faults: list[ModelError]) -> Pair:
    pairs, misfits = [], []
    for header in projectors:
        try:
            pairs.append(_checked(text, header))
        except ModelError as fault:
            misfits.append(fault)
    if not pairs:
        raise next(iter(misfits + faults), None) or ModelError(
            f"No projector lies beside {text.header.path}, so it cannot see images. Give one with --mmproj."
        )
    likeness = [_likeness(text, pair.family) for pair in pairs]
    best = [pair for pair, score in zip(pairs, likeness, strict=True) if score == max(likeness)]
    if len(best) > 1:
        names = ", ".join(pair.family.header.path.name for pair in best)
        raise ModelError(f"Several projectors suit {text.header.path}: {names}. Choose one with --mmproj.")
    return best[0]


def _likeness(text: TextModel, family: Family) -> tuple[bool, bool, bool]:
    """Whether the widths seem to match, and whether the two carry one name in their headers and in their file names."""
    model, projector = text.header, family.header

    def words(header: Header) -> set[str]:
        found = re.split(r"[-. ]", header.path.stem.lower())
        return {word for word in found if word not in ("mmproj", "model") and not _WEIGHT_TYPE.fullmatch(word)}

    name = model.text("general.name")
    same_words = bool(words(model)) and words(model) == words(projector)
    same_width = bool(family.output_width) or projector.integer("clip.vision.projection_dim") == text.width
    return same_width, bool(name) and name == projector.text("general.name"), same_words


def _pair_in_folder(folder: Path, named: Header | None) -> Pair:
    headers, faults = _headers_in(folder)
    projectors = [named] if named else list(filter(_is_projector, headers))
    models = [header for header in headers if not _is_projector(header) and header.text("general.type") != "adapter"]
    if len(models) == 1:
        return _pair_for(models[0], named)
    pairs = []
    for header in models:
        try:
            pairs.append(_pair_with_best(TextModel(header), projectors, []))
        except ModelError as fault:
            faults.append(fault)
    if len(pairs) == 1:
        return pairs[0]
    if pairs:
        names = "; ".join(f"{pair.text.header.path.name} with {pair.family.header.path.name}" for pair in pairs)
        raise ModelError(f"{folder} holds several models: {names}. Choose one with -m.")
    if faults:
        raise faults[0]
    if unnamed := [path.name for path in sorted(folder.iterdir()) if path.suffix.lower() != ".gguf" and _is_gguf(path)]:
        names = ", ".join(unnamed)
        raise ModelError(f"{folder} holds GGUF files without that suffix: {names}. Give them with -m and --mmproj.")
    hint = f"Run `vlmcli convert {folder}` first" if any(folder.glob("*.safetensors")) else "Give a GGUF file with -m"
    raise ModelError(f"{folder} holds no GGUF language model. {hint}.")
