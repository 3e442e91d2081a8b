import pytest

from tests.models.tiny_checkpoint import write_checkpoint
from vlmcli.errors import ModelError
from vlmcli.models import catalogue, store
from vlmcli.models.convert import convert_checkpoint
from vlmcli.settings import Settings, recipes
from vlmcli.settings.tasks import task_names


def test_an_entry_is_found_by_name_or_source_in_any_case():
    assert catalogue.DEFAULT_MODEL in catalogue.names()
    for entry in catalogue.entries():
        assert catalogue.lookup(entry.name.upper()) == catalogue.lookup(entry.source.lower()) == entry
    assert catalogue.lookup("smolvlm") is None


def test_every_entry_names_a_well_formed_repo():
    assert all(store.is_model_name(f"{entry.repo}:OTHER") for entry in catalogue.entries())


def test_the_strongest_model_that_fits_grows_with_the_memory():
    chosen = [catalogue.strongest_that_fits(mib << 20) for mib in (100, 500, 1000, 2000, 64000)]
    assert [entry and entry.name for entry in chosen[:2]] == [None, "smolvlm-256m"]
    assert [entry.strength for entry in chosen[1:]] == sorted({entry.strength for entry in chosen[1:]})
    assert all(entry.ram_mib <= mib for entry, mib in zip(chosen[1:], (500, 1000, 2000, 64000), strict=True))


def test_every_recipe_serves_a_catalogue_model_and_holds_valid_settings():
    found = [recipes.recipe_for(name) for name in catalogue.names()]
    assert len({repr(recipe) for recipe in found}) == len(recipes.read_catalogue()["recipes"]) + 1
    for recipe in found:
        Settings().updated(recipe.settings).checked()
        assert recipe.tasks.keys() <= set(task_names())


@pytest.mark.parametrize(
    "model", ["Granite-Docling-258M", "ggml-org/granite-docling-258M-GGUF:F16", "x/granite_docling_Q8_0.gguf"]
)
def test_a_model_has_its_recipe_under_any_name(model):
    assert (recipes.recipe_for(model).output, recipes.recipe_for(model).settings["special"]) == ("doctags", True)


def test_a_file_is_known_by_the_name_in_its_header(tmp_path):
    convert_checkpoint(write_checkpoint(tmp_path / "my-docling-tune"), tmp_path / "out")
    assert recipes.recipe_for(str(tmp_path / "out")).output == "doctags"
    assert recipes.recipe_for(str(tmp_path / "out" / "model.gguf")).output == "doctags"


@pytest.mark.parametrize("model", [None, "smolvlm-500m", "Qwen3.5-2B.gguf", "docling/other.gguf", "a\0b", "x" * 5000])
def test_other_models_keep_the_defaults(model):
    assert recipes.recipe_for(model) == recipes.Recipe()


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    (tmp_path / "catalogue.toml").write_text("version = 2")
    monkeypatch.setattr(recipes, "shipped_file", tmp_path.joinpath)
    with pytest.raises(ModelError, match="Upgrade vlmcli"):
        recipes.read_catalogue.__wrapped__()


@pytest.mark.parametrize(
    ("architecture", "gib", "name"),
    [
        ("gemma3", 3, "gemma-3-4b"),
        ("gemma3", 8, "gemma-3-12b"),
        ("qwen3vlmoe", 18, "qwen3-vl-8b"),
        ("new", 6, "qwen3.5-9b"),
    ],
)
def test_an_entry_of_the_same_family_and_size_stands_in_for_ollamas_one_file(architecture, gib, name):
    assert catalogue.nearest_to(architecture, gib << 30).name == name


def test_every_entry_has_figures_for_its_time():
    assert set(recipes.read_catalogue()["work"]) == set(catalogue.names())
