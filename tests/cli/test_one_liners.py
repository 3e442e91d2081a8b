"""`run` in shell scripts: exit codes, pipes, labels, help and completion."""

import shutil
import subprocess

import pytest
from PIL import Image

from tests.program import COMMAND, on_terminal, vlmcli
from vlmcli.cli.app import COMMANDS, guarded
from vlmcli.cli.arguments.expectation import expecting
from vlmcli.cli.arguments.options import gather_prompts
from vlmcli.errors import UsageError
from vlmcli.settings import Settings
from vlmcli.settings.config import layered, load_settings, with_recipe


@pytest.fixture(scope="module")
def says_no(scripted):
    return [*scripted("No").flags, "-t", "1"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--expect", "yes"], 1),
        (["--expect", "NO"], 0),
        (["--expect", " n ", "-n", "1"], 0),
        (["--expect", "No, it is not"], 1),
    ],
)
def test_expect_decides_the_exit_code_and_the_answer_is_still_printed(says_no, options, code):
    assert vlmcli("run", "-p", "Is it?", *says_no, *options, expect=code).out.lower() in ("no\n", "n\n")


def test_a_choice_that_is_not_likely_enough_fails(tiny):
    asked = ["run", "-p", "Is it?", *tiny.flags, "-t", 1, "--choices", "a,b", "--json"]
    record = vlmcli(*asked).record
    probability = record["probabilities"][record["text"]]
    for least, code in ((probability - 0.01, 0), (probability + 0.01, 1)):
        vlmcli(*asked, "--expect", record["text"].upper(), "--min-probability", least, expect=code)


@pytest.mark.parametrize(
    ("text", "least", "choices", "message"),
    [
        ("c", None, ("a", "b"), "not among"),
        ("red", 0.5, None, "needs --expect and --choices"),
        ("yes", 80, None, "0 to 1"),
    ],
)
def test_an_expectation_that_cannot_be_met_is_refused(text, least, choices, message):
    with pytest.raises(UsageError, match=message):
        expecting(text, least, Settings(choices=choices))


def test_piped_text_is_context_only_when_asked_for(says_no):
    asked = vlmcli("run", "-f", "-", "-p", "Is it?", *says_no, "--json", stdin=b"A note.\r\n")
    assert (asked.record["prompt"], asked.err) == ("A note.\n\nIs it?", "")
    assert "Only one thing" in vlmcli("run", "-", "-f", "-", expect=2).err
    assert "piped in, but it is not read" in vlmcli("run", "-p", "Is it?", *says_no, stdin=b"A note.").err


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_a_shells_loop_keeps_its_lines(says_no):
    loop = (
        f"printf 'a\\nb\\n' | while read line; do {subprocess.list2cmdline([*COMMAND, 'run', *says_no])} -p $line; done"
    )
    done = subprocess.run(["sh", "-c", loop], capture_output=True, text=True, timeout=120)
    assert done.stdout == "No\nNo\n"
    assert "piped in, but it is not read" in done.stderr


def test_every_task_counts_and_follows_the_models_recipe():
    caption, ocr = gather_prompts(None, None, ["caption", "ocr"], "granite-docling-258m")
    assert ("one sentence" in caption, ocr) == (True, "Convert this page to docling.")


def test_a_recipe_gives_way_to_the_user_and_to_a_shaped_answer(monkeypatch):
    advised = load_settings({"model": "qwen3.5-2b"})
    assert (advised.temp, advised.top_k) == (0.7, 20)
    monkeypatch.setenv("VLMCLI_TEMP", "0")
    own = load_settings({"model": "qwen3.5-2b", "top_k": 40})
    assert (own.temp, own.top_k, own.top_p) == (0, 40, 0.8)
    assert with_recipe(layered(advised, {"choices": "a,b"})).temp == with_recipe(advised, greedy=True).temp == 0


def test_pages_are_labelled_on_a_terminal_and_not_in_a_pipe(says_no, tmp_path):
    page = Image.new("RGB", (56, 56))
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    arguments = ["run", "a.tif", "-q", *says_no]
    screen = on_terminal(*arguments, cwd=tmp_path)
    assert screen.decode().splitlines() == ["==> a.tif page 1 <==", "No", "==> a.tif page 2 <==", "No"]
    assert vlmcli(*arguments, cwd=tmp_path).out == "No\nNo\n"
    assert vlmcli(*arguments, "--together", cwd=tmp_path).out == "No\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_a_short_list(command, capsys):
    assert guarded([command, "--help"], completing=False) == 0
    first = capsys.readouterr().out.partition("\nOptions:\n")[2].split("\n\n")[0]
    assert 0 < sum(line.startswith("  -") for line in first.splitlines()) <= 22


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("run -m smolvlm-", "smolvlm-500m"), ("batch --task al", "alt-text"), ("plan --detail h", "high")],
)
def test_completion_knows_values(typed, offered):
    words = {"_VLMCLI_COMPLETE": "complete_bash", "COMP_WORDS": f"vlmcli {typed}", "COMP_CWORD": "3"}
    found = vlmcli(env=words).out.split()
    assert offered in found
    assert all(word.startswith(typed.split()[-1]) for word in found)
