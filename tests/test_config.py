import re

import pytest

from tests.program import vlmcli
from vlmcli.errors import InputError, UsageError
from vlmcli.settings import Settings
from vlmcli.settings.config import config_file, load_settings
from vlmcli.system import paths
from vlmcli.system.units import GIB, Amount


@pytest.fixture
def config(home):
    return lambda text, encoding="utf-8": (home / "config.toml").write_bytes(text.encode(encoding))


def test_without_any_source_the_defaults_hold():
    assert load_settings({"temp": None}) == Settings()


def test_flag_then_variable_then_file_then_default(config, monkeypatch):
    config("seed = 1\ntop-k = 1\nthreads = 1\noffline = true")
    for name, value in {"SEED": "2", "TOP_K": "2", "OFFLINE": "0", "THREADS": "", "NO_SUCH_SETTING": "1"}.items():
        monkeypatch.setenv(f"VLMCLI_{name}", value)
    assert load_settings({"seed": 3, "top_k": None}) == Settings(seed=3, top_k=2, threads=1, offline=False)


def test_the_program_follows_the_same_order(config, tiny):
    config(f"model = '{tiny.model}'\nram = '1G'\nimage-max-tokens = 4")
    env = {"VLMCLI_RAM": "2G", "VLMCLI_IMAGE_MAX_TOKENS": "9"}
    record = vlmcli("plan", "--size", "560x560", "--image-max-tokens", "16", "--json", env=env).record
    assert record["model"]["path"] == str(tiny.model)
    assert (record["memory"]["budget_ram_bytes"], record["images"][0]["tokens"]) == (2 * GIB, 16)


def test_home_moves_everything_and_config_moves_one_file(home, tmp_path, monkeypatch):
    assert {path.parent for path in (config_file(), paths.models_dir(), paths.cache_dir())} == {home}
    monkeypatch.setenv("VLMCLI_CONFIG", str(tmp_path / "other.toml"))
    with pytest.raises(InputError, match=r"other\.toml: no such file"):
        load_settings({})
    (tmp_path / "other.toml").write_text("seed = 5")
    assert load_settings({}).seed == 5


def test_paths_in_the_file_are_relative_to_it(config, home):
    (home / "shape.json").write_text('{"type": "integer"}')
    config("model = 'weights\\m.gguf'\nmmproj = 'p.gguf'\nschema = 'shape.json'")
    expected = (str(home / "weights" / "m.gguf"), str(home / "p.gguf"), {"type": "integer"})
    settings = load_settings({})
    assert (settings.model, settings.mmproj, settings.schema) == expected
    config("model = 'owner/repo'")
    assert load_settings({}).model == "owner/repo"


def test_a_higher_source_drops_what_belonged_to_the_lower_one(config):
    config("model = 'a.gguf'\nmmproj = 'a-mmproj.gguf'\nchoices = ['a', 'b']")
    assert load_settings({"model": "b", "schema": {}}) == Settings(model="b", schema={})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_file_as_people_save_it(config, encoding):
    config('Version = "1"\r\n\r\nRAM = "1 GB"\r\nTop_K = "3"\r\nsystem = "Réponds"\r\nOffline = "Yes"\r\n', encoding)
    assert load_settings({}) == Settings(ram=Amount(GIB), top_k=3, system_prompt="Réponds", offline=True)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("treads = 2", UsageError, r"treads in .*config\.toml is not a setting\. Did you mean threads"),
        ("ram = 8", UsageError, r"ram in .*config\.toml must be a size with its unit"),
        ("temp = 1\ntemperature = 2", UsageError, "set twice"),
        ("[run]\ntemp = 1", UsageError, "run in .* is not a setting"),
        ("version = 2\nfuture = 1", InputError, "has version 2.*Upgrade vlmcli"),
        ("```toml\ntemp = 1\n```", InputError, "not valid TOML.*line 1, column 1"),
        ("schema = '{}```'", UsageError, "line 1, column 3 is not valid JSON"),
        ("version = 'one'", InputError, "Write version = 1"),
        ("\nmodel = smolvlm", InputError, "not valid TOML.*line 2, column 9"),
    ],
)
def test_a_wrong_file_is_named(config, text, kind, message):
    config(text)
    with pytest.raises(kind, match=message):
        load_settings({})


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("VLMCLI_DETAIL", "max")
    with pytest.raises(UsageError, match="VLMCLI_DETAIL must be low, auto or high, not 'max'"):
        load_settings({})


def test_the_example_is_valid_also_with_every_comment_taken_in(config):
    example = paths.shipped_file("config.example.toml").read_text(encoding="utf-8")
    config(example)
    assert load_settings({}) == Settings(model="smolvlm-500m")
    config(re.sub(r"(?m)^# (?=[a-z-]+ = )", "", example))
    assert load_settings({}).threads == 4
