"""The command, on the real engine."""

import csv
import json
import os
import random
import shutil
import sys
import zipfile
from collections import Counter

import pytest
from PIL import Image

from tests.batch.driving import COLOURS, names_in, quick, records_in, write_document, write_half_jpeg, write_pictures
from tests.images.making import pdf, pdf_text, video
from tests.kit import make_pair
from tests.systems import with_slashes
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.survey import plan_items, survey
from vlmcli.settings import Settings


def test_the_summary_counts_cut_answers(cli, tmp_path, scripted):
    write_pictures(tmp_path / "p", 3)
    line = ["batch", "p", "--parallel", "1", *scripted("Hi!").flags]
    assert "repetition: 3, first for p/000.png." in cli(*line, "-n", "2").err
    assert "cut" not in cli(*line).err


def test_bad_files_cost_only_themselves_and_start_no_engine_again(cli, tmp_path, tiny, picture, engine_starts):
    picture("p/good.png")
    picture("p/large.png", (900, 900))
    write_half_jpeg(tmp_path / "p/half.jpg")
    zipfile.ZipFile(tmp_path / "p/zip.png", "w").close()
    write_document(tmp_path / "p/doc.pdf")
    write_document(tmp_path / "p/doc.tiff")
    line = ["batch", "p", "-p", "What?", "-o", "o.jsonl", "--image-max-tokens", "64", *quick(tiny)]

    first = cli(*line, "--pages", "2-", expect=1)
    assert "6 done, 2 failed, 1 downscaled" in first.err
    assert (first.out, len(engine_starts)) == ("", 1)
    assert "2 done, 2 failed, 0 downscaled, 6 skipped" in cli(*line, expect=1).err
    assert "0 done, 2 failed, 0 downscaled, 8 skipped" in cli(*line, expect=1).err
    assert len(engine_starts) == 2

    found = [(r["images"][0]["source"], r["images"][0]["page"], r["error"]) for r in records_in(tmp_path / "o.jsonl")]
    assert sorted((name, page, error and error["kind"]) for name, page, error in found) == [
        *((f"p/doc.{kind}", page, None) for kind in ("pdf", "tiff") for page in (1, 2, 3)),
        ("p/good.png", None, None),
        ("p/half.jpg", None, "input"),
        ("p/large.png", None, None),
        ("p/zip.png", None, "input"),
    ]
    for name in ("half.jpg", "zip.png"):
        (tmp_path / "p" / name).unlink()
    cli(*line)
    assert len(records_in(tmp_path / "o.jsonl")) == 8


def test_unreadable_files_alone_fetch_no_model(cli, tmp_path, home):
    write_half_jpeg(tmp_path / "half.jpg")
    outcome = cli("batch", "half.jpg", "gone.png", "--offline", expect=1)
    assert [record["error"]["kind"] for record in outcome.records] == ["input", "input"]
    assert not list(home.rglob("*.gguf"))


def test_each_item_gets_the_answer_that_it_gets_in_any_order(cli, tiny, picture):
    paths = [picture(f"{colour}.png", colour=colour) for colour in COLOURS]
    line = ["-p", "One?", "-p", "Two?", "--parallel", "1", "--no-cache", "--logprobs", *quick(tiny)]
    forward, backward = (
        {
            (r["images"][0]["source"], r["prompt"]): json.dumps(r["logprobs"])
            for r in cli("batch", *order, *line).records
        }
        for order in (paths, paths[::-1])
    )
    assert forward == backward
    assert len(set(forward.values())) == 8


