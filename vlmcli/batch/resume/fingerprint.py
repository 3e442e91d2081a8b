"""What decides a batch's answers, in a form that a later run can compare."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlmcli.batch.resume.recipe import UNNAMED_SETTINGS
from vlmcli.settings import BINDING_SETTINGS, Settings
from vlmcli.system import ollama

Fingerprint = dict[str, Any]

_LONGEST_VALUE = 40
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16


def fingerprint(settings: Settings, prompts: Sequence[str], *, remote: bool = False) -> Fingerprint:
    """Only what differs from its default, so that a new setting leaves old results valid. Downloads nothing.

    With `remote`, the model's files may exist only on other machines.
    """
    usual = Settings(**UNNAMED_SETTINGS)
    chosen = {name: value for name in BINDING_SETTINGS if (value := getattr(settings, name)) != getattr(usual, name)}
    if "lora" in chosen:
        chosen["lora"] = [_content(Path(name).expanduser()) for name in settings.lora]
    short = {name: _shortened(value) for name, value in chosen.items()}
    return _model(settings, remote) | {"prompt": digest(json.dumps(sorted(prompts)).encode())} | short


def difference_of(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """The first thing in which two records' `batch` fields differ, as in "another prompt"."""
    before, now = stored.get("recipe", {}), wanted.get("recipe", {})
    what = _difference(stored["settings"], wanted["settings"])
    if what or before == now:
        return what
    return _difference(before.get("settings", {}), now.get("settings", {})) or "another release's prompts"


def _difference(stored: Fingerprint, wanted: Fingerprint) -> str | None:
    same_files = stored != wanted and _files(stored) and _files(stored) == _files(wanted)
    for name in () if stored == wanted else (*wanted, *stored):
        before, now = stored.get(name, "the default"), wanted.get(name, "the default")
        if same_files and name in ("model", "mmproj", "weights"):
            continue
        if name == "weights":  # Known only where the model was on the disk.
            if before != now and name in stored and name in wanted:
                return f"another --model (the files stored as {wanted['model']} were replaced)"
        elif before != now and not (name == "model" and _canonical(str(before)) == _canonical(str(now))):
            flag = name.replace("_", "-")
            return "another prompt" if name == "prompt" else f"another --{flag}{_contrast(before, now)}"
    return None


def _contrast(before: object, now: object) -> str:
    """The two values as they were typed, unless one is known only by its hash."""
    shown = [",".join(map(str, value)) if isinstance(value, list) else str(value) for value in (before, now)]
    return "" if any(re.match(r"(file )?[0-9a-f]{12}\b", one) for one in shown) else " ({}, not {})".format(*shown)


def _files(bound: Fingerprint) -> list[str]:
    """The contents of the model, its projector and Ollama's adapters, if they are known. Any name may lead to them."""
    files = str(bound.get("weights", bound.get("model"))).split(", ")
    if "mmproj" in bound:
        files[1:2] = [bound["mmproj"]]
    return files if files[0].startswith("file ") else []


@functools.lru_cache(maxsize=8)
def _canonical(model: str) -> str:
    """A repo may have joined the catalogue since."""
    from vlmcli.models.catalogue import canonical_name

    return canonical_name(model)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _shortened(value: object) -> object:
    text = json.dumps(value, default=str)
    return json.loads(text) if len(text) <= _LONGEST_VALUE else digest(text.encode())


def _model(settings: Settings, remote: bool) -> Fingerprint:
    from vlmcli.models import catalogue, store
    from vlmcli.models.locate import locate

    name = settings.model or catalogue.DEFAULT_MODEL
    entry, is_here = catalogue.lookup(name), os.path.exists(os.path.expanduser(name))
    if ollama.is_name(name) and not is_here and (ollama.manifest_of(name) or not remote):
        pair = locate(settings, download=False)
        headers = pair.text.header, pair.family.header, *pair.adapters
        return {"model": name, "weights": ", ".join(_content(header.path) for header in headers)}
    if (entry and not any(Path(name).glob("*.gguf"))) or (not is_here and (store.is_model_name(name) or remote)):
        named = {"model": entry.name if entry else name}
        stored = store.find_stored(name)
        copy = None if stored else store.find_elsewhere(name, needs_projector=not settings.mmproj)
        if files := copy.files if copy else None if entry else stored:  # The name may be given to other files later.
            named["weights"] = ", ".join(_content(path) for path in (files.model, files.mmproj) if path)
        return named | ({"mmproj": _content(Path(settings.mmproj).expanduser())} if settings.mmproj else {})
    pair = locate(settings, download=False)
    return {"model": _content(pair.text.header.path), "mmproj": _content(pair.family.header.path)}


def _content(path: Path) -> str:
    """Samples from all over the file: a copy is the same model, and a fine-tune under the same name is not."""
    try:
        with path.open("rb") as file:
            size, samples = file.seek(0, os.SEEK_END), []
            for index in range(_SAMPLES + 1):
                file.seek(max(0, size - _SAMPLE_BYTES) * index // _SAMPLES)
                samples.append(file.read(_SAMPLE_BYTES))
    except OSError:
        return path.name
    return "file " + digest(b"".join(samples) + str(size).encode())
