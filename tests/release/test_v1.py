"""What was written against release 1.0, commit af01769, and what it stored. Its batches are in tests/batch.

Everything in v1/ was made by that commit, or read by it with these same results. Never edit it.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import vlmcli as library
from tests.program import vlmcli
from vlmcli.settings.config import load_settings

V1 = Path(__file__).with_name("v1")


@pytest.fixture(scope="module")
def says_hi(scripted):
    return scripted("Hi")


def test_the_config(home):
    shutil.copy(V1 / "config.toml", home)
    now = json.loads(json.dumps(asdict(load_settings({})), default=sorted))
    held = json.loads((V1 / "config.json").read_bytes())
    assert {name: now[name] for name in held} == held


def test_named_prompts(home, says_hi):
    shutil.copy(V1 / "prompts.toml", home)
    prompts = [library.plan(size="56x56", task=task, **says_hi.options).prompt for task in ("total", "ocr", "caption")]
    assert prompts == ["What is the total?", "Read it.", "Describe this image in one sentence."]


def test_a_suite(tmp_path, picture, says_hi):
    picture("a.png")
    records = vlmcli("check", shutil.copy(V1 / "suite.toml", tmp_path), *says_hi.flags, "--json", expect=1).records
    verdicts = [(one["check"]["name"], [miss["assertion"] for miss in one["check"]["failures"]]) for one in records]
    assert verdicts == [("text", []), ("choice", []), ("data", ["expect"])]


@pytest.mark.parametrize(
    ("name", "repo", "folder"),
    [
        ("smolvlm-500m", "HuggingFaceTB/SmolVLM-500M-Instruct", "smolvlm-500m"),
        ("granite-docling-258m", "ggml-org/granite-docling-258M-GGUF", "granite-docling-258m"),
        ("Acme/Vision-GGUF:Q4_K_M", "Acme/Vision-GGUF", "acme--vision-gguf--q4_k_m"),
    ],
)
def test_the_store(home, says_hi, name, repo, folder):
    stored = Path(shutil.copytree(says_hi.model.parent, home / "models" / folder))
    sizes = {path.name: path.stat().st_size for path in stored.iterdir()}
    manifest = json.loads((V1 / "manifest.json").read_bytes()) | {"name": name, "repo": repo, "sizes": sizes}
    (stored / "manifest.json").write_text(json.dumps(manifest))
    record = library.ask(prompt="Hello", model=name, offline=True, threads=1, max_tokens=8)
    assert (record.text, record.model.path) == ("Hi", str(stored / "model.gguf"))


def test_the_catalogue_keeps_its_names():
    listed = json.loads(vlmcli("models", "--json").out)
    assert {entry["name"] for entry in listed} >= set((V1 / "catalogue.txt").read_text().split())
