"""`doctor --test`, the best model for a machine, and making it the default."""

import pytest

from tests.models.other_tools import lay_out
from tests.models.stand_in_hub import running_hub
from tests.program import on_terminal, vlmcli
from tests.session.test_devices import servers  # noqa: F401 - a fixture
from vlmcli.diagnostics import best_model
from vlmcli.models import catalogue, local
from vlmcli.models.manifest import Manifest, write_manifest
from vlmcli.settings import Settings
from vlmcli.settings.config import load_settings
from vlmcli.settings.config_edit import set_in_config, stored_settings

GIB = 1 << 30
QUESTIONS = ("reading", "colour", "two pictures", "choices", "schema")


def results(outcome):
    return {check["name"]: check["result"] for check in outcome.record["test"]["checks"]}


def test_a_real_model_passes_whatever_the_config_asks_of_answers(smolvlm, home):
    (home / "config.toml").write_text('choices = "yes,no"\ntemp = 5\ncrop = "0,0,8,8"\n')
    outcome = vlmcli("doctor", "--test", *smolvlm.flags, "--backend", "cpu", "--json")
    costs = {"GPU against CPU": "skipped", "memory": "measured", "time": "measured"}
    assert results(outcome) == dict.fromkeys(QUESTIONS, "passed") | costs
    assert not (home / "cache").exists()


def test_random_weights_fail_though_the_device_agrees_with_the_cpu(tiny, servers):  # noqa: F811
    home = tiny.model.parent.parent
    homes = {"HOME": str(home), "USERPROFILE": str(home)}
    report = vlmcli("doctor", "--test", *tiny.flags, "--rpc", servers[0], "-t", 1, env=homes, expect=1).out
    found = {line[:16].strip(): line[16:].split()[0] for line in report.splitlines() if line[16:].strip()}
    assert [found[name] for name in ("reading", "colour", "two pictures", "schema")] == ["failed"] * 4
    assert found["GPU against CPU"] == "passed"
    assert str(home) not in report and report.isascii()


def test_the_best_model_fits_and_is_not_too_slow():
    def best(seconds_a_gib, ram_gib, vram_gib=0):
        seconds = {entry.name: seconds_a_gib * entry.ram_mib / 1024 for entry in catalogue.entries()}
        found = best_model.choose(seconds, ram_gib * GIB, vram_gib * GIB)
        return found and found.entry.name

    assert [best(1, gib) for gib in (0.1, 4, 12, 28)] == [None, "qwen3.5-4b", "qwen3.5-9b", "qwen3.5-35b-a3b"]
    assert [best(10, 28), best(10, 28, vram_gib=8)] == ["qwen3.5-2b", "qwen3.5-9b"]


def test_doctor_ends_with_a_command_that_gets_and_sets_the_model(home, monkeypatch, tiny):
    (home / "config.toml").write_text('# Mine\nram = "1500M"\n')
    *_, sentence, _, _, command = vlmcli("doctor").out.splitlines()
    assert " a question" in sentence and command.split() == ["vlmcli", "pull", "qwen3.5-0.8b", "--default"]
    with running_hub(monkeypatch, home) as hub:
        vlmcli(*command.split()[1:], expect=4)
        assert stored_settings(home / "config.toml") == {"ram": "1500M"}
        files = {"a-Q8_0.gguf": tiny.model.read_bytes(), "mmproj.gguf": tiny.mmproj.read_bytes()}
        hub.repos[catalogue.lookup("qwen3.5-0.8b").repo] = files
        vlmcli(*command.split()[1:])
    settings = load_settings({})
    assert (settings.model, settings.read_model) == ("qwen3.5-0.8b", catalogue.DOCUMENT_MODEL)
    assert (home / "config.toml").read_text().startswith('# Mine\nram = "1500M"\n')


def test_only_a_model_that_sees_becomes_the_default(tmp_path, home, tiny):
    lay_out(tmp_path, "eye", {"model": tiny.model, "projector": tiny.mmproj})
    lay_out(tmp_path, "words", {"model": tiny.model})
    for name, code in (("ollama:eye", 0), ("ollama:words", 4)):
        vlmcli("pull", name, "--default", env={"OLLAMA_MODELS": str(tmp_path)}, expect=code)
        assert load_settings({}).model == "ollama:eye"


CONFIG = """\
# Für mich
"Model" = 'old.gguf'  # why
lora = [
  "a.gguf",
]
system_prompt = '''
model = "not a key"
[nor a table]
'''
[schema]
model = "kept"
"""


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_setting_a_model_keeps_the_rest_of_the_config(tmp_path, encoding, line_end):
    path = tmp_path / "config.toml"
    path.write_bytes(CONFIG.replace("\n", line_end).encode(encoding))
    before = stored_settings(path)
    set_in_config(path, {"model": "new"}, unset=["lora"])
    del before["lora"]
    assert stored_settings(path) == before | {"model": "new"}
    lines = path.read_bytes().decode().split(line_end)
    assert [line for line in CONFIG.splitlines() if line not in lines and f"# {line}" not in lines] == []


@pytest.mark.parametrize("text", [None, "", "temp = 0.5", "# Nothing\n\n"])
def test_a_short_or_missing_config_gains_the_model(tmp_path, text):
    path = tmp_path / ("new/config.toml" if text is None else "config.toml")
    if text is not None:
        path.write_text(text)
    before = stored_settings(path)
    set_in_config(path, {"model": "new"})
    assert stored_settings(path) == before | {"model": "new"}


def test_a_stronger_model_is_mentioned_once_and_only_where_none_was_chosen(monkeypatch):
    monkeypatch.setattr(best_model, "question_seconds", lambda _, names: dict.fromkeys(names, 1.0))
    roomy = Settings().updated({"ram": "4G"})
    assert best_model.stronger_model_notice(roomy.updated({"model": "smolvlm-500m"})) is None
    assert best_model.stronger_model_notice(roomy.updated({"ram": "650M"})) is None
    assert "vlmcli doctor" in best_model.stronger_model_notice(roomy)
    assert best_model.stronger_model_notice(roomy) is None


def test_only_a_terminal_is_told_of_a_stronger_model_and_only_once(home, tiny):
    folder = home / "models" / catalogue.DEFAULT_MODEL
    folder.mkdir(parents=True)
    local.copy_pair(tiny.model, folder)
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    write_manifest(folder, Manifest(folder.name, "a/b", "0", "model.gguf", "mmproj.gguf", sizes))
    arguments = ["run", "-p", "Hi", "-n", "1", "--ram", "2G"]
    assert "stronger" not in vlmcli(*arguments).err
    screens = [on_terminal(*arguments) for _ in range(2)]
    assert [b"stronger model fits" in screen for screen in screens] == [True, False]
