import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest

from tests.models.stand_in_hub import running_hub
from tests.models.tiny_checkpoint import write_checkpoint
from vlmcli.errors import ModelError
from vlmcli.models import catalogue, store
from vlmcli.models.listing import list_models

REPO = {
    "README.md": b"about",
    "m-Q4_K_M.gguf": b"small",
    "Q8_0/m-Q8_0-00001-of-00002.gguf": b"first",
    "Q8_0/m-Q8_0-00002-of-00002.gguf": b"second",
    "mmproj-m-f16.gguf": b"projector",
}
SMOLVLM = catalogue.lookup("smolvlm-256m").repo


@pytest.fixture
def home(tmp_path):
    return tmp_path / "höme 家"


@pytest.fixture
def hub(monkeypatch, tmp_path, home):
    with running_hub(monkeypatch, home) as hub:
        hub.repos["acme/M"] = REPO
        hub.repos[SMOLVLM] = {path.name: path.read_bytes() for path in write_checkpoint(tmp_path / "tiny").iterdir()}
        yield hub


def stored_files(home):
    return sorted(path.name for path in home.rglob("*") if path.is_file() and path.suffix != ".lock")


def test_a_quantisation_comes_with_its_shards_and_projector(hub):
    files = store.pull("acme/M:Q8_0")
    assert (files.model.read_bytes(), files.mmproj.read_bytes()) == (b"first", b"projector")
    assert files.model.with_name("m-Q8_0-00002-of-00002.gguf").read_bytes() == b"second"
    assert len(hub.transfers) == 3
    assert store.find_stored("acme/M:Q4_K_M") is None


def test_a_stored_model_needs_no_hub_and_no_heavy_import(hub):
    with pytest.raises(ModelError, match="vlmcli pull acme/M"):
        store.pull("acme/M", offline=True)
    files = store.pull("acme/M")
    hub.repos.clear()
    assert store.pull("ACME/m", offline=True) == store.pull("acme/M") == files
    script = "import sys, vlmcli.models.store as s; s.pull('acme/M'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"huggingface_hub", "gguf", "numpy", "filelock"} & set(modules)


def test_a_checkpoint_is_converted_and_then_deleted(hub, home):
    files = store.pull("SmolVLM-256M")
    assert gguf.GGUFReader(files.mmproj).fields["clip.projector_type"].contents() == "idefics3"
    assert stored_files(home) == ["manifest.json", "mmproj.gguf", "model.gguf"]
    assert store.find_stored(SMOLVLM) == files


def test_a_checkpoint_converts_to_the_quantisation_asked_for(hub):
    assert gguf.GGUFReader(store.pull(f"{SMOLVLM}:F16").model).tensors[0].tensor_type.name == "F16"
    with pytest.raises(ModelError, match=r"Available: .*Q8_0"):
        store.pull(f"{SMOLVLM}:Q4_K_M")


def test_an_interrupted_conversion_does_not_download_again(hub):
    def interrupt(label, done, total):
        if label == "Converting":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.pull("smolvlm-256m", on_progress=interrupt)
    assert store.find_stored("smolvlm-256m") is None
    hub.transfers.clear()
    assert store.pull("smolvlm-256m").model.exists()
    assert hub.transfers == []


def test_another_kind_of_repo_is_refused_before_its_weights_are_fetched(hub, home):
    hub.repos["acme/other"] = {"config.json": b'{"model_type": "mllama"}', "model.safetensors": b"weights"}
    hub.repos["acme/empty"] = {"README.md": b"about"}
    with pytest.raises(ModelError, match="mllama"):
        store.pull("acme/other")
    with pytest.raises(ModelError, match="neither a GGUF model nor"):
        store.pull("acme/empty")
    assert hub.transfers == [("config.json", 0)]
    assert stored_files(home) == []


def test_a_second_pull_waits_for_the_first_and_downloads_nothing(hub):
    second_is_waiting = threading.Event()

    def on_progress(label, done, total):
        if label.startswith("Waiting"):
            second_is_waiting.set()
        assert second_is_waiting.wait(60)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: store.pull("acme/M", on_progress=on_progress), range(2))
    assert first == second
    assert len(hub.transfers) == 2


