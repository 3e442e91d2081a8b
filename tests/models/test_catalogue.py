import pytest

from vlmcli.errors import ModelError
from vlmcli.models import catalogue, store


def test_an_entry_is_found_by_name_or_source_in_any_case():
    assert catalogue.DEFAULT_MODEL in catalogue.names()
    for entry in catalogue.entries():
        assert catalogue.lookup(entry.name.upper()) == catalogue.lookup(entry.source.lower()) == entry
    assert catalogue.lookup("smolvlm") is None


def test_every_entry_names_a_well_formed_repo():
    assert all(store.is_model_name(f"{entry.repo}:OTHER") for entry in catalogue.entries())


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    (tmp_path / "catalogue.toml").write_text("version = 2")
    monkeypatch.setattr(catalogue, "shipped_file", tmp_path.joinpath)
    with pytest.raises(ModelError, match="Upgrade vlmcli"):
        catalogue.entries.__wrapped__()
