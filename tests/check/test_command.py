"""Suites against the real engine."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import vlmcli as library
from tests.program import engines, vlmcli
from vlmcli.check.assertions import Expectations, Mismatch
from vlmcli.check.junit import write_junit
from vlmcli.check.running import run_suite, settings_for
from vlmcli.check.suite import read_suite
from vlmcli.check.verdict import Verdict
from vlmcli.record import Record
from vlmcli.settings import Settings
from vlmcli.settings.config import load_settings
from vlmcli.system.paths import shipped_file

EXAMPLE = shipped_file("check.example.toml")


@pytest.fixture(scope="module")
def says_open(scripted):
    return scripted("OPEN<&\x1b")


@pytest.fixture
def suite(tmp_path, picture):
    def write(model, *cases, top=""):
        picture("a.png")
        tables = "".join(f'[[case]]\nname = "c{number}"\n{case}\n' for number, case in enumerate(cases, 1))
        (tmp_path / "suite.toml").write_text(f"version = 1\nmodel = '{model}'\n{top}\n{tables}")
        return tmp_path / "suite.toml"

    return write


def verdicts_of(path, on_progress=None, **machine):
    suite = read_suite(path)
    settings, _ = settings_for(suite, load_settings({"threads": 1, **machine}), None, None)
    return list(run_suite(suite, settings, on_progress))


def test_the_example_suite_passes_on_the_real_model(smolvlm):
    lines = vlmcli("check", EXAMPLE, *smolvlm.flags).out.splitlines()
    assert lines[:2] == ["PASS  reads the sign", "PASS  knows its colour"]
    assert lines[2].startswith("2 passed, 0 failed")


def test_failures_show_expected_and_actual_and_exit_1(suite, says_open, tmp_path):
    cases = ('image = "a.png"\ncontains = "open"', 'image = "b.png"\ncontains = "open"', 'task = "ocr"\nequals = "no"')
    junit = tmp_path / "reports" / "junit.xml"
    outcome = vlmcli("check", suite(says_open.model, *cases), "--junit", junit, "-t", 1, expect=1)
    assert outcome.out.splitlines() == [
        "PASS  c1",
        "FAIL  c2",
        "      expected: an answer",
        f"      actual:   Cannot read {tmp_path / 'b.png'}: no such file. Check the path.",
        "FAIL  c3",
        '      expected: "no"',
        '      actual:   "OPEN<&\\u001b"',
        f"1 passed, 2 failed ({says_open.model}, cpu)",
    ]
    root = ElementTree.parse(junit).getroot()
    assert [root.find("testsuite").get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert root.find(".//testcase[@name='c2']/error").get("type") == "input"
    assert root.find(".//testcase[@name='c3']/failure").text == 'expected: "no"\nactual:   "OPEN<&\\u001b"'


def test_config_and_variables_change_no_verdict(suite, says_open, tiny, home):
    (home / "config.toml").write_text('stop = "P"\nresize = "28x28"\nmax-tokens = 1')
    env = {"VLMCLI_MODEL": str(tiny.model), "VLMCLI_TEMP": "50", "VLMCLI_THREADS": "1"}
    outcome = vlmcli("check", suite(says_open.model, 'image = "a.png"\ncontains = "open"'), "--json", env=env)
    assert outcome.record["check"] == {"version": 1, "name": "c1", "passed": True, "failures": []}
    assert outcome.record["images"][0]["used_width"] == 112
    assert "ignores these settings of your config and VLMCLI_* variables: model, resize, max_tokens, temp, stop." in (
        outcome.err
    )
    assert not (home / "cache").exists()


def test_which_model_runs():
    named = read_suite(EXAMPLE)
    named = replace(named, settings=replace(named.settings, mmproj="suite's"))
    unnamed = replace(named, settings=replace(named.settings, model=None, mmproj=None))
    user = Settings(model="user's", parallel=8, fit="shrink", threads=3)

    settings, _ = settings_for(named, user, "flag's", None)
    assert (settings.model, settings.mmproj) == ("flag's", None)
    assert (settings.parallel, settings.no_cache, settings.keeps_detail, settings.threads) == (1, True, True, 3)
    assert settings_for(named, Settings(), None, None) == (named.settings, [])
    settings, notices = settings_for(unnamed, user, None, None)
    assert settings.model == "user's"
    assert "names no model, so user's decides" in notices[0]


def test_a_bad_suite_or_model_is_not_a_failed_check(suite, tmp_path):
    assert "asserts nothing" in vlmcli("check", suite("absent.gguf", 'task = "ocr"'), expect=3).err
    path, junit = suite("absent.gguf", 'task = "ocr"\ncontains = "a"'), tmp_path / "junit.xml"
    junit.write_text("an earlier run's")
    assert vlmcli("check", path, "--junit", junit, "--json", expect=4).record["error"]["kind"] == "model"
    assert ElementTree.parse(junit).find(".//error").get("type") == "not_run"
    assert (tmp_path / "junit.old.xml").read_text() == "an earlier run's"
    (tmp_path / "notes.md").write_text("Mine")
    assert "no JUnit report" in vlmcli("check", path, "--junit", tmp_path / "notes.md", expect=2).err
    assert "would overwrite the suite" in vlmcli("check", path, "--junit", path, expect=2).err


def test_structured_cases_and_every_page(suite, tiny, tmp_path):
    page = Image.new("RGB", (56, 56))
    page.save(tmp_path / "two.tiff", save_all=True, append_images=[page])
    cases = (
        'image = "two.tiff"\nschema = { const = { n = 2 } }\nexpect = { n = 2 }',
        'image = "a.png"\nschema = { const = "too long" }\nmax_tokens = 2',
        'image = "a.png"\nchoices = ["a", "b"]\nexpect = "a"',
        'image = "a.png"\nchoices = ["a", "b"]\nexpect = "b"',
    )
    first, second, cut, a, b = verdicts_of(suite(tiny.model, *cases))
    assert [(page.name, page.failures) for page in (first, second)] == [("c1 (page 1)", []), ("c1 (page 2)", [])]
    assert "cut after 2 tokens" in cut.failures[0].actual
    assert sorted(len(verdict.failures) for verdict in (a, b)) == [0, 1]


def test_too_little_memory_fails_a_case_that_run_would_shrink(suite, tiny, picture, monkeypatch):
    monkeypatch.setenv("VLMCLI_FIT", "shrink")
    large = picture("large.png", (1800, 1800))
    with pytest.raises(library.DoesNotFitError) as whole:
        library.plan(large, **tiny.options, max_tokens=1, fit="error", ram="1M")
    options = ["--ram", whole.value.needed_bytes - (4 << 20), "--json"]
    assert vlmcli("plan", large, *tiny.flags, "-n", 1, *options).record["images"][0]["limited_by"] == "memory"
    path = suite(tiny.model, 'image = "large.png"\nnot_contains = "anything"', top="max_tokens = 1")
    record = vlmcli("check", path, *options, expect=1).record
    assert (record["error"]["kind"], record["check"]["passed"]) == ("memory", False)
    assert "never shrinks" in record["check"]["failures"][0]["actual"]


def test_a_retry_after_a_kill_keeps_the_detail(suite, says_open, picture):
    picture("large.png", (560, 560))
    before, killed = set(engines()), []

    def kill_once(*_):
        if not killed:
            killed.extend(set(engines()) - before)
            killed[0].kill()

    (verdict,) = verdicts_of(suite(says_open.model, 'image = "large.png"\ncontains = "open"'), kill_once)
    image = verdict.record.images[0]
    assert (verdict.record.attempts, verdict.failures) == (2, [])
    assert (image.used_width, image.downscaled, image.limited_by) == (560, False, None)


@given(st.text(st.characters(exclude_categories=())))
@example("]]></failure>\x00\x1b\ufffe\uffff\ud800\"'&")
def test_junit_is_valid_whatever_the_text(tmp_path_factory, text):
    suite, path = read_suite(EXAMPLE), tmp_path_factory.getbasetemp() / "junit.xml"
    record = Record(text=text, notices=[text])
    verdicts = [
        Verdict(case=case.name, name=text, record=record, failures=[Mismatch("equals", text, text)], seconds=0.5)
        for case in suite.cases
    ]
    write_junit(path, suite, text, verdicts)
    root = ElementTree.parse(path).getroot()
    assert (len(root.findall("testsuite/testcase/failure")), root.get("time")) == (2, "1.000")


def test_cases_share_the_encoding_of_a_picture_and_leave_nothing_in_the_cache(suite, says_open, home):
    cases = [f'image = "a.png"\nprompt = "Question {number}?"\ncontains = "open"' for number in range(3)]
    verdicts = verdicts_of(suite(says_open.model, *cases))
    assert [(one.passed, one.record.timings.encode_s > 0) for one in verdicts] == [(True, True), *[(True, False)] * 2]
    assert not (home / "cache").exists()


def test_a_wrong_field_is_named():
    record = Record(text="{}", data={"shop": "Oak", "total": 9.5})
    failures = Expectations(data={"shop": "oak", "total": 7}).mismatches(record)
    assert failures == [Mismatch("expect", "total = 7", "total = 9.5")]