def test_the_store_can_be_moved(hub, home, tmp_path, monkeypatch):
    store.pull("acme/M")
    monkeypatch.setenv("VLMCLI_HOME", str(home.rename(tmp_path / "moved")))
    assert store.find_stored("acme/M").model.read_bytes() == b"small"


@pytest.mark.parametrize(
    ("name", "content"), [("m-Q4_K_M.gguf", b"cut"), ("manifest.json", b"{"), ("manifest.json", b'{"version": 1}')]
)
def test_a_damaged_model_is_pulled_again(hub, name, content):
    store.pull("acme/M").model.with_name(name).write_bytes(content)
    assert store.find_stored("acme/M") is None
    assert store.pull("acme/M").model.read_bytes() == b"small"


def test_a_newer_format_is_refused_and_left_alone(hub):
    manifest = store.pull("acme/M").model.with_name("manifest.json")
    manifest.write_text(json.dumps({"version": 2}))
    with pytest.raises(ModelError, match="newer vlmcli"):
        store.pull("acme/M")
    assert [listing.name for listing in list_models()] == catalogue.names()
    assert json.loads(manifest.read_text()) == {"version": 2}


def test_listing_and_removing(hub, home):
    assert not any(listing.stored for listing in list_models())
    files = store.pull("acme/M:Q8_0")
    store.pull("smolvlm-256m")
    listings = list_models()
    assert [listing.name for listing in listings if listing.stored] == ["smolvlm-256m", "acme/M:Q8_0"]
    assert (listings[-1].size, listings[-1].model, listings[-1].mmproj) == (20, files.model, files.mmproj)

    store.remove("acme/m:q8_0")
    store.remove("smolvlm-256m")
    assert stored_files(home) == []
    with pytest.raises(ModelError, match="is not in"):
        store.remove("smolvlm-256m")


def store_as_released(home, folder, name, repo):
    """A model as the first release left it."""
    folder = home / "models" / folder
    folder.mkdir(parents=True)
    (folder / "m.gguf").write_bytes(b"old")
    fields = {"name": name, "repo": repo, "revision": "c0ffee", "model": "m.gguf", "mmproj": None}
    (folder / "manifest.json").write_text(json.dumps({"version": 1, **fields, "sizes": {"m.gguf": 3}}))
    return folder / "m.gguf"


def test_a_model_stored_from_its_former_repo_is_kept(hub, home):
    repo = "ggml-org/granite-docling-258M-GGUF"
    path = store_as_released(home, "granite-docling-258m", "granite-docling-258m", repo)
    assert store.pull("granite-docling-258m").model == store.pull(f"{repo}:Q8_0").model == path
    assert store.find_stored(f"{repo}:F16") is None


def test_a_model_stored_before_it_had_a_catalogue_name_is_kept(hub, home):
    source = "unsloth/Qwen3.5-2B-GGUF:Q4_K_M"
    path = store_as_released(home, "unsloth--qwen3.5-2b-gguf--q4_k_m", source, source.split(":")[0])
    assert store.pull(source).model == store.pull("qwen3.5-2b").model == path
    assert [(one.name, one.model) for one in list_models() if one.stored] == [("qwen3.5-2b", path)]
    store.remove(source)
    assert stored_files(home) == []


def test_a_store_that_cannot_be_written_is_named(hub, home):
    home.write_text("a file where the folder should be")
    with pytest.raises(ModelError, match=r"Cannot write.*VLMCLI_HOME"):
        store.pull("acme/M")


@pytest.mark.parametrize("text", ["SmolVLM-500M", "a/b", "openbmb/MiniCPM-V-2_6-gguf:Q2_K", "a/b:m-f16.gguf"])
def test_model_names(text):
    assert store.is_model_name(text)


@pytest.mark.parametrize(
    "text", ["", "smol", "..", "../a", "./a", "/a/b", "a/b/c", "a/m.gguf", "a/b:", "a--b/c", "C:/m"]
)
def test_other_text_is_no_model_name(hub, text):
    assert not store.is_model_name(text)
    assert store.find_stored(text) is None
    for action in (store.pull, store.remove):
        with pytest.raises(ModelError, match="smolvlm-500m"):
            action(text)
