"""Models in Ollama's store, Hugging Face's cache and LM Studio's folder."""

import json
import shutil

import pytest
from huggingface_hub import hf_hub_download

from tests.asking import ask, noise, scores
from tests.kit import lora_for, make_pair, text_model
from tests.models.other_tools import contents, lay_out, write_ollama_store, write_one_file_model
from tests.models.stand_in_hub import running_hub
from tests.program import vlmcli
from vlmcli.batch.resume.fingerprint import difference_of, fingerprint
from vlmcli.errors import ModelError
from vlmcli.models import store
from vlmcli.models.listing import list_models
from vlmcli.models.locate import locate
from vlmcli.settings import Settings
from vlmcli.settings.recipes import recipe_for


@pytest.fixture(scope="module")
def ollama_store(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("ollama")
    pair = {"model": tiny.model, "projector": tiny.mmproj}
    models = {
        "tiny": pair,
        "Me/Eye:Q8": pair | {"system": "Be brief."},
        "hf.co/acme/tiny-GGUF:Q4_K_M": pair,
        "tuned:1b": pair | {"adapter": lora_for(text_model("qwen2vl")).write(folder / "lora.gguf")},
        "words": {"model": text_model("llama").write(folder / "words.gguf")},
        "gemma3:4b": {"model": write_one_file_model(folder / "one.gguf")},
    }
    return write_ollama_store(folder, models)


@pytest.fixture
def ollama(ollama_store, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama_store))
    before = contents(ollama_store)
    yield ollama_store
    assert contents(ollama_store) == before


@pytest.fixture
def lm_studio(tmp_path, monkeypatch, tiny):
    """`lm_studio("a/b", "x-Q8_0.gguf", "mmproj.gguf")` puts files there, and returns their folder."""
    monkeypatch.setenv("VLMCLI_LMSTUDIO_MODELS", str(tmp_path / "lm studio"))

    def put(repo, *names):
        folder = tmp_path / "lm studio" / repo
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(tiny.mmproj if "mmproj" in name else tiny.model, folder / name)
        return folder

    return put


