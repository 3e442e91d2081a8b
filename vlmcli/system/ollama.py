"""Ollama's store, which is only ever read: `manifests/HOST/NAMESPACE/NAME/TAG` lists a model's files in `blobs/`."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from vlmcli.errors import ModelError

PREFIX = "ollama:"

_SYSTEM_STORES = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")
_USUAL_HOST, _USUAL_NAMESPACE, _USUAL_TAG = "registry.ollama.ai", "library", "latest"
_LAYER_TYPE = "application/vnd.ollama.image."
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")


def is_name(text: str) -> bool:
    return text.lower().startswith(PREFIX)


def stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'"):
        return [Path(os.path.expanduser(chosen))]
    return [Path(os.path.expanduser("~"), ".ollama", "models"), *map(Path, _SYSTEM_STORES)]


def manifests(*within: Path) -> Iterator[tuple[str, Path]]:
    """Each model's name as `-m` takes it, and its manifest. A store that cannot be listed has none."""
    for store in within or stores():
        for path in map(Path, sorted(glob.glob(os.path.join(glob.escape(str(store)), "manifests", *"****")))):
            yield _name(*path.parts[-4:]), path


def manifest_of(name: str) -> Path | None:
    """As in Ollama, the host, the namespace and the tag may be left out, and the case does not count."""
    *place, last = name[len(PREFIX) :].strip().lower().split("/")
    model, _, tag = last.partition(":")
    if len(place) > 2:
        return None
    host, namespace = (*(_USUAL_HOST, _USUAL_NAMESPACE)[: 2 - len(place)], *place)
    wanted = _name(host, namespace, model, tag or _USUAL_TAG)
    return next((path for found, path in manifests() if found.lower() == wanted), None)


def layers(manifest: Path) -> dict[str, list[Path]]:
    """The blobs of each kind, such as model, projector, adapter and system."""
    found: dict[str, list[Path]] = {}
    try:
        for layer in json.loads(manifest.read_bytes())["layers"] or ():
            digest = _DIGEST.fullmatch(layer["digest"])
            if digest is None:
                raise ValueError
            blob = manifest.parents[4] / "blobs" / f"sha256-{digest[1]}"
            found.setdefault(layer["mediaType"].removeprefix(_LAYER_TYPE), []).append(blob)
    except OSError as error:
        raise ModelError(f"Cannot read {manifest}: {error.strerror}. Ask for access to Ollama's folder.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError(f"Ollama's manifest {manifest} is damaged. Pull or create the model again.") from None
    return found


def _name(host: str, namespace: str, model: str, tag: str) -> str:
    place = [host, namespace] if host != _USUAL_HOST else [namespace] if namespace != _USUAL_NAMESPACE else []
    return PREFIX + "/".join([*place, model]) + ("" if tag == _USUAL_TAG else f":{tag}")
