"""Random sequences of commands, edits, renames and kills. Without --overwrite, nothing that the user typed is gone.

Each thing that the user does leaves a word of its own, which must stay in a visible file of the same kind.
"""

import csv
import itertools
import os
import random
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from tests.models.tiny_checkpoint import write_checkpoint
from vlmcli.cli.app import guarded
from vlmcli.system.outputs import Output

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a fork")

SCANS = ("2023/a.png", "2023/b.png", "2024/a.png")
TABLES = ("r.csv", "s.csv", "r.xlsx")
TEXTS = ("a.md", "md/a.md", "md/b.md", "r.html", "2023/a.txt", "out/model.gguf", "out/mmproj.gguf")
CHANGES = ("os.rename", "os.remove", "os.truncate", "os.chmod", "open")
STEPS = 60


class User:
    def __init__(self, seed):
        self.random, self.words, self.log = random.Random(seed), {}, []
        self.numbers = itertools.count()
        for folder in ("2023", "2024", "md", "out"):
            os.mkdir(folder)
        write_checkpoint(Path("tune"))
        for name in SCANS:
            self.scan(name)

    def word(self, path):
        word = f"mine{next(self.numbers)}x"
        self.words[word] = Path(path).suffix
        return word

    def existing(self, names):
        return self.random.choice([name for name in names if os.path.exists(name)] or [None])

    def scan(self, name=None):
        name = name or self.random.choice(SCANS)
        self.words.pop(next((word for word in self.words if word.encode() in content(name)), None), None)
        Image.new("RGB", (8, 8), (self.random.randrange(256), 0, 0)).save(name)
        with open(name, "a") as file:
            file.write(self.word(name))
        return name

    def type_text(self):
        name = self.existing(TEXTS) if self.random.random() < 0.7 else None
        with open(name := name or self.random.choice(TEXTS), "a") as file:
            file.write(self.word(name) + "\n")
        return name

    def type_cell(self):
        """Corrects a value, or writes in a column of the user's own."""
        name, heading = self.existing(TABLES), self.random.choice(("shop", "notes"))
        if name is None:
            return None
        if name.endswith(".csv"):
            with open(name, newline="", encoding="utf-8-sig") as file:
                rows = list(csv.reader(file))
        elif zipfile.is_zipfile(name):
            book = openpyxl.load_workbook(name)
            rows = [list(row) for row in book.active.values]
        else:
            return None
        if len(rows) < 2:
            return None
        if heading not in rows[0]:
            rows = [[*row, "" if index else heading] for index, row in enumerate(rows)]
        row, column = self.random.randrange(1, len(rows)), rows[0].index(heading)
        rows[row] += [""] * (len(rows[0]) - len(rows[row]))
        rows[row][column] = f"{rows[row][column] or ''} {self.word(name)}".strip()
        if name.endswith(".csv"):
            with open(name, "w", newline="", encoding="utf-8-sig") as file:
                csv.writer(file).writerows(rows)
        else:
            for index in (0, row):
                book.active.cell(index + 1, column + 1, rows[index][column])
            book.save(name)
        return name, heading, row

    def rename(self):
        names = (*SCANS, "2024/b.png", *TABLES, *TEXTS)
        old = self.existing(names)
        free = [name for name in names if Path(name).suffix == Path(old).suffix and not os.path.exists(name)]
        move = self.random.choice((os.rename, os.link)) if old not in SCANS else os.rename
        new = self.random.choice(free or [f"kept{next(self.numbers)}{Path(old).suffix}"])
        move(old, new)
        return move.__name__, old, new

    def command(self):
        choose, table = self.random.choice, self.existing(TABLES) or "r.csv"
        source = choose(("2023", "2024", self.existing(SCANS) or "2023"))
        line = choose(
            (
                ["read", source, "-o", choose(("a.md", "md/", "md/", "md/a.md", "r.html", "2023/b.png"))],
                ["read", source, "-o", "md/"],
                ["batch", source, "--fields", "shop", "-o", choose(TABLES)],
                ["batch", "2023", "2024", "--fields", "shop", "-o", table],
                ["batch", source, "--task", "caption", "--sidecar", "-o", "captions.jsonl"],
                ["merge", table, self.existing(TABLES) or table, "-o", choose((table, *TABLES))],
                ["report", table, *choose(([], ["-o", "r.html"]))],
                ["convert", "tune", "-o", "out", "--type", choose(("f16", "f32"))],
            )
        )
        if self.random.random() < 0.3:
            return line, "killed", run_until_killed(line, changes := self.random.randrange(12)), changes
        code = guarded(line, completing=False)
        assert code in (0, 1, 2, 3), (line, self.log)
        return line, code

    def step(self):
        actions = (self.command, self.type_text, self.type_cell, self.scan, self.rename)
        (action,) = self.random.choices(actions, (10, 2, 4, 1.5, 1))
        self.log.append((action.__name__, action()))
        visible = [path for path in Path().rglob("*") if not any(part[0] == "." for part in path.parts)]
        held = [(path.suffix, content(path)) for path in visible if path.parts[0] != "tune"]
        for word, suffix in self.words.items():
            is_kept = any(suffix == kind and word.encode() in data for kind, data in held)
            assert is_kept, "\n".join([f"{word} is gone from every {suffix} after:", *map(str, self.log)])


def content(path):
    with suppress(OSError, zipfile.BadZipFile):
        if Path(path).suffix != ".xlsx":
            return Path(path).read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return b""


def run_until_killed(line, changes):
    """The process ends, with no cleaning up, just before its next change to a file after that many."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    count = itertools.count()

    def kill(event, arguments):
        is_change = event in CHANGES and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and next(count) == changes:
            os._exit(137)

    try:
        sys.addaudithook(kill)
        os._exit(guarded(line, completing=False))
    finally:
        os._exit(99)


def play(seed):
    user = User(seed)
    for _ in range(STEPS):
        user.step()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 4))))
def test_nothing_that_the_user_made_is_gone(cli, seed):
    play(seed)


def test_a_missing_guard_is_noticed(cli, monkeypatch):
    monkeypatch.setattr(Output, "state", lambda self: "absent")
    with pytest.raises(AssertionError, match="is gone from every"):
        play(0)
