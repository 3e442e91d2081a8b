"""Which of a repo's files make up one model, judged by their names."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from vlmcli.errors import ModelError

_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(r"(?<![A-Z0-9])(?:(?:UD-)?[IT]?Q\d(?:_[A-Z0-9]+)*|BF16|FP?16|FP?32|MXFP4)(?![A-Z0-9])")
# Heads for speculative decoding, and calibration data. The case counts, as it does in llama.cpp.
_NOT_A_MODEL = re.compile("mtp-|dflash-|eagle3-|dspark-|imatrix")
_PREFERRED_QUANTS = ("Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q4_K_S", "Q4_0", "F16", "BF16", "F32")
_PREFERRED_PROJECTORS = ("Q8_0", "F16", "BF16", "F32")
_CHECKPOINT_FILE = re.compile(
    r"(config|preprocessor_config|tokenizer|tokenizer_config|chat_template)\.json|chat_template\.jinja"
    r"|model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json"
)


def checkpoint_files(files: Sequence[str]) -> list[str]:
    """What the converter reads, or nothing if the repo is not a safetensors checkpoint."""
    names = [name for name in files if _CHECKPOINT_FILE.fullmatch(name)]
    return names if "config.json" in names and any(name.endswith(".safetensors") for name in names) else []


def choose_gguf(repo: str, files: Sequence[str], quant: str | None) -> tuple[list[str], list[str]] | None:
    """The model's shards and its projector's, each in order, or None if the repo has no GGUF model."""
    groups: dict[str, list[str]] = {}
    for name in sorted(files):
        # The last part of a name becomes a file name here, so it must not be a path on any system.
        if name.lower().endswith(".gguf") and not re.search(r"[\\:]", name):
            groups.setdefault(_SHARD.sub("", name), []).append(name)
    projectors = [name for name in groups if is_projector_name(name)]
    models = [name for name in groups if is_model_file(name) or (_is_named(name, quant) and name not in projectors)]
    if not models:
        return None
    model = _choose_model(repo, models, quant)
    shards = _whole(repo, groups[model])
    return shards, _whole(repo, groups[_choose_projector(projectors, model)]) if projectors else []


def is_projector_name(name: str) -> bool:
    return bool(re.search("mmproj|projector", name, re.IGNORECASE))


def is_model_file(name: str) -> bool:
    return not is_projector_name(name) and not _NOT_A_MODEL.search(_file_name(name))


def quant_rank(name: str) -> int:
    """Lower for the file that is taken first when no quantisation is asked for."""
    return _rank(quant_of(name), _PREFERRED_QUANTS)


def quant_of(name: str) -> str:
    labels = _QUANT.findall(name.upper())
    return re.sub("^FP", "F", labels[-1]) if labels else ""


def _file_name(name: str) -> str:
    return PurePosixPath(name).name


def _rank(quant: str, preferred: Sequence[str]) -> int:
    plain = quant.removeprefix("UD-")
    return preferred.index(plain) if plain in preferred else len(preferred)


def _is_named(name: str, wanted: str | None) -> bool:
    return wanted is not None and wanted.upper() == _file_name(name).upper()


def _words(name: str) -> set[str]:
    return set(re.split(r"[-./]", name.upper()))


def _choose_model(repo: str, models: list[str], quant: str | None) -> str:
    if quant is None:
        wanted = min(map(quant_of, models), key=lambda label: _rank(label, _PREFERRED_QUANTS)).removeprefix("UD-")
    else:
        wanted = re.sub(r"^FP(?=\d+$)", "F", quant.upper())
    # As in llama.cpp, a tag is any whole part of a name: Q4_K_M finds UD-Q4_K_M, and F16 does not find BF16.
    tag = re.compile(rf"(^|[-./]){re.escape(wanted)}[.-]", re.IGNORECASE)
    matches = [name for name in models if _is_named(name, wanted) or wanted == quant_of(name) or tag.search(name)]
    if not matches:
        available = sorted({quant_of(name) or _file_name(name) for name in models})
        raise ModelError(f"{repo} has no {quant} model. Available: {', '.join(available)}.")
    # Of a file and its variants, whose names add words such as UD, the plain one is meant.
    matches = [name for name in matches if not any(_words(other) < _words(name) for other in matches)]
    if len(matches) > 1:
        raise ModelError(
            f"{repo} has several models that match: {', '.join(matches)}. "
            f"Name one, as in {repo}:{_file_name(matches[0])}"
        )
    return matches[0]


def _choose_projector(projectors: list[str], model: str) -> str:
    """A repo may hold several models, so the nearest folder counts first, then the name, then the quantisation."""

    def bare(name: str) -> str:
        return re.sub(r"MMPROJ|PROJECTOR|MODEL|GGUF|[\W_]", "", _QUANT.sub("", name.upper()))

    folders = list(PurePosixPath(model).parents)

    def order(name: str) -> tuple[int, float, int]:
        folder = PurePosixPath(name).parent
        distance = folders.index(folder) if folder in folders else len(folders)
        likeness = difflib.SequenceMatcher(None, bare(name), bare(model)).ratio()
        return distance, -likeness, _rank(quant_of(name), (quant_of(model), *_PREFERRED_PROJECTORS))

    return min(projectors, key=order)


def _whole(repo: str, names: list[str]) -> list[str]:
    """All the files of one model, which a repo may hold both in one piece and in shards."""
    if single := [name for name in names if not _SHARD.search(name)]:
        return single
    count = max(int(_SHARD.findall(names[0])[0]), 1)
    shards = [_SHARD.sub(f"-{number:05}-of-{count:05}", names[0]) for number in range(1, count + 1)]
    for shard in shards:
        if shard not in names:
            raise ModelError(f"{repo} lacks the shard {shard}. Choose another quantisation or repo.")
    return shards
