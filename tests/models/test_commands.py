"""`pull --dry-run`, `convert` and `models`, as a user runs them."""

import json

import pytest

from tests.models.stand_in_hub import running_hub
from tests.models.tiny_checkpoint import write_checkpoint
from tests.program import vlmcli
from vlmcli.errors import ModelError, UsageError
from vlmcli.models import fetch, local, store
from vlmcli.models.locate import locate
from vlmcli.models.reader import read_header
from vlmcli.settings import Settings

MIB = 1 << 20


@pytest.fixture
def hub(monkeypatch, home, tiny):
    with running_hub(monkeypatch, home) as hub:
        # Bytes after the last tensor make the download far larger than its headers.
        model = tiny.model.read_bytes() + bytes(20 * MIB)
        hub.repos["acme/tiny"] = {"tiny-Q8_0.gguf": model, "mmproj-tiny.gguf": tiny.mmproj.read_bytes()}
        yield hub


def test_a_dry_run_gives_the_plan_of_the_real_files_from_their_headers(hub, tiny):
    preview = vlmcli("pull", "acme/tiny", "--dry-run", "--size", "640x480", "--ram", "1G", "--json").record
    assert preview["download_bytes"] == sum(map(len, hub.repos["acme/tiny"].values()))
    assert hub.sent_bytes <= 2 * MIB
    assert store.find_stored("acme/tiny") is None
    real = vlmcli("plan", *tiny.flags, "--size", "640x480", "--ram", "1G", "--json").record
    for record in (real, preview["plan"]):
        del record["memory"]["parts"]["processes"]  # The hub's client is loaded in one of them.
    assert preview["plan"]["images"] == real["images"]
    assert preview["plan"]["memory"]["parts"] == real["memory"]["parts"]


def test_a_dry_run_that_does_not_fit_still_gives_the_download(hub):
    assert "The download is 2" in vlmcli("pull", "acme/tiny", "--dry-run", "--ram", "20M", expect=5).err


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_header_is_read_until_it_is_whole(hub, tiny, monkeypatch, honours_ranges):
    hub.honours_ranges = honours_ranges
    monkeypatch.setattr(fetch, "_HEADER_GUESSES_BYTES", (100, 1000, 3000, MIB))
    with store.preview("acme/tiny") as (files, _):
        assert read_header(files.model).tensors == read_header(tiny.model).tensors
    assert not files.model.exists()


def test_a_checkpoint_is_previewed_without_its_weights(hub, tmp_path):
    hub.repos["acme/tune"] = {path.name: path.read_bytes() for path in write_checkpoint(tmp_path / "tune").iterdir()}
    with store.preview("acme/tune") as (files, download_bytes):
        sizes = files.model.stat().st_size, files.mmproj.stat().st_size
    assert download_bytes == sum(map(len, hub.repos["acme/tune"].values())) > 10 * hub.sent_bytes
    pulled = store.pull("acme/tune")
    assert sizes == (pulled.model.stat().st_size, pulled.mmproj.stat().st_size)
    with store.preview("acme/tune", offline=True) as found:
        assert found == (pulled, 0)


def test_a_converted_model_goes_by_its_short_name(tmp_path):
    folder = write_checkpoint(tmp_path / "tune")
    stored = vlmcli("convert", folder / "model.safetensors", "--name", "Mine", "--json").record
    assert str(locate(Settings(model="mine"), download=False).text.header.path) == stored["model"]
    assert not list(folder.glob("*.gguf"))
    *catalogued, mine = vlmcli("models", "--ram", "500M", "--json").record
    assert (mine["name"], mine["description"], mine["stored"], mine["tested"]) == (
        "Mine",
        "Added from tune",
        True,
        False,
    )
    assert [one["fits"] for one in catalogued] == [one["ram_bytes"] <= 500 * MIB for one in catalogued]
    assert {one["fits"] for one in catalogued} == {True, False}
    assert all(one["download_bytes"] and one["good_for"] and one["licence"] for one in catalogued)
    store.remove("mine")
    assert not store.is_model_name("mine")


def test_gguf_files_are_stored_as_they_are(tiny):
    def add(name, **options):
        return store.add(name, "here", lambda folder: local.copy_pair(tiny.model, folder), **options)

    files = add("mine")
    assert (files.model.read_bytes(), files.mmproj.read_bytes()) == (tiny.model.read_bytes(), tiny.mmproj.read_bytes())
    for name, message in (("MINE", "--overwrite"), ("smolvlm-256m", "catalogue"), ("../a", "word"), ("a.gguf", "word")):
        with pytest.raises(UsageError, match=message):
            add(name)
    assert add("mine", overwrite=True) == files
    assert locate(Settings(model="mine"), download=False).name == "mine"
    files.model.unlink()
    with pytest.raises(ModelError, match="convert --name mine --overwrite"):
        store.pull("mine")


def test_run_and_convert_do_not_send_the_user_in_a_circle(tmp_path, tiny):
    def refusal(path):
        with pytest.raises(ModelError) as caught:
            locate(Settings(model=str(path)), download=False)
        return str(caught.value)

    folder = write_checkpoint(tmp_path / "my tune")
    assert f"`vlmcli convert '{folder}'`" in refusal(folder) == refusal(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen3_5"}))
    assert "Use a GGUF repo" in refusal(folder) and "`vlmcli convert" not in refusal(folder)
    assert "Give it with -m" in vlmcli("convert", tiny.model.parent, expect=2).err
