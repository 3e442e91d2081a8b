"""Batches that release 1.0 began. The files in v1/ are its own output, made in /job."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.batch.driving import records_in
from vlmcli.batch.results.columns import HEADINGS
from vlmcli.batch.results.file import read_results
from vlmcli.batch.resume.fingerprint import difference_of, fingerprint
from vlmcli.settings import Settings
from vlmcli.settings.tasks import task_prompt

MODEL = "granite-docling-258m"  # It has had a recipe since: control tokens, 4,096 tokens and its own prompt for OCR.
TAGS = ["--task", "tags", "--temp", "0.1", "--seed", "3", "-n", "9", "--resize", "56x56", "--sidecar"]
TAGS += ["-sys", "A system prompt that is long enough to be hashed."]


@pytest.fixture
def begun(tmp_path, scripted):
    """Puts a stored batch beside its images, with one image more and a stand-in for its model."""
    shutil.copytree(scripted("7 up").model.parent, tmp_path / MODEL)
    (tmp_path / "p").mkdir()
    for number in range(3):
        (tmp_path / f"p/{number}.ppm").write_bytes(b"P6 28 28 255\n" + bytes([number * 99]) * 28 * 28 * 3)
    files = fingerprint(Settings(model=str(tmp_path / MODEL)), [])

    def place(name):
        data = (Path(__file__).parent / "v1" / name).read_bytes()
        for key in ("model", "mmproj"):
            data = re.sub(rb'(%b"+: "+)file \w+' % key.encode(), rb"\1" + files[key].encode(), data)
        (tmp_path / name).write_bytes(data)
        return ["batch", "p", "-m", MODEL, "-t", "1", "-o", name]

    return place


def test_json_lines_resume_without_the_recipe_that_came_later(cli, tmp_path, begun):
    line = [*begun("ocr.jsonl"), "--task", "ocr"]
    assert "1 done, 0 failed, 0 downscaled, 2 skipped" in cli(*line).err
    records = records_in(tmp_path / "ocr.jsonl")
    assert [record["text"] for record in records] == ["Old", "Old", "7 up"]
    assert {record["prompt"] for record in records} == {task_prompt("ocr")}
    assert "recipe" not in records[2]["batch"]
    assert records[2]["batch"]["settings"] == records[0]["batch"]["settings"]
    assert records[2]["usage"]["context"] < 4096

    cli(*line, "--overwrite")
    record = records_in(tmp_path / "ocr.jsonl")[0]
    assert record["prompt"] == task_prompt("ocr", MODEL) != task_prompt("ocr")
    assert record["batch"]["recipe"]["settings"] == {"detail": "high", "max_tokens": 4096, "special": True}
    assert "3 skipped" in cli(*line).err
    assert "another --special" in cli(*line, "--no-special", expect=2).err


def test_a_csv_resumes_with_its_header_and_its_settings(cli, tmp_path, begun):
    line = [*begun("tags.csv"), *TAGS]
    assert "another --seed (3, not 4)" in cli(*line, "--seed", "4", expect=2).err
    assert "1 done, 0 failed, 0 downscaled, 2 skipped" in cli(*line, "--password", "s3cret", "--kernels", "engine").err
    with (tmp_path / "tags.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert (tuple(header), len(rows)) == (HEADINGS, 3)
    assert [(tmp_path / f"p/{number}.txt").read_text() for number in range(2)] == ["Old\n", "Old\n"]
    assert isinstance(json.loads(rows[2][-1])["data"], list)  # The remaining item gets a clean list.
    assert "s3cret" not in json.dumps([record.json for _, record in read_results(str(tmp_path / "tags.csv"))])


def test_a_models_fingerprint_never_changes(tmp_path):
    (tmp_path / "k").write_bytes(bytes(range(256)) * 1000)
    found = fingerprint(
        Settings(model="smolvlm-500m", mmproj=str(tmp_path / "k"), fit="shrink", text_layer="off"), ["What is this?"]
    )
    assert found == {"model": "smolvlm-500m", "mmproj": "file 9cea6e8daea4", "prompt": "54d3414bff7d"}


def test_a_default_that_is_now_given_differs_from_the_recipes_value():
    stored = {"settings": {}, "recipe": {"settings": {"temp": 0.7}}}
    assert difference_of(stored, {"settings": {}}) == "another --temp (0.7, not the default)"
