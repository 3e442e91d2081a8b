"""Reading a suite, and judging an answer by it."""

import pytest

from vlmcli.check.suite import read_suite
from vlmcli.errors import InputError
from vlmcli.record import Failure, Record

CASE = '[[case]]\nprompt = "Well?"\n'
YES_NO = 'choices = ["yes", "no"]\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "suite.toml").write_bytes(text.encode(encoding))
        return read_suite(tmp_path / "suite.toml")

    return write_and_read


@pytest.fixture
def broken(read):
    """The assertions that this record breaks."""
    return lambda lines, **record: [
        mismatch.assertion for mismatch in read(CASE + lines).cases[0].expectations.mismatches(Record(**record))
    ]


@pytest.mark.parametrize(
    ("lines", "text", "failures"),
    [
        ('contains = "open"', "It says OPEN.", []),
        ('contains = "open"\ncase_sensitive = true', "It says OPEN.", ["contains"]),
        ('contains = ["says", "shut", "closed"]', "It says OPEN.", ["contains", "contains"]),
        ('contains = "STRASSE"', "Straße", []),
        ('contains = "cafe\u0301"\nmatches = "cafe\u0301"', "Café", []),
        ('not_contains = "error"', "An ERROR.", ["not_contains"]),
        ('not_contains = "error"', "Fine.", []),
        ('not_contains = "access\u00a0denied"', "Access denied", ["not_contains"]),
        ('equals = "open"', " Open\n", []),
        ('equals = "open"', "Open.", ["equals"]),
        ('equals = ""', "Open", ["equals"]),
        ("equals = 3", "3", []),
        ("matches = '^total: \\d+$'", " Total: 12\n", []),
        ("matches = '^total'\ncase_sensitive = true", "Total: 12", ["matches"]),
        ("matches = '\\D'", "12", ["matches"]),
    ],
)
def test_text_assertions(broken, lines, text, failures):
    assert broken(lines, text=text) == failures


def test_choices(broken):
    answer = {"text": "yes", "probabilities": {"yes": 0.7, "no": 0.3}}
    assert broken(YES_NO + 'expect = "Yes"\nmin_probability = 0.7', **answer) == []
    assert broken(YES_NO + 'expect = "yes"\nmin_probability = 0.71', **answer) == ["min_probability"]
    assert broken(YES_NO + 'expect = "no"\nmin_probability = 0.1', **answer) == ["expect"]


@pytest.mark.parametrize(
    ("expect", "holds"),
    [
        ("{ open = true, words = ['exit'] }", True),
        ("{ count = 1.0 }", True),
        ("{ open = false }", False),
        ("{ open = 1 }", False),
        ("{ words = [] }", False),
        ("{ absent = '' }", False),
        ("false", False),
    ],
)
def test_values_of_a_structured_answer(broken, expect, holds):
    data = {"open": True, "count": 1, "words": ["EXIT"]}
    assert broken(f"schema = {{}}\nexpect = {expect}", text="{}", data=data) == ([] if holds else ["expect"])


def test_no_answer_meets_no_assertion(broken):
    assert broken('not_contains = "x"', error=Failure(kind="input", message="Unreadable.")) == ["error"]


def test_paths_are_relative_to_the_suite_and_cases_inherit(read, tmp_path):
    (tmp_path / "shape.json").write_text('{"type": "boolean"}')
    suite = read(
        'model = "m/a.gguf"\ndetail = "low"\ncase_sensitive = true\n'
        "[[case]]\nimage = ['shots\\a.png', 'b.png']\ntask = 'tags'\nschema = 'shape.json'\n"
        '[[case]]\nimage = "c.pdf"\npages = [1, 3]\ndetail = "high"\ncase_sensitive = false\n'
        "choices = [1, 2]\nexpect = 2"
    )
    first, second = suite.cases
    assert suite.settings.model == str(tmp_path / "m" / "a.gguf")
    assert first.images == (tmp_path / "shots" / "a.png", tmp_path / "b.png")
    assert (first.name, first.settings.schema, "keywords" in first.prompt) == ("case 1", {"type": "boolean"}, True)
    inherited = [(case.settings.detail, case.expectations.case_sensitive) for case in suite.cases]
    assert inherited == [("low", True), ("high", False)]
    assert ([page in second.pages for page in (1, 2, 3)], second.expectations.choice) == ([True, False, True], "2")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_suite_as_people_save_it(read, encoding):
    saved = read('Version = 1\r\n\r\n[[Case]]\r\nPROMPT = "Well?"\r\nNot-Contains = "fermé"\r\n', encoding)
    assert saved == read(CASE + 'not_contains = "fermé"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no cases"),
        ('[case]\ncontains = "a"', "double brackets"),
        ('[[cases]]\ncontains = "a"', "Did you mean case"),
        ("version = 2\n" + CASE, "Upgrade vlmcli"),
        (CASE, "case 1: it asserts nothing"),
        (CASE + YES_NO, "it asserts nothing"),
        (CASE + 'name = "door"\nequals = "a"\ncontain = "b"', r"case 1 \(door\): contain is not a key.*mean contains"),
        (CASE + 'contains = "a"\nContains = "b"', "set twice"),
        (CASE + 'contains = ""', "contains is empty"),
        (CASE + "not_contains = []", "not_contains is empty"),
        (CASE + "equals = 12.40", "equals must be text in quotes"),
        (CASE + 'matches = "("', "not a regular expression"),
        (CASE + 'matches = "\\bopen"', "in single quotes"),
        (CASE + 'expect = "a"', "expect needs choices or schema"),
        (CASE + "schema = {}\nexpect = {}", "expect is empty"),
        (CASE + YES_NO + 'expect = "maybe"', "not among the choices: yes, no"),
        (CASE + YES_NO + 'expect = "no"\nmin_probability = 90', "from 0 to 1"),
        (CASE + 'contains = "a"\nmin_probability = 0.5', "needs choices and expect"),
        (CASE + 'contains = "a"\ncase_sensitive = "no"', "true or false"),
        (CASE + 'contains = "a"\ntemp = 1', "always greedy"),
        (CASE + 'contains = "a"\nfit = "tile"', "fit must be auto, zoom or shrink"),
        (CASE + 'contains = "a"\ntime = "20s"', "time is not a key"),
        (CASE + 'contains = "a"\nmodel = "other"', "model is not a key"),
        (CASE + 'contains = "a"\nmax_tokens = -1', "must not be negative"),
        (CASE + 'contains = "a"\ndetail = "max"', "case 1: detail must be"),
        (CASE + 'contains = "a"\ntask = "ocr"', "conflicts"),
        (CASE + 'schema = "absent.json"', r"case 1: Cannot read schema .*absent\.json"),
        ('[[case]]\ncontains = "a"', "it asks nothing"),
        (2 * (CASE + 'name = "a"\ncontains = "a"\n'), "2 cases are named 'a'"),
    ],
)
def test_a_wrong_suite_is_refused_by_name(read, text, message):
    with pytest.raises(InputError, match=rf"suite\.toml.*{message}"):
        read(text)
