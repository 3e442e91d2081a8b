"""The model store and the cache delete only what vlmcli stored."""

import hashlib
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.batch.driving import write_pictures
from tests.models.stand_in_hub import running_hub
from tests.models.tiny_checkpoint import write_checkpoint
from tests.systems import needs_symlinks
from vlmcli.engine import store as cache
from vlmcli.engine.store import Store, make_key
from vlmcli.models import store
from vlmcli.models.pairing import open_pair


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("line", "code"),
    [("convert models/ft --name ft", 2), ("convert models/ft --name ft --overwrite", 2), ("models --remove ft", 4)],
)
def test_a_folder_that_was_put_into_the_store_stays(cli, monkeypatch, line, code):
    monkeypatch.setenv("VLMCLI_HOME", ".")
    os.mkdir("models")
    write_checkpoint(Path("models/ft"))
    Path("models/ft/manifest.json").write_text('{"version": 1, "sizes": {"model.safetensors": 1}}')
    before = files("models/ft")
    cli(*line.split(), expect=code)
    assert files("models/ft") == before


def test_files_that_were_added_to_a_stored_model_stay(cli, home):
    write_checkpoint(Path("ft"))
    cli("convert", "ft", "--name", "mine")
    (home / "models/mine/notes.txt").write_text("Mine")
    cli("convert", "ft", "--name", "mine", "--overwrite")
    assert store.find_stored("mine")
    cli("models", "--remove", "mine")
    assert files(home / "models/mine") == {"notes.txt": b"Mine"}


def test_a_pull_keeps_what_lies_in_its_folder(home, monkeypatch):
    (home / "models/acme--m").mkdir(parents=True)
    (home / "models/acme--m/m.gguf").write_bytes(b"mine")
    with running_hub(monkeypatch, home) as hub:
        hub.repos["acme/m"] = {"m.gguf": b"theirs"}
        assert store.pull("acme/m").model.read_bytes() == b"theirs"
    store.remove("acme/m")
    assert files(home / "models/acme--m") == {"m.old.gguf": b"mine"}


def test_convert_replaces_only_its_own_files(cli):
    write_checkpoint(Path("ft"))
    write_checkpoint(Path("other"))
    os.mkdir("out")
    Path("out/mmproj.gguf").write_text("Mine")
    assert "mmproj.gguf exists, and vlmcli did not" in cli("convert", "ft", "-o", "out", expect=2).err
    assert files("out") == {"mmproj.gguf": b"Mine"}
    cli("convert", "ft", "-o", "out", "--overwrite")
    os.chmod("out/model.gguf", 0o600)
    before = files("out")
    cli("convert", "ft", "-o", "out", "--type", "f16")
    assert files("out").keys() == before.keys() and files("out")["model.gguf"] != before["model.gguf"]
    assert os.name == "nt" or os.stat("out/model.gguf").st_mode & 0o777 == 0o600
    assert "another input" in cli("convert", "other", "-o", "out", expect=2).err


def test_a_batch_does_not_resume_with_a_replaced_model(cli):
    write_checkpoint(Path("ft"))
    write_pictures(Path("p"), 1)
    cli("convert", "ft", "--name", "mine")
    line = ["batch", "p", "-m", "mine", "-o", "r.jsonl"]
    cli(*line)
    write_pictures(Path("p"), 2)
    cli("convert", "ft", "--name", "mine", "--overwrite")
    assert "1 skipped" in cli(*line).err
    cli("convert", "ft", "--name", "mine", "--overwrite", "--type", "f16")
    assert "the files stored as mine were replaced" in cli(*line, expect=2).err


def test_plan_advises_a_dry_run_for_a_model_that_is_not_stored(cli):
    assert "`vlmcli pull smolvlm-500m --dry-run`" in cli("plan", "--size", "9x9", "-m", "smolvlm-500m", expect=4).err


@needs_symlinks
def test_a_linked_model_finds_the_projector_beside_its_target(tiny, tmp_path):
    for folder in ("links", "snapshot", "blobs"):
        (tmp_path / folder).mkdir()
    (tmp_path / "links/a.gguf").symlink_to(tiny.model)
    assert open_pair(tmp_path / "links/a.gguf", None).family.header.path == tiny.mmproj
    shutil.copy(tiny.model, tmp_path / "blobs/0a1b")
    shutil.copy(tiny.mmproj, tmp_path / "snapshot")
    (tmp_path / "snapshot/m.gguf").symlink_to("../blobs/0a1b")
    (tmp_path / "links/b.gguf").symlink_to("../snapshot/m.gguf")
    assert open_pair(tmp_path / "links/b.gguf", None).family.header.path.samefile(tmp_path / "snapshot/mmproj.gguf")


def fill(store, names, size=996):
    for name in names:
        store.put(make_key(name), size, lambda path: path.write_bytes(bytes(size)))
    return store.usage()[1]


def test_the_cache_deletes_only_its_entries(cli, home):
    (home / "cache").mkdir()
    mine = dict.fromkeys(("film.mkv.part", "x" * 64, hashlib.sha256(b"Mine").hexdigest()), b"Mine" * 9)
    for name, data in mine.items():
        (home / "cache" / name).write_bytes(data)
        os.utime(home / "cache" / name, (1, 1))
    assert 0 < fill(Store(home / "cache", 8000), range(20)) <= 8000
    assert "0 entries" in cli("cache", "clear").out
    assert files(home / "cache") == mine


def test_the_cache_gives_way_on_a_small_disk(tmp_path, monkeypatch):
    def free():
        folders = [folder for folder in (tmp_path, tmp_path / "cache") if folder.exists()]
        return 100_000 - sum(item.stat().st_size for folder in folders for item in os.scandir(folder) if item.is_file())

    store = Store(tmp_path / "cache", 1 << 30)
    assert fill(store, range(95)) == 95_000
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free()))
    store = Store(tmp_path / "cache", 1 << 30)
    for item in range(90):
        store.find(make_key(item))
        fill(store, [-item] if item > 20 else [])
        assert free() >= 1000
        (tmp_path / f"{item}.txt").write_bytes(bytes(1000))
    assert store.usage()[0] > 0


def test_a_run_keeps_the_cache_of_a_large_search_unless_the_limit_is_set(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SEARCH_LIMIT_BYTES", 80_000)
    assert fill(Store(tmp_path, 20_000, may_grow=True), range(50)) <= 20_000
    assert fill(Store(tmp_path, 80_000), range(50)) == 50_000
    assert fill(Store(tmp_path, 20_000, may_grow=True), ["run"]) == 51_000
    assert fill(Store(tmp_path, 20_000), ["set"]) <= 20_000
