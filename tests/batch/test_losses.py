"""No row is lost or doubled, whatever is done to the output or to the images."""

import json
import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from tests.batch.driving import quick, run_batch, sources_in, stored, write_pictures
from tests.systems import WINDOWS, with_slashes
from vlmcli.batch.inputs.entries import Shard
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.sidecars.writer import TextSidecars
from vlmcli.errors import DoesNotFitError, InputError


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_pictures(tmp_path / "p", 6)


replaces = pytest.mark.skipif(WINDOWS, reason="Windows lets nobody replace or delete a file that is open")


def save_again(path):
    Path("draft").write_bytes(path.read_bytes().replace(b"Seen 000", b"Mine 000"))
    os.replace("draft", path)


def save_an_older_copy(path):
    Path("draft").write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]).rstrip())
    os.replace("draft", path)


def save_in_place(path):
    path.write_bytes(path.read_bytes().replace(b"Seen 000", b"My own 000"))


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv"])
@pytest.mark.parametrize(
    "change",
    [save_in_place, *(pytest.param(one, marks=replaces) for one in (save_again, save_an_older_copy, Path.unlink))],
)
@pytest.mark.parametrize("when", [3, 6])
def test_an_output_that_is_saved_again_or_deleted_ends_with_every_row(names, name, change, when):
    _, notices = run_batch(["p"], name, lambda done: done == when and change(Path(name)))
    assert sources_in(name) == names
    assert stored(name)[0]["text"].startswith("Seen") == (change in (save_an_older_copy, Path.unlink))
    assert notices == [f"{name} was changed or removed while the batch ran. It has all its rows again."]


def test_rows_that_were_overwritten_fail_the_batch_and_are_answered_again(names):
    out = Path("o.jsonl")
    with pytest.raises(InputError, match="2 of its rows are gone"):
        run_batch(["p"], out, lambda done: done == 3 and out.write_text(out.read_text().split("\n")[0]))
    assert run_batch(["p"], out)[0].done == 5
    assert sources_in(out) == names


@replaces
def test_an_output_that_becomes_something_else_is_left_and_the_rows_are_rescued(names):
    Path("notes").write_text("a;b\n1;2\n")
    with pytest.raises(InputError, match=r"The rows are in .*o\.rescued\.csv"):
        run_batch(["p"], "o.csv", lambda done: done == 3 and os.replace("notes", "o.csv"))
    assert Path("o.csv").read_text() == "a;b\n1;2\n"
    assert run_batch(["p"], "o.rescued.csv")[0].skipped == 3


@pytest.mark.parametrize("carry", [shutil.move, lambda old, new: shutil.copytree(old, new, copy_function=shutil.copy)])
@pytest.mark.parametrize("name", ["o.jsonl", "o.csv"])
def test_a_folder_that_is_moved_or_copied_with_its_output_resumes(tmp_path, picture, carry, name):
    write_pictures(tmp_path / "old/p", 4)
    (tmp_path / "old/p/empty.png").touch()
    run_batch([tmp_path / "old/p"], tmp_path / "old" / name)
    new = tmp_path / "else/where"
    new.parent.mkdir()
    carry(tmp_path / "old", new)
    picture("else/where/p/000.png", (9, 9))
    tally, _ = run_batch([new / "p"], new / name)
    assert (tally.skipped, tally.done, tally.failed) == (3, 1, 1)
    assert sorted(fields["batch"]["path"] for fields in stored(new / name)) == sorted(map(str, (new / "p").iterdir()))
    assert sources_in(new / name) == with_slashes(sorted(map(str, (new / "p").iterdir())))