def test_only_changed_content_is_done_again(cli, tmp_path, tiny, monkeypatch, engine_starts):
    from vlmcli.images.source import ImageSource

    (tmp_path / "p").mkdir()
    for colour in COLOURS[:3]:
        Image.new("RGB", (56, 56), colour).save(f"p/{colour}.bmp")
    line = ["-o", tmp_path / "o.jsonl", "--sidecar", *quick(tiny)]
    cli("batch", "p", *line)
    before = {record["batch"]["path"]: record for record in records_in(tmp_path / "o.jsonl")}
    os.utime("p/red.bmp", (1, 1))
    Image.new("RGB", (56, 56), "white").save("p/blue.bmp")  # The same size in bytes.
    (tmp_path / "p/green.txt").write_text("Edited.")

    monkeypatch.chdir("p")
    (new,) = cli("batch", ".", *line, "--json", "--ram", "3G", "--parallel", "2", "--timeout", "300").records
    assert new["images"][0]["sha256"] != before[new["batch"]["path"]]["images"][0]["sha256"]
    assert names_in(tmp_path / "o.jsonl") == ["./blue.bmp", "p/green.bmp", "p/red.bmp"]
    assert (tmp_path / "p/blue.txt").read_bytes().decode() == new["text"].strip() + "\n"
    assert (tmp_path / "p/green.txt").read_text() == "Edited."

    monkeypatch.setattr(ImageSource, "open", lambda source: pytest.fail(f"{source.name} was read"))
    assert "3 skipped" in cli("batch", "../p/", *line).err
    assert len(engine_starts) == 2


def test_another_question_is_refused_until_overwrite(cli, tmp_path, tiny, pairs):
    write_pictures(tmp_path / "p", 2)
    (tmp_path / "m.csv").write_text("path,prompt\np/000.png,Edited?\n")
    out = tmp_path / "o.jsonl"
    cli("batch", "p", "-o", out, *quick(tiny))
    stored = out.read_bytes()
    for change, named in [
        (["p", "-p", "Other?"], "another prompt"),
        (["m.csv"], "another prompt for p/000.png"),
        (["p", "--temp", "0.5"], "another --temp (the default, not 0.5)"),
        (["p", "-n", "5"], "another --max-tokens (4, not 5)"),
        (["p", *pairs("llava15").flags], "another --model"),
    ]:
        assert named in cli("batch", "-o", out, *quick(tiny), *change, expect=2).err
    copy = shutil.copytree(tiny.model.parent, tmp_path / "copy")
    cli("batch", "p", "-o", out, "-m", copy, "-n", "4")
    assert "--ram" in cli("batch", "p", "-o", out, *quick(tiny), "--overwrite", "--ram", "20M", expect=5).err
    assert out.read_bytes() == stored
    cli("batch", "m.csv", "-o", out, *quick(tiny), "--overwrite")
    assert [record["prompt"] for record in records_in(out)] == ["Edited?"]


def test_csv_holds_text_and_resumes(cli, tmp_path, scripted, picture):
    pair = scripted('=A1,"x\ry')
    picture("@a.png")
    picture("b.png")
    line = ["batch", ".", "-p", "-1+2", "-o", "o.csv", *pair.flags, "-t", "1"]
    cli(*line)
    out = tmp_path / "o.csv"
    out.write_bytes(out.read_bytes()[:-40])
    assert "1 done, 0 failed, 0 downscaled, 1 skipped" in cli(*line).err
    with out.open(encoding="utf-8-sig", newline="") as file:
        rows = with_slashes(list(csv.DictReader(file)))
    assert sorted(row["source"] for row in rows) == ["./@a.png", "./b.png"]
    assert {(row["prompt"], row["text"]) for row in rows} == {("'-1+2", "'=A1,\"x\ry")}
    assert json.loads(rows[0]["record"])["text"] == '=A1,"x\ry'


