import logging
import os
import threading
from contextlib import suppress

import pytest

from vlmcli.errors import InputError
from vlmcli.system.textfiles import decode_text, parse_json, printable, read_text, read_toml


@pytest.mark.parametrize("text", ["Größe?\nA 😀\n", "图片里一共有什么?\n请回答。\n", "Что на фото?\n", "a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_unicode_in_any_form(text, encoding, mark, line_end):
    data = (mark + text.replace("\n", line_end)).encode(encoding)
    if mark or encoding == "utf-8" or text[0].isascii():
        assert decode_text(data, "f") == text
    else:
        with suppress(InputError):  # Without a mark it may be refused, but is never misread.
            assert decode_text(data, "f") == text


@pytest.mark.parametrize(
    "text",
    [
        "Größe der Tür",
        "Décris ce qu’il y a à côté",
        "¿Qué año?",
        "Descrição",
        "“Total” in € – 5 °C",
        "Vad är på bilden?",
    ],
)
def test_western_text_from_windows(text):
    assert decode_text(text.encode("cp1252"), "f") == text


def test_a_guess_at_the_encoding_is_said_and_unicode_is_not(monkeypatch):
    said = []
    monkeypatch.setattr(logging.getLogger("vlmcli"), "warning", said.append)
    for encoding in ("utf-8", "utf-16", "utf-32-be"):
        assert decode_text("Co się dzieje?".encode(encoding), "p.txt") == "Co się dzieje?"
    assert not said
    assert decode_text("Co się dzieje?".encode("cp1250"), "p.txt") == "Co siê dzieje?"
    assert said == ["p.txt is not UTF-8, and was read as Windows-1252, as in siê. If wrong, save it as UTF-8."]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Что на фото?", "cp1251"), ("Τι δείχνει;", "cp1253"), ("画像を説明して", "shift_jis")]
)
def test_other_scripts_are_refused_rather_than_misread(text, encoding):
    with pytest.raises(InputError, match=r"f\.txt: it is not text in UTF-8"):
        decode_text(text.encode(encoding), "f.txt")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "binary|not text"),
        (b"some text\0with a NUL", "binary|not text"),
        ("größe.png\0tür.png\0x".encode(), "binary|not text"),
        (b"PK\x03\x04", "office document"),
        (b"{\\rtf1 hello}", "rich text"),
        ("cut".encode("utf-16")[:-1], "not text"),
    ],
)
def test_what_is_not_text(data, cause):
    with pytest.raises(InputError, match=cause):
        decode_text(data, "f")


def test_unreadable_paths_name_role_file_and_cause(tmp_path):
    with pytest.raises(InputError, match=r"prompt file .*gone\.txt: no such file"):
        read_text(tmp_path / "gone.txt", "prompt file")
    with pytest.raises(InputError, match="folder"):
        read_text(tmp_path, "prompt file")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_to_its_end(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(b"line\r\n" * 50000,), daemon=True).start()
    assert read_text(pipe, "list") == "line\n" * 50000


def test_toml_from_notepad(tmp_path):
    (tmp_path / "c.toml").write_bytes('model = "größe"\r\n'.encode("utf-16"))
    assert read_toml(tmp_path / "c.toml", "config") == {"model": "größe"}


@pytest.mark.parametrize("line", ["prompt = “hello”", r'image = "C:\Users\a.png"', "model: smolvlm", "version = 2"])
def test_toml_errors_name_the_file_and_the_line(line, tmp_path):
    (tmp_path / "c.toml").write_text(f"version = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"config .*c\.toml: it is not valid TOML.* line 2"):
        read_toml(tmp_path / "c.toml", "config")


def test_json():
    assert parse_json('\ufeff{"a": [1.5, "NaN", null]}', "s") == {"a": [1.5, "NaN", None]}
    for text, cause in [(" ", "empty"), ("[" * 200000, "deeply")]:
        with pytest.raises(InputError, match=cause):
            parse_json(text, "s")


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("'a': 1}", "double quotes"),
        (r'"a": "C:\pics"}', "escape"),
        ('"a": [1', "Expecting"),
        ('"a": NaN}', "NaN is not a finite"),
        ('"a": -Infinity}', "finite"),
        ('"a": 1e999}', "finite"),
    ],
)
def test_json_errors_name_line_and_cause(rest, cause):
    with pytest.raises(InputError, match=rf"s\.json: line 2, .*{cause}"):
        parse_json('{"first": "NaN",\n' + rest, "s.json")


def test_printable():
    assert printable("a\x1b[2J\r\x07\x9b\u202e\udcff") == r"a\x1b[2J\r\x07\x9b\u202e\udcff"
    harmless = "图 👩‍👩‍👧 שלום\tC:\\new\n"
    assert printable(harmless) == harmless