@pytest.mark.parametrize("folder", ["D:\\job\\p\\", "/mnt/job/p/"])
def test_a_batch_that_began_on_another_system_resumes(names, folder):
    run_batch(["p"], "o.jsonl")
    records = stored("o.jsonl")
    for record in records:
        record["batch"]["path"] = folder + os.path.basename(record["batch"]["path"])
    Path("o.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert run_batch(["p"], "o.jsonl")[0].skipped == len(names)
    assert sources_in("o.jsonl") == names


def test_a_copy_elsewhere_and_a_namesake_of_a_lost_file_are_items_of_their_own(names, picture):
    run_batch(["p"], "o.jsonl")
    shutil.copytree("p", "q")
    assert run_batch(["q"], "o.jsonl")[0].done == 6
    shutil.rmtree("p")
    picture("r/000.png", (9, 9))
    assert run_batch(["r"], "o.jsonl")[0].done == 1
    assert len(stored("o.jsonl")) == 13


def test_a_file_that_is_deleted_before_its_turn_is_dropped(cli, tmp_path):
    names = write_pictures(tmp_path / "p", 70)  # More than are opened ahead.
    tally, _ = run_batch(["p"], "o.jsonl", lambda done: done == 1 and os.remove(names[-1]), shard=Shard(1, 1))
    assert (tally.done, tally.failed) == (69, 1)
    run_batch(["p"], "o.jsonl", shard=Shard(1, 1))
    assert sources_in("o.jsonl") == names[:-1]
    assert len(cli("merge", "o.jsonl").records) == 69


def test_a_killed_runs_drafts_are_cleared_away(names):
    drafts = [Path(name) for name in ("p/.000.txt.4711.tmp", ".o.jsonl.4711.tmp")]
    for path in (*drafts, Path("p/.notes.1.tmp")):
        path.touch()
    run_batch(["p"], "o.jsonl", sidecars=TextSidecars)
    assert [path.name for path in Path().rglob(".*.tmp")] == [".notes.1.tmp"]


def test_a_folder_that_takes_no_sidecars_fails_before_the_model_loads(cli, names, tiny, monkeypatch, engine_starts):
    """Permissions do not stop root, so the refusal is made here."""
    write_pictures(Path("q"), 1)
    create = tempfile.TemporaryFile

    def refusing(*arguments, **options):
        if str(options.get("dir")).endswith("p"):
            raise OSError(30, "Read-only file system")
        return create(*arguments, **options)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)
    assert "read-only file system" in cli("batch", "p", "--sidecar", *quick(tiny), expect=3).err
    assert not engine_starts
    answered = []
    tally, _ = run_batch(["q", "p"], None, sidecars=TextSidecars, answer=lambda item: answered.append(item) or {})
    assert (tally.done, tally.failed, len(answered)) == (1, 6, 1)


@pytest.mark.parametrize("out", [None, "o.jsonl"])
@pytest.mark.parametrize(("first", "later"), [("a.jpg", "a.png"), ("a.png", "a.jpg")])
def test_a_caption_keeps_its_owner_when_a_namesake_arrives(tmp_path, picture, out, first, later):
    def captions():
        run_batch([tmp_path / "p"], out and tmp_path / out, sidecars=TextSidecars)
        return {path.name: path.read_text() for path in (tmp_path / "p").glob("*.txt")}

    os.utime(picture(f"p/{first}"), (1, 1))
    captions()
    os.utime(picture(f"p/{later}"), (2**32, 2**32))
    assert captions() == captions() == {"a.txt": f"Seen {first}\n", f"{later}.txt": f"Seen {later}\n"}


def test_a_workbook_needs_no_columns(names):
    assert (run_batch(["p"], "x.xlsx")[1], sources_in("x.xlsx"), Path("x.xlsx").read_bytes()[:2]) == ([], names, b"PK")


def test_a_misleading_name_gets_json_lines_and_a_notice(names):
    name = "x.md"
    (notice,) = run_batch(["p"], name)[1]
    assert notice.startswith(f"{name} gets JSON Lines")
    assert len(list(map(json.loads, Path(name).read_text().splitlines()))) == 6


def test_a_cell_that_is_too_long_for_excel_is_kept_and_said_once(names):
    (notice,) = run_batch(["p"], "o.csv", answer=lambda item: {"text": "x" * 200_000})[1]
    assert "p/000.png" in notice and "Excel holds only 32,767" in notice
    assert {len(fields["text"]) for fields in stored("o.csv")} == {200_000}


def test_listing_and_resuming_hold_nothing_for_each_item(names):
    run_batch(["p"], "one.jsonl")
    record, peaks = stored("one.jsonl")[0], []
    for count in (300, 3000):
        Path(f"{count}").mkdir()
        with open(f"{count}.jsonl", "w") as file:
            for number in range(count):
                os.link(names[0], path := os.path.abspath(f"{count}/{number}.png"))
                print(json.dumps(record | {"batch": record["batch"] | {"path": path}}), file=file)
        tracemalloc.start()
        assert run_batch([count], f"{count}.jsonl")[0].skipped == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 20 * 2700


def test_a_list_that_cannot_be_held_is_refused_unread(tmp_path):
    with (tmp_path / "list.txt").open("wb") as file:
        file.truncate(100 << 20)
    with pytest.raises(DoesNotFitError, match=r"list\.txt needs at least"):
        Listing(("?",), ram_bytes=150 << 20).add_manifest(str(tmp_path / "list.txt"))