@pytest.fixture
def hub(tmp_path, monkeypatch, home, tiny):
    """A hub whose repo acme/tiny the real client has put into its cache, in Q8_0."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    with running_hub(monkeypatch, home) as hub:
        model, projector = tiny.model.read_bytes(), tiny.mmproj.read_bytes()
        hub.repos["acme/tiny"] = {"tiny-Q8_0.gguf": model, "tiny-F16.gguf": model, "mmproj-tiny.gguf": projector}
        for name in ("tiny-Q8_0.gguf", "mmproj-tiny.gguf"):
            hf_hub_download("acme/tiny", name, cache_dir=tmp_path / "hub")
        hub.transfers.clear()
        before = contents(tmp_path / "hub")
        yield hub
        assert contents(tmp_path / "hub") == before


def found(name, **options):
    return locate(Settings(model=str(name), **options), download=False)


def refusal(name):
    with pytest.raises(ModelError) as caught:
        _ = found(name).family
    return str(caught.value)


def others():
    return {one.name: one for one in list_models(1 << 40) if one.place}


def test_each_vision_model_is_listed_under_a_name_that_runs(ollama, hub, lm_studio):
    lm_studio("maker/eye-GGUF", "eye-Q4_K_M.gguf", "eye-Q6_K.gguf", "eye.gguf", "mmproj-eye-F16.gguf")
    lm_studio("maker/words-GGUF", "words-Q4_K_M.gguf")
    listed = others()
    assert set(listed) == {
        *("ollama:tiny", "ollama:Me/Eye:Q8", "ollama:hf.co/acme/tiny-GGUF:Q4_K_M", "ollama:tuned:1b"),
        *("ollama:gemma3:4b", "acme/tiny:Q8_0"),
        *("maker/eye-GGUF:Q4_K_M", "maker/eye-GGUF:Q6_K", "maker/eye-GGUF:eye.gguf"),
    }
    assert listed.pop("ollama:gemma3:4b").fits is False
    for name, one in listed.items():
        pair = found(name)
        assert (pair.text.header.path, pair.family.header.path, one.fits) == (one.model, one.mmproj, True)


def test_the_table_says_where_a_model_is_and_why_one_cannot_run(tmp_path, tiny):
    lay_out(tmp_path, "tiny", {"model": tiny.model, "projector": tiny.mmproj})
    lay_out(tmp_path, "gemma3", {"model": write_one_file_model(tmp_path / "one.gguf")})
    lines = vlmcli("models", env={"OLLAMA_MODELS": str(tmp_path)}).out.splitlines()
    assert [line for line in lines if line.startswith("ollama:tiny ") and line.endswith("Ollama's store")]
    assert "one-file format" in lines[-1]


def test_an_ollama_model_answers_as_its_files_do_and_keeps_its_adapter(ollama, tiny, home):
    def scored(model):
        return scores(ask(tiny, [noise()], model=model, mmproj=None, top_logprobs=3, max_tokens=1))

    assert scored("ollama:tiny") == pytest.approx(scored(str(tiny.model)), abs=1e-3)
    assert scored("ollama:tuned:1b") != pytest.approx(scored("ollama:tiny"), abs=1e-3)
    assert not (home / "models").exists()


def test_ollama_names_are_read_as_ollama_reads_them(ollama):
    spellings = ("ollama:tiny:latest", "Ollama:TINY", "ollama:library/tiny", "ollama:registry.ollama.ai/library/tiny")
    assert {found(name).text.header.path for name in spellings} == {found("ollama:tiny").text.header.path}
    assert "--system-prompt" in found("ollama:me/eye:q8").origin_notices[0]
    assert not found("ollama:me/eye:q8", system_prompt="Mine").origin_notices


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ollama:gemma3:4b", "one-file format, with the image encoder inside"),
        ("ollama:gemma3:4b", "Use -m gemma-3-4b instead"),
        ("ollama:words", "ollama:words cannot see images"),
        ("ollama:tuned", "Did you mean ollama:tuned:1b?"),
        ("tuned:1b", "Did you mean ollama:tuned:1b?"),
        ("ollama:../../x/y", "Ollama has no model"),
        ("ollama:", "Ollama has no model"),
    ],
)
def test_what_cannot_run_gets_advice_that_works(ollama, name, words):
    assert words in refusal(name)


def test_ollamas_folders_and_blobs_can_be_given_by_path(ollama):
    for folder in (ollama, ollama / "blobs", ollama / "manifests"):
        assert "Give a model by its name: ollama:" in refusal(folder)
    named = found("ollama:tiny")
    assert found(named.text.header.path).family.header.path == named.family.header.path
    assert "one-file format" in refusal(others()["ollama:gemma3:4b"].model)


def test_blobs_without_their_manifests_are_still_known_as_gguf(ollama, tmp_path):
    assert "Give them with -m and --mmproj" in refusal(shutil.copytree(ollama / "blobs", tmp_path / "blobs"))


def test_an_ollama_model_has_the_recipe_that_its_header_names(tmp_path, monkeypatch):
    draft = text_model("llama")
    draft.keys = {"general.name": "Granite Docling 258M"} | draft.keys
    lay_out(tmp_path, "mine", {"model": draft.write(tmp_path / "a.gguf")})
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    assert recipe_for("ollama:mine").output == "doctags"


def test_a_damaged_ollama_model_hides_no_other(tmp_path, monkeypatch, tiny):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    assert "Set OLLAMA_MODELS" in refusal("ollama:good")
    lay_out(tmp_path, "good", {"model": tiny.model, "projector": tiny.mmproj})
    lay_out(tmp_path, "cut", {"model": tiny.model}).write_text('{"layers": [{')
    lay_out(tmp_path, "cloud", {}).write_text('{"layers": null}')
    for name, digest in (("gone", "sha256:" + "0" * 64), ("stray", "sha256:../../x")):
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": digest}
        lay_out(tmp_path, name, {}).write_text(json.dumps({"layers": [layer]}))
    assert list(others()) == ["ollama:good"]
    for name, words in (("cut", "damaged"), ("stray", "damaged"), ("cloud", "cloud"), ("gone", "is missing")):
        assert words in refusal(f"ollama:{name}")


def test_a_cached_repo_runs_in_place_with_a_notice(hub, picture, home):
    done = vlmcli("run", picture(), "-m", "Acme/Tiny", "-n", 1, "--json")
    assert done.record["model"]["path"].endswith("tiny-Q8_0.gguf")
    assert done.err.count("runs from Hugging Face's cache") == 1
    assert "runs from Hugging Face's cache" in done.record["notices"][0]
    assert hub.transfers == [] and not (home / "models").exists()


def test_the_store_comes_first_and_a_quantisation_that_no_copy_has_is_downloaded(hub, home):
    assert home in locate(Settings(model="acme/tiny:F16"), download=True).text.header.path.parents
    assert store.pull("acme/tiny").model == found("acme/tiny").text.header.path


def test_the_order_of_quantisations_holds_across_tools_and_passes_over_broken_copies(hub, lm_studio):
    folder = lm_studio("acme/tiny", "tiny-F16.gguf", "tiny-Q4_K_M.gguf", "mmproj-tiny.gguf")
    assert found("acme/tiny").text.header.path == folder / "tiny-Q4_K_M.gguf"
    (folder / "tiny-Q4_K_M.gguf").write_bytes((folder / "tiny-F16.gguf").read_bytes()[:-100])
    assert found("acme/tiny").text.header.path.name == "tiny-Q8_0.gguf"
    (folder / "mmproj-tiny.gguf").unlink()
    assert "not downloaded yet" in refusal("acme/tiny:F16")


def test_a_catalogue_name_finds_its_repo_wherever_lm_studio_is_set_to_keep_it(tmp_path, monkeypatch, lm_studio):
    folder = lm_studio("ggml-org/gemma-3-4b-it-GGUF", "gemma-3-4b-it-Q4_K_M.gguf", "mmproj-model-f16.gguf")
    monkeypatch.delenv("VLMCLI_LMSTUDIO_MODELS")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    usual = shutil.copytree(tmp_path / "lm studio", tmp_path / ".lmstudio/models")
    assert usual in found("gemma-3-4b").text.header.path.parents
    (tmp_path / ".lmstudio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "lm studio")}))
    assert found("gemma-3-4b").text.header.path.parent == folder


def test_nothing_of_another_tool_is_removed(ollama, hub):
    for name in ("ollama:tiny", "acme/tiny:Q8_0"):
        with pytest.raises(ModelError, match=r"Ollama's to pull and to remove|removes nothing"):
            store.remove(name)


def test_a_batch_compares_such_files_by_content(ollama, lm_studio, tiny, tmp_path):
    def bound(model):
        return {"settings": fingerprint(Settings(model=str(model)), ["What?"])}

    folder = lm_studio("ggml-org/gemma-3-4b-it-GGUF", "gemma-Q4_K_M.gguf", "mmproj.gguf")
    begun = {name: bound(name) for name in ("ollama:tiny", "ollama:Me/Eye:Q8", "gemma-3-4b", tiny.model)}
    assert {difference_of(one, other) for one in begun.values() for other in begun.values()} == {None}
    assert "another --model" in difference_of(begun["ollama:tiny"], bound("ollama:tuned:1b"))
    shutil.copy(make_pair(tmp_path / "other", text={"seed": 5}).model, folder / "gemma-Q4_K_M.gguf")
    assert "were replaced" in difference_of(begun["gemma-3-4b"], bound("gemma-3-4b"))
