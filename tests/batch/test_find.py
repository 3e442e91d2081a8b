import io
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.asking import noise, request, runner_for
from tests.batch.driving import write_document, write_pictures
from tests.images.making import pdf, pdf_text
from tests.systems import with_slashes
from vlmcli.batch.matches import Matcher
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.procedures.find import advice_on, answer_yes_or_no


def test_find_prints_the_likely_paths_and_a_new_question_reuses_each_image(cli, tmp_path, tiny):
    names = write_pictures(tmp_path / "p", 5)
    line = ["find", "p", "-p", "A truck?", *tiny.flags, "-t", "1", "--parallel", "1"]
    first = cli(*line, "--json", "--min-probability", "0").records
    shares = {with_slashes(record["path"]): record["probability"] for record in first}
    ranked = sorted(names, key=shares.get, reverse=True)
    assert len(set(shares.values())) == 5
    assert all(record["timings"]["encode_s"] > 0 for record in first)

    middle = ["--min-probability", (shares[ranked[1]] + shares[ranked[2]]) / 2]
    assert cli(*line, *middle, "--sort").out.splitlines() == ranked[:2]
    assert cli(*line, *middle, "--sort", "--invert", "--print0").out.split("\0") == [*ranked[:1:-1], ""]

    absent = cli(*line[:2], "--not", *line[3:], "--json", "--min-probability", "0").records
    inverted = {with_slashes(record["path"]): 1 - record["probability"] for record in absent}
    assert inverted == pytest.approx(shares)

    line[3] = "A cat?"
    for record in cli(*line, "--json", "--min-probability", "0").records:
        assert record["timings"]["encode_s"] == 0
        assert record["usage"]["cached_tokens"] > record["images"][0]["tokens"]


@pytest.mark.skipif(sys.platform != "linux", reason="a name that is not UTF-8")
def test_exit_codes_documents_and_odd_names(tmp_path, scripted, picture, capsysbinary, monkeypatch):
    from vlmcli.cli.app import guarded

    monkeypatch.chdir(tmp_path)
    picture(os.fsdecode(b"p/\xe4\n.png"))
    write_document(tmp_path / "p/d.tiff")
    line = ["find", "./p", "-p", "Is it?", "--print0", *scripted("yes").flags, "-t", "1"]
    assert (guarded([*line, "--invert"], False), capsysbinary.readouterr().out) == (1, b"")
    (tmp_path / "p/empty.png").touch()
    assert guarded(line, False) == 3
    assert sorted(capsysbinary.readouterr().out.split(b"\0")) == [b"", b"./p/d.tiff", b"./p/\xe4\n.png"]


@pytest.mark.parametrize(
    "wrong",
    [
        [],
        ["-p", "?", "--min-probability", "50"],
        ["-p", "?", "--json", "--print0"],
        ["-p", "?", "--fit", "tile"],
        ["-p", "?", "--not", "?"],
        ["--not", " "],
    ],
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


def test_not_combines_with_other_questions_and_a_negation_gets_advice(cli, picture, scripted):
    line = ["find", picture("a.png"), *scripted("yes").flags, "-t", "1", "-p", "A dog?"]
    outcome = cli(*line, "--not", "Is there no cat?", expect=1)
    assert (outcome.out, outcome.err.count("holds a negation")) == ("", 1)


def test_an_empty_list_matches_nothing_and_loads_no_model(cli, tiny, monkeypatch, engine_starts):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert cli("find", "-", "-p", "A dog?", *tiny.flags, expect=1).out == ""
    assert not engine_starts


@pytest.mark.parametrize(
    ("question", "way"),
    [
        ("Is there a dog but no people?", "absent to --not"),
        ("Isn’t it raining?", "absent to --not"),
        ("Is there a dog and a cat?", "its own -p"),
        ("Is there a dog or a cat?", "--invert"),
        ("Is there a notebook? Answer yes or no.", None),
        ("Is it black and white?", None),
        ('Does the sign say "No dogs or cats"?', None),
    ],
)
def test_advice_names_the_way_to_ask(question, way):
    assert way in advice_on(question) if way else advice_on(question) is None


@pytest.fixture(scope="module")
def looks(tiny):
    """The procedure on real plans, with `shares` as the model's probabilities of yes. Gives its requests too."""
    with runner_for(tiny, plan_only=True) as runner:

        def run(*shares, size=(2000, 1500), prompt="A dog?", **options):
            asked, answers = [], iter(shares)

            def ask(one):
                plan = runner.plan(one, count=False)
                asked.append(SimpleNamespace(tokens=plan.images[0].tokens, is_kept=one.revisited, prompt=one.prompt))
                return replace(plan, probabilities={"yes": next(answers)})

            one = request(runner, [noise(size)], prompt, choices=["yes", "no"], **options)
            return answer_yes_or_no(SimpleNamespace(runner=runner, ask=ask), one), asked

        yield run


@pytest.mark.parametrize(("share", "text"), [(0.02, "no"), (0.98, "yes")])
def test_a_sure_glance_is_the_only_look(looks, share, text):
    record, asked = looks(share)
    assert (record.text, record.prompt, asked) == (text, "A dog?", looks(0.5, detail="low")[1])
    assert asked[0].prompt == "A dog?\nAnswer yes or no."


def test_an_unsure_glance_gets_a_bounded_closer_look_whose_state_is_not_kept(looks):
    record, (glance, close) = looks(0.6, 0.1)
    assert glance.tokens < close.tokens == record.images[0].tokens <= 5 * glance.tokens
    assert (glance.is_kept, close.is_kept, record.text) == (True, False, "no")
    assert record.probabilities["yes"] == pytest.approx(0.1)
    assert len(looks(0.5, size=(56, 56))[1]) == 1


@pytest.mark.parametrize(
    "options", [{"detail": "auto"}, {"detail": "high"}, {"fit": "shrink"}, {"prompt": "Does it say 'Paid'?"}]
)
def test_an_asked_detail_and_a_question_about_print_get_one_full_look(looks, options):
    (only,) = looks(0.5, **options)[1]
    assert only.tokens > looks(0.01)[1][0].tokens


def test_calibration_keeps_the_order_and_the_side_of_one_half(looks):
    raw = [0, 0.2, 0.499, 0.501, 0.9, 0.999, 1]
    shares = [looks(share, size=(56, 56))[0].probabilities["yes"] for share in raw]
    assert shares == sorted(set(shares))
    assert [share > 0.5 for share in shares] == [share > 0.5 for share in raw]
    assert shares[4] < 0.9


@pytest.mark.parametrize(("prompt", "text"), [("Is there a dog?", "no"), ("Is the door open?", "yes")])
def test_a_weak_yes_is_not_enough_for_a_thing_to_be_there(looks, prompt, text):
    assert looks(0.7, 0.7, prompt=prompt)[0].text == text


def test_a_pdfs_text_is_used(cli, tmp_path, scripted):
    (tmp_path / "a.pdf").write_bytes(pdf([pdf_text("Invoice 12")]))
    line = ["find", "a.pdf", "-p", "Is this an invoice?", "--json", *scripted("yes").flags, "-t", "1"]
    assert [place["page"] for place in cli(*line).record["evidence"]] == [1]
    assert cli(*line, "--text-layer", "off").record["evidence"] == []