def test_sidecars_spare_the_users_files_unless_asked(cli, tmp_path, scripted, picture, engine_starts):
    for name in ("a.jpg", "a.png", "b.jpg", "x.png/c.png.crop.png", "mine.png"):
        picture(f"p/{name}")
    write_document(tmp_path / "p/d.tiff", pages=2)
    (tmp_path / "p/mine.txt").write_text("My own.")
    line = ["batch", "p", "--sidecar", *scripted("Cat").flags, "-t", "1"]

    def captions():
        texts = (path for path in (tmp_path / "p").rglob("*") if path.suffix in (".txt", ".tmp"))
        return {path.relative_to(tmp_path / "p").as_posix(): path.read_text() for path in texts}

    assert cli(*line, "--prefix", "art, ", "--suffix", "!").out == ""
    made = ("a.jpg.txt", "a.png.txt", "b.txt", "x.png/c.png.crop.txt", "d.tiff.page-1.txt", "d.tiff.page-2.txt")
    assert captions() == dict.fromkeys(made, "art, Cat!\n") | {"mine.txt": "My own."}
    assert "7 skipped" in cli(*line).err
    assert len(engine_starts) == 1
    cli(*line, "--overwrite", "-o", "o.jsonl")
    (tmp_path / "p/b.txt").unlink()
    cli(*line, "-o", "o.jsonl")
    assert captions() == dict.fromkeys((*made, "mine.txt"), "Cat\n")
    assert len(engine_starts) == 2


@pytest.mark.parametrize(
    "wrong",
    [
        [],
        ["p", "--nonsense"],
        ["p", "--workers", "2"],
        ["p", "--prefix", "a"],
        ["p", "--shard", "0/2"],
        ["p", "--sidecar", "-p", "One", "-p", "Two"],
        ["p", "-o", "p"],
        ["m.csv", "-o", "m.csv", "--overwrite"],
        ["p", "m.csv", "-o", "m.csv", "--overwrite"],
    ],
)
def test_wrong_usage_loads_nothing(cli, tmp_path, tiny, engine_starts, wrong):
    write_pictures(tmp_path / "p", 1)
    (tmp_path / "m.csv").write_text("path\np/000.png\n")
    assert cli("batch", *wrong, *tiny.flags, expect=2).out == ""
    assert not engine_starts


def test_a_missing_ray_names_the_command_that_installs_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install ray" in cli("batch", ".", "--ray", "local", expect=2).err


def test_a_model_that_the_engine_refuses_ends_the_batch(cli, tmp_path, engine_starts):
    pair = make_pair(tmp_path / "m", text={"architecture": "llama"})
    pair.model.write_bytes(pair.model.read_bytes().replace(b"blk.0.ffn_down", b"blk.0.ffn_dawn"))
    write_pictures(tmp_path / "p", 5)
    assert cli("batch", "p", *quick(pair), expect=4).out == ""
    assert len(engine_starts) <= 1


def test_shards_merge_and_the_gaps_are_named(cli, tmp_path, tiny):
    names = write_pictures(tmp_path / "p", 7)
    write_document(tmp_path / "p/d.tiff")
    for number, out in ((1, "1.jsonl"), (2, "2.csv")):
        cli("batch", "p", "--shard", f"{number}/2", "-o", out, *quick(tiny))
    cli("merge", "1.jsonl", "2.csv", "1.jsonl", "-o", "all.jsonl")
    assert names_in(tmp_path / "all.jsonl") == [*names, *["p/d.tiff"] * 3]
    assert "10 skipped" in cli("batch", "p", "-o", "all.jsonl", *quick(tiny)).err
    assert "exists" in cli("merge", "1.jsonl", "-o", "all.jsonl", expect=2).err
    assert "nothing from shard 2/2" in cli("merge", "1.jsonl", expect=1).err

    records = records_in(tmp_path / "all.jsonl")
    kept = [r for r in records if r["images"][0]["page"] != 2 and r["images"][0]["source"] != names[0]]
    (tmp_path / "gaps.jsonl").write_text("".join(json.dumps(record) + "\n" for record in kept))
    outcome = cli("merge", "gaps.jsonl", expect=1)
    assert outcome.records == kept
    assert "is missing 1 of its" in outcome.err
    assert "d.tiff is missing page 2." in outcome.err

    failure = records[0] | {"text": None, "error": {"kind": "engine", "message": "It died."}}
    (tmp_path / "failed.jsonl").write_text(json.dumps(failure) + "\n")
    assert cli("merge", "failed.jsonl", "all.jsonl").records == records
    records[0]["batch"]["settings"]["temp"] = 1
    (tmp_path / "other.jsonl").write_text(json.dumps(records[0]) + "\n")
    assert "--temp" in cli("merge", "all.jsonl", "other.jsonl", expect=2).err


