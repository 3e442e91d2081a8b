"""`vlmcli chat` through a pipe, and on a pseudo-terminal."""

import json
import os
import shlex
import stat

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from tests.program import COMMAND, engines, is_gone, vlmcli
from vlmcli.chat.lines import parse_command, paths_in, split_dropped
from vlmcli.cli.terminal.chat_prompt import ChatCompleter
from vlmcli.errors import UsageError

posix = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX terminal")


def test_each_piped_line_is_a_message(scripted, picture, tmp_path):
    picture("a.png"), picture("b c.png", (56, 56))
    lines = "\ufeffOne\r\n\n\\image b c.png\n/system Be brief.\nTwö\n/save all.json\n/clear\nThree\n/save last.json\n"
    flags = [*scripted("Hi!").flags, "-t", 1]
    outcome = vlmcli("chat", "a.png", *flags, stdin=(lines + "/exit\nNever\n").encode(), cwd=tmp_path)
    assert outcome.out == "Hi!\n" * 3
    saved, last = (json.loads((tmp_path / name).read_bytes()) for name in ("all.json", "last.json"))
    assert (saved["version"], saved["system_prompt"]) == (1, "Be brief.")
    turns = [(turn["prompt"], turn["text"], [one["source"] for one in turn["images"]]) for turn in saved["turns"]]
    assert turns == [("One", "Hi!", ["a.png"]), ("Twö", "Hi!", ["b c.png"])]
    assert [turn["prompt"] for turn in last["turns"]] == ["Three"]


def test_a_failure_ends_a_piped_chat_and_save_replaces_nothing(tiny, tmp_path):
    (tmp_path / "notes.json").write_text("mine")
    outcome = vlmcli("chat", *tiny.flags, stdin=b"/save notes.json\nHi\n", cwd=tmp_path, expect=2)
    assert ((tmp_path / "notes.json").read_text(), outcome.out) == ("mine", "")
    assert "notes.json exists" in outcome.err


@posix
def test_on_a_terminal(scripted, picture, tmp_path, home):
    import pexpect

    dropped, _ = picture("it's a photo.png"), picture("unique.png", (56, 56))
    flags = [*scripted("xyz\x07", then=None).flags, "-t", "1", "--ignore-eos", "-n", "30000"]
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "chat", *flags], cwd=tmp_path, env=environment, timeout=120)
    child.delaybeforesend = None

    def enter(keys, reply):
        child.expect_exact("\x1b[?2004h")  # The prompt has taken the terminal.
        child.send(keys)
        child.expect_exact(reply)

    def stop():
        child.sendintr()
        child.expect_exact("Stopped.")

    try:
        enter("\\help\r", "/save [FILE]")
        enter("/imgae\r", "There is no command /imgae")
        enter("/image missing.png\r", "Cannot read missing.png")
        enter("/image uni\t", "que.png")
        child.send("\r")
        child.expect_exact("Attached unique.png (56x56)")
        enter("discarded", "discarded")
        child.sendintr()
        enter(f"What is {shlex.quote(str(dropped))} \r", "xyz\\x07xyz")
        stop()
        (engine,) = engines(child.pid)
        enter("Go on\r", "xyz\\x07")
        stop()
        enter("\x1b[A", "Go on")
        child.send("\r")
        child.expect_exact("xyz\\x07")
        stop()
        assert engines(child.pid) == [engine]
        enter("/save talk.json\r", "Saved")
        enter("\x04", pexpect.EOF)
        assert child.wait() == 0
    finally:
        child.close(force=True)
    assert is_gone(engine)
    turns = json.loads((tmp_path / "talk.json").read_text())["turns"]
    assert [turn["prompt"] for turn in turns] == ["What is", "Go on", "Go on"]
    assert [image["source"] for image in turns[0]["images"]] == ["unique.png", str(dropped)]
    assert all(turn["text"].startswith("xyz") and turn["finish_reason"] == "interrupted" for turn in turns)
    history = home / "chat-history-v1"
    assert "+Go on" in history.read_text()
    assert stat.S_IMODE(history.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("/image a b.png\n", ("image", "a b.png")),
        ("\\EXIT", ("exit", "")),
        ("\\alpha is which letter?", None),
        ("/home/me/a.png", None),
        (" /clear", None),
    ],
)
def test_commands(line, command):
    assert parse_command(line) == command


def test_an_unknown_command_is_not_sent_to_the_model():
    with pytest.raises(UsageError, match="/help"):
        parse_command("/claer")


@posix
@pytest.mark.parametrize("name", ["a.png", "my photo (1).png", "it's é.png"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda path: shlex.quote(str(path)),
        lambda path: "'" + str(path).replace("'", "'\\''") + "'",
        lambda path: f'"{path}"',
        lambda path: "".join("\\" * (letter in " ()'") + letter for letter in str(path)),
        lambda path: path.as_uri(),
    ],
)
def test_dragged_in_paths(picture, name, spell):
    path = picture(name)
    assert split_dropped(f"{spell(path)} What's this? It's {spell(path)}") == ([str(path)] * 2, "What's this? It's")
    assert paths_in(f"{spell(path)} {spell(path)}") == [str(path)] * 2


def test_other_paths_stay_text(picture, tmp_path, monkeypatch):
    monkeypatch.chdir(picture("a.png").parent)
    (tmp_path / "notes.txt").write_text("text")
    line = f"Is a.png like '{tmp_path / 'notes.txt'}' or  {tmp_path / 'gone.png'}?"
    assert split_dropped(line) == ([], line)


def test_completion(picture, monkeypatch):
    monkeypatch.chdir(picture("my photo.png").parent)

    def offered(typed):
        return [one.text for one in ChatCompleter().get_completions(Document(typed), CompleteEvent())]

    assert offered("\\s") == ["system", "save"]
    assert offered("/image my p") == ["hoto.png"]
    assert offered("/image a.png my") == [" photo.png"]
    assert offered("my") == []


@posix
def test_a_thought_is_dimmed_on_a_terminal_and_kept_out_of_a_pipe(scripted):
    import pexpect

    model = scripted("ab", then=None, template="{{ messages[-1].content }}<think>")
    flags = [*model.flags, "-t", "1", "--reasoning", "on", "--reasoning-budget", "2", "-n", "12"]
    assert vlmcli("chat", *flags, stdin=b"Hi\n").out == "ab\n"
    shown = pexpect.run(
        shlex.join(["sh", "-c", f"echo Hi | {shlex.join([*COMMAND, 'chat', '-q', *flags])}"]), timeout=120
    )
    assert shown.startswith(b"\x1b[2ma\x1b[22m\x1b[2mb\x1b[22m\r\nab")
