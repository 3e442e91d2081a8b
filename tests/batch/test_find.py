import os
import sys

import pytest

from tests.batch.driving import write_document, write_pictures
from vlmcli.batch.matches import Matcher
from vlmcli.batch.results.stored import StoredRecord


def test_find_prints_the_likely_paths_and_a_new_question_reuses_each_image(cli, tmp_path, tiny):
    names = write_pictures(tmp_path / "p", 5)
    line = ["find", "p", "-p", "A truck?", *tiny.flags, "-t", "1", "--parallel", "1"]
    first = cli(*line, "--json", "--min-probability", "0").records
    shares = {record["path"]: record["probability"] for record in first}
    ranked = sorted(names, key=shares.get, reverse=True)
    assert len(set(shares.values())) == 5
    assert all(record["timings"]["encode_s"] > 0 for record in first)

    middle = ["--min-probability", (shares[ranked[1]] + shares[ranked[2]]) / 2]
    assert cli(*line, *middle, "--sort").out.splitlines() == ranked[:2]
    assert cli(*line, *middle, "--sort", "--invert", "--print0").out.split("\0") == [*ranked[:1:-1], ""]

    line[3] = "A cat?"
    for record in cli(*line, "--json", "--min-probability", "0").records:
        assert record["timings"]["encode_s"] == 0
        assert record["usage"]["cached_tokens"] > record["images"][0]["tokens"]


@pytest.mark.skipif(sys.platform != "linux", reason="a name that is not UTF-8")
def test_exit_codes_documents_and_odd_names(tmp_path, scripted, picture, capsysbinary, monkeypatch):
    from vlmcli.cli.main import _guarded

    monkeypatch.chdir(tmp_path)
    picture(os.fsdecode(b"p/\xe4\n.png"))
    write_document(tmp_path / "p/d.tiff")
    line = ["find", "./p", "-p", "Is it?", "--print0", *scripted("yes").flags, "-t", "1"]
    assert (_guarded([*line, "--invert"], False), capsysbinary.readouterr().out) == (1, b"")
    (tmp_path / "p/empty.png").touch()
    assert _guarded(line, False) == 3
    assert sorted(capsysbinary.readouterr().out.split(b"\0")) == [b"", b"./p/d.tiff", b"./p/\xe4\n.png"]


@pytest.mark.parametrize(
    "wrong",
    [[], ["-p", "?", "--min-probability", "50"], ["-p", "?", "--json", "--print0"], ["-p", "?", "--fit", "tile"]],
)
def test_wrong_usage(cli, wrong):
    cli("find", ".", *wrong, expect=2)


@pytest.mark.parametrize(
    ("pages", "matches", "inverted"),
    [
        ([(0.9, 0.1), (0.7, 0.6)], 0.6, None),
        ([(0.9, 0.1), (0.2, 0.9)], None, 0.2),
        ([(0.9, None), (0.7, 0.8)], 0.7, None),
        ([(0.9, None), (0.1, 0.8)], None, None),
    ],
)
def test_a_document_matches_if_all_questions_hold_on_one_page(pages, matches, inverted):
    def record(page, share):
        outcome = (
            {"error": {"kind": "input", "message": ""}}
            if share is None
            else {"error": None, "probabilities": {"yes": share}}
        )
        item = {"prompt": "?", "images": [{"source": "d", "page": page}], "batch": {"path": "/d", "pages": 2}}
        return StoredRecord(item | outcome)

    for invert, expected in ((False, matches), (True, inverted)):
        matcher = Matcher(2, None, 0.5, invert)
        *early, last = (matcher.add(record(page, share)) for page, both in enumerate(pages, 1) for share in both)
        assert (any(early), last and last.probability) == (False, expected)
