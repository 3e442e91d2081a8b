"""The one way to write a file."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from vlmcli.errors import InputError, UsageError
from vlmcli.system import outputs
from vlmcli.system.outputs import Output, replacing


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    Path("old").write_text("old")


def put(path, data=b"new", **options):
    with replacing(path, **options) as file:
        file.write(data)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_failed_write_leaves_the_old_file_and_no_draft():
    with pytest.raises(TypeError):
        put("old", None)
    assert (os.listdir(), Path("old").read_text()) == (["old"], "old")


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux")
def test_mode_owner_attributes_and_symbolic_links_stay():
    owner = (4711, 4712) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown("old", *owner)
    os.chmod("old", 0o640)
    os.utime("old", (1, 1))
    os.symlink("old", "link")
    try:
        os.setxattr("old", "user.tag", b"red")
    except OSError:
        pytest.skip("this disk has no extended attributes")
    put("link")
    after = os.stat("old")
    assert (Path("old").read_text(), mode("old"), after.st_uid, after.st_gid) == ("new", 0o640, *owner)
    assert os.path.islink("link") and os.getxattr("old", "user.tag") == b"red" and after.st_mtime > 1


def test_hard_links_stay_and_a_write_that_fails_half_way_is_undone(monkeypatch):
    os.link("old", "twin")
    put("old", b"n")
    assert (Path("twin").read_text(), sorted(os.listdir())) == ("n", ["old", "twin"])
    copy = shutil.copyfileobj

    def fail_half_way(reader, writer):
        if reader.name.endswith(".tmp"):
            assert Path("old.recovery").read_text() == "n"
            writer.write(b"torn")
            raise OSError(28, "No space left on device")
        copy(reader, writer)

    monkeypatch.setattr(shutil, "copyfileobj", fail_half_way)
    with pytest.raises(outputs.DiskFullError):
        put("old")
    assert (Path("twin").read_text(), sorted(os.listdir())) == ("n", ["old", "twin"])


def test_a_read_only_file_is_left():
    os.chmod("old", 0o444)
    with pytest.raises(InputError, match="old is read-only"):
        put("old")
    assert Path("old").read_text() == "old"


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_journals_and_drafts_of_private_files_are_private():
    put("old", private=True)
    with outputs.drafting("old") as draft:
        assert mode(draft) == mode("old") == 0o600


def test_only_an_unchanged_output_of_the_same_source_is_replaced():
    with pytest.raises(UsageError, match="vlmcli did not write it"):
        Output("old", ["a.pdf"]).check()
    with pytest.raises(UsageError, match="both an input and the output"):
        Output("old", ["./old"], overwrite=True).check()
    for text in ("one", "two"):
        Output("a.md", ["a.pdf"]).check()
        Output("a.md", ["a.pdf"]).write([text])
    assert sorted(os.listdir()) == [".a.md.vlmcli", "a.md", "old"]
    with pytest.raises(UsageError, match="another input"):
        Output("a.md", ["b.pdf"]).check()
    Path("a.md").write_text("mine")
    with pytest.raises(UsageError, match="was changed"):
        Output("a.md", ["a.pdf"]).check()
    Output("a.md", ["a.pdf"], overwrite=True).write(["three"])
    assert sorted(os.listdir()) == [".a.md.vlmcli", "a.md", "old"]


def test_what_cannot_be_proved_or_was_edited_meanwhile_is_kept_beside():
    notices = []
    output = Output("old", ["a.pdf"], on_notice=notices.append, looks_ours=lambda _: True)
    output.check()
    output.write(["one"])
    Path("old").write_text("mine")
    output.write(["two"])
    assert [Path(name).read_text() for name in ("old.old", "old.edited", "old")] == ["old", "mine", "two"]
    assert len(notices) == 2 and "old.edited" in notices[1]
