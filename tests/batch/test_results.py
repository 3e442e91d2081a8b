"""The results file, cut at any place and met in any state."""

import json
import shutil
from pathlib import Path

import pytest

from tests.batch.driving import records_in, stored
from tests.systems import needs_symlinks
from vlmcli.batch.inputs.entries import Entries, Entry
from vlmcli.batch.results.file import Results, open_results
from vlmcli.batch.results.rows import format_of
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.batch.resume.pending import Resumption
from vlmcli.errors import UsageError

VERSION_1 = Path(__file__).parent / "v1" / "pages.jsonl"
RECORDS = records_in(VERSION_1)
ANSWERS = [record for record in RECORDS if record["error"] is None]
SETTINGS = ANSWERS[0]["batch"]["settings"]


def resume(path, entries=()):
    resumption = Resumption(Results(str(path)), Entries(entries), {"settings": SETTINGS}, None)
    resumption.tidy()
    return [entry.path for entry in resumption.unfinished]


def test_format_version_1_keeps_opening(cli, tmp_path):
    out = shutil.copy(VERSION_1, tmp_path / "o.jsonl")
    paths = dict.fromkeys(record["batch"]["path"] for record in RECORDS)
    assert resume(out, [Entry(path, path, path, ("What is this?",)) for path in paths]) == ["/photos/empty.png"]
    assert stored(out) == ANSWERS
    assert cli("merge", VERSION_1, expect=1).records == RECORDS


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv"])
def test_a_cut_anywhere_loses_only_the_row_that_it_is_in(tmp_path, name):
    layout, path = format_of(name), tmp_path / name
    records = [record | {"text": 'a "b",\r\n,"{""version"": 1}"\n'} for record in ANSWERS[:2]]
    rows = [layout.encode(StoredRecord(record)) for record in records]
    whole = layout.header + b"".join(rows)
    ends = [len(layout.header + rows[0].rstrip()), len(whole.rstrip())]
    edges = (0, len(layout.header), *ends, whole.index(b"a "), whole.rindex(b"version"))
    near_edges = {edge + step for edge in edges for step in range(-4, 24)}
    for cut in sorted({*near_edges, *range(0, len(whole), 97)} & {*range(len(whole) + 1)}):
        path.write_bytes(whole[:cut])
        resume(path)
        kept = sum(cut >= end for end in ends)
        assert path.read_bytes().removeprefix(layout.header) == b"".join(rows[:kept]), cut


def test_blank_lines_damaged_rows_and_the_zeros_of_a_power_cut_are_dropped(tmp_path):
    first, second = (json.dumps(record) for record in ANSWERS[:2])
    (tmp_path / "o.jsonl").write_text(f"{first}\n\n{second[:90]}\n{second}\n\0\0\0")
    resume(tmp_path / "o.jsonl")
    assert stored(tmp_path / "o.jsonl") == ANSWERS[:2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("o.jsonl", "my notes"),
        ("o.jsonl", '{"a": 1}\n'),
        ("o.jsonl", "[1]"),
        ("o.jsonl", json.dumps({key: value for key, value in ANSWERS[0].items() if key != "batch"})),
        ("o.jsonl", f"{json.dumps(ANSWERS[0])}\nmy notes\n{json.dumps(ANSWERS[1])}\n"),
        ("o.csv", "path,prompt\na.png,What?\n"),
    ],
)
def test_another_kind_of_file_is_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=r"not a record of .* --overwrite"):
        resume(tmp_path / name)
    assert (tmp_path / name).read_text() == text


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "o.jsonl").write_text(json.dumps(ANSWERS[0] | {"batch": {"version": 2}}))
    with pytest.raises(UsageError, match=r"format version 2.* Upgrade"):
        resume(tmp_path / "o.jsonl")


@needs_symlinks
def test_two_writers_are_refused_under_any_spelling(tmp_path):
    (tmp_path / "link.jsonl").symlink_to("o.jsonl")
    with open_results(str(tmp_path / "o.jsonl")), pytest.raises(UsageError, match="Another vlmcli"):
        open_results(str(tmp_path / "link.jsonl")).__enter__()
    with open_results(str(tmp_path / "link.jsonl")) as results:
        results.append(StoredRecord(ANSWERS[0]))
    assert stored(tmp_path / "o.jsonl") == ANSWERS[:1]
