"""Repos' GGUF files that other tools have downloaded: Hugging Face's client, llama.cpp and LM Studio. Only read."""

from __future__ import annotations

import glob
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vlmcli.errors import ModelError
from vlmcli.models.files import ModelFiles
from vlmcli.models.reader import read_header
from vlmcli.models.repo_files import choose_gguf, is_model_file, is_projector_name, quant_of, quant_rank

HUB_CACHE, LM_STUDIO = "Hugging Face's cache", "LM Studio's folder"


@dataclass(frozen=True)
class Copy:
    files: ModelFiles
    place: str


@dataclass(frozen=True)
class _Holding:
    """One tool's files of one repo. `folders` are its revisions, the newest last."""

    repo: str
    place: str
    folders: tuple[Path, ...]

    def files(self) -> dict[str, Path]:
        return {
            name.replace(os.sep, "/"): folder / name
            for folder in self.folders
            for name in glob.glob("**/*.[gG][gG][uU][fF]", root_dir=folder, recursive=True)
        }


def find_copy(repo: str, quant: str | None, *, needs_projector: bool = True) -> Copy | None:
    """The copy in the quantisation that a pull would prefer. One that is not whole is passed over."""
    held = [(one, _whole(one.files())) for one in _holdings() if one.repo.lower() == repo.lower()]
    return _choose(held, quant, needs_projector)


def vision_copies() -> dict[str, Copy]:
    """By the name that `-m` takes."""
    by_repo: defaultdict[str, list[tuple[_Holding, dict[str, Path]]]] = defaultdict(list)
    for one in _holdings():
        files = one.files()
        if any(map(is_projector_name, files)):
            by_repo[one.repo.lower()].append((one, _whole(files)))
    found: dict[ModelFiles, tuple[str, Copy]] = {}
    for held in by_repo.values():
        for name in sorted({name for _, files in held for name in files if is_model_file(name)}):
            # The quantisation names it, unless that leads to another file.
            for tag in filter(None, (quant_of(name), PurePosixPath(name).name)):
                copy = _choose(held, tag, True)
                if copy and copy.files.model.name == PurePosixPath(name).name:
                    found.setdefault(copy.files, (f"{held[0][0].repo}:{tag}", copy))
                    break
    return dict(found.values())


def _choose(held: list[tuple[_Holding, dict[str, Path]]], quant: str | None, needs_projector: bool) -> Copy | None:
    copies = []
    for one, files in held:
        with suppress(ModelError):  # It has other quantisations only.
            if (choice := choose_gguf(one.repo, list(files), quant)) and (choice[1] or not needs_projector):
                shards, projector = choice
                copy = Copy(ModelFiles(files[shards[0]], files[projector[0]] if projector else None), one.place)
                copies.append((quant_rank(shards[0]), copy))
    return min(copies, key=lambda ranked: ranked[0])[1] if copies else None


def _whole(files: dict[str, Path]) -> dict[str, Path]:
    whole = {}
    for name, path in files.items():
        with suppress(ModelError):
            read_header(path)
            whole[name] = path
    return whole


def _holdings() -> Iterator[_Holding]:
    for cache in _hub_caches():
        for folder in _folders(cache, "models--*--*"):
            current = _text(folder / "refs" / "main")
            revisions = sorted(
                _folders(folder, "snapshots/*"), key=lambda one: (one.name == current, one.stat().st_mtime)
            )
            yield _Holding("/".join(folder.name.split("--")[1:]), HUB_CACHE, tuple(revisions))
    for root in _lm_studio_folders():
        for folder in _folders(root, "*/*"):
            yield _Holding(f"{folder.parent.name}/{folder.name}", LM_STUDIO, (folder,))


def _hub_caches() -> list[Path]:
    """As the hub's client finds it, which takes too long to import for this; and llama.cpp's own, if that is set."""
    variables = os.environ
    home = variables.get("HF_HOME") or os.path.join(variables.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return [Path(os.path.expandvars(os.path.expanduser(one))) for one in (cache, variables.get("LLAMA_CACHE")) if one]


def _lm_studio_folders() -> list[Path]:
    """Its settings may move the models, and a file may point to another home."""
    if named := os.environ.get("VLMCLI_LMSTUDIO_MODELS"):
        return [Path(os.path.expanduser(named))]
    user = Path(os.path.expanduser("~"))
    moved = _text(user / ".lmstudio-home-pointer")
    homes = [Path(moved)] if moved else [user / ".lmstudio", user / ".cache" / "lm-studio"]
    folders = [home / "models" for home in homes]
    for home in homes:
        with suppress(ValueError, LookupError, TypeError):
            if chosen := json.loads(_text(home / "settings.json"))["downloadsFolder"]:
                folders.insert(0, Path(chosen))
    return list(dict.fromkeys(folders))


def _folders(root: Path, pattern: str) -> list[Path]:
    return [root / name for name in sorted(glob.glob(pattern, root_dir=root)) if os.path.isdir(root / name)]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except (OSError, ValueError):
        return ""
