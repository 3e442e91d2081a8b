"""Folders as other tools write them."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from contextlib import closing

from tests.kit import projector, text_model
from tests.program import wait_for

_KINDS = {"model": "FROM", "projector": "FROM", "adapter": "ADAPTER", "system": "SYSTEM"}


def write_ollama_store(folder, models):
    """`models` gives each name its layers: a path, or text for `system`. The real ollama is used if on PATH."""
    store = folder / "models"
    if shutil.which("ollama"):
        _create_with_ollama(folder, store, models)
    else:
        for name, layers in models.items():
            lay_out(store, name, layers)
    return store


def lay_out(store, name, layers):
    """As `ollama create` does in version 0.24."""
    *place, last = name.split("/")
    model, _, tag = last.partition(":")
    manifest = store.joinpath("manifests", *("registry.ollama.ai", "library")[: 2 - len(place)], *place, model)
    for path in (manifest, store / "blobs"):
        path.mkdir(parents=True, exist_ok=True)
    listed = []
    for kind, source in layers.items():
        data = source.encode() if isinstance(source, str) else source.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        media_type = f"application/vnd.ollama.image.{kind}"
        listed.append({"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)})
    path = manifest / (tag or "latest")
    path.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))
    return path


def _create_with_ollama(folder, store, models):
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
    own = {"HOME": str(folder), "USERPROFILE": str(folder), "OLLAMA_MODELS": str(store), "OLLAMA_HOST": host}
    options = {"env": os.environ | own | {"OLLAMA_NO_CLOUD": "1"}, "cwd": folder}
    options |= {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def listens():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", int(host.split(":")[1]))) == 0

    with subprocess.Popen(["ollama", "serve"], **options) as server:
        try:
            wait_for(listens)
            for name, layers in models.items():
                (folder / "Modelfile").write_text("".join(f"{_KINDS[kind]} {one}\n" for kind, one in layers.items()))
                subprocess.run(["ollama", "create", name, "-f", "Modelfile"], check=True, **options)
        finally:
            server.terminate()


def write_one_file_model(path):
    """The encoder's tensors beside the language model's, as Ollama converts Gemma 3."""
    draft = text_model("gemma3")
    draft.tensors |= projector("gemma3").tensors
    return draft.write(path)


def contents(folder):
    """Changes if anything in the folder does."""
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in [folder, *folder.rglob("*")]}