def test_the_dry_run_of_a_folder(cli, tmp_path, tiny, picture, engine_starts):
    picture("p/small.png")
    picture("p/large.png", (900, 900))
    write_document(tmp_path / "p/d.tiff")
    (tmp_path / "p/empty.png").touch()
    line = ["plan", "p", "--image-max-tokens", "64", *tiny.flags]
    shown = cli(*line).out
    for part in ("6 from 4 files", "1 would be downscaled", "1 unreadable", "empty.png: it is empty", "RAM"):
        assert part in shown
    records = cli(*line, "--json").records
    assert [record["images"][0]["page"] for record in records] == [1, 2, 3, None, None, None]
    assert [bool(record["error"]) for record in records] == [False, False, False, True, False, False]
    assert not engine_starts


@pytest.mark.parametrize("family", ["qwen2vl", "smolvlm", "llava16"])
def test_the_dry_runs_shortcut_counts_as_the_full_plans_do(tmp_path, pairs, picture, family):
    sides = random.Random(1).randrange
    for number in range(30):
        picture(f"p/{number}.jpg", (sides(20, 1500), sides(20, 900)))
    listing = Listing(("?",))
    listing.add_arguments([str(tmp_path / "p")])
    usual = Settings().updated(pairs(family).options | {"max_tokens": 4})
    tokens = sorted(record.images[0].tokens for record in plan_items(usual, listing.entries(), None))
    settings = usual.updated({"ctx_size": tokens[15] + 200})
    images = [record.images[0] for record in plan_items(settings, listing.entries(), None)]
    totals = survey(settings, listing.entries(), None)
    assert totals.image_tokens == sum(image.tokens for image in images) > 0
    assert totals.shrunk == Counter(image.limited_by for image in images if image.downscaled)


def test_the_options_for_an_input_reach_every_item(cli, tmp_path, tiny):
    (tmp_path / "p").mkdir()
    write_document(tmp_path / "p/d.tiff")
    (tmp_path / "p/locked.pdf").write_bytes(pdf([pdf_text("Salary")], password="hunter2"))
    video(tmp_path / "p/clip.mp4", [Image.new("RGB", (64, 48), colour) for colour in COLOURS])
    seen = ["--together", "--frames", "2", "--crop", "0,0,40,30", "--rotate", "90", "--password", "hunter2"]
    line = ["batch", "p", "--task", "caption", "--task", "ocr", "-o", "o.jsonl", *seen, *quick(tiny)]
    assert "6 done" in cli(*line).err
    records = records_in(tmp_path / "o.jsonl")
    counts = {record["images"][0]["source"]: len(record["images"]) for record in records}
    assert counts == {"p/clip.mp4": 2, "p/d.tiff": 3, "p/locked.pdf": 1}
    assert {(*image["box"], image["rotation"]) for record in records for image in record["images"]} == {
        (0, 0, 40, 30, 90)
    }
    assert "hunter2" not in (tmp_path / "o.jsonl").read_text()
    assert "6 skipped" in cli(*line).err
    assert "another --pages" in cli(*line, "--pages", "2-", expect=2).err
    assert len(cli("merge", "o.jsonl").records) == 6
    assert "3 from 3 files" in cli("plan", "p", *seen, *tiny.flags).out
    cli("report", "o.jsonl", "--password", "hunter2")
    assert (tmp_path / "o.html").read_text(encoding="utf-8").count("<img ") == 12
