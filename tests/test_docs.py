"""The manual is true: its examples run, its links lead somewhere, and its reference is the program's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from tests.kit import make_pair, scripted_model
from tools.generate import GENERATED
from vlmcli.sample import draw_sample
from vlmcli.settings import SETTING_NAMES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def commands_in(block):
    """Each `$ ` line with its continuation lines. Other lines are output."""
    return re.findall(r"(?m)^\$ ((?:.*(?:\\|\||&&)\n)*.*)", block)


def examples_of(page):
    """A block whose first line is a comment such as `# suite.toml` is that file, for the examples after it."""
    for token in tokens_of(page):
        if token.type != "fence":
            continue
        language, place = token.info.strip(), f"{page.name}:{token.map[0] + 1}"
        if language == "console":
            yield from ((place, "shell", command) for command in commands_in(token.content))
        elif language == "python":
            yield place, "python", token.content
        elif language == "toml" and (named := re.match(r"# ([\w.-]+\.toml)\n", token.content)):
            yield place, named[1], token.content


def anchors_of(page):
    tokens = tokens_of(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It answers OPEN to anything, so examples need no -n."""
    return make_pair(tmp_path_factory.mktemp("docs"), language=scripted_model("OPEN"))


@pytest.fixture
def folder(tmp_path):
    sign = draw_sample()
    sign.save(tmp_path / "sign.png")
    sign.resize((128, 96)).save(tmp_path / "page.pdf", resolution=150)
    (tmp_path / "photos").mkdir()
    for name, colour in (("a.jpg", "red"), ("b.jpg", "green"), ("c.png", "blue")):
        Image.new("RGB", (160, 120), colour).save(tmp_path / "photos" / name)
    return tmp_path


@pytest.mark.skipif(not shutil.which("bash"), reason="the examples are written for a POSIX shell")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples_of(page))], ids=lambda page: page.name)
def test_the_examples_run(page, folder, model):
    """In order and in one folder, as a reader would try them. Nothing may be downloaded."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"VLMCLI_MODEL": str(model.model), "VLMCLI_OFFLINE": "1", "VLMCLI_THREADS": "1"}
    interpreters = {"shell": [shutil.which("bash"), "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    for place, kind, text in examples_of(page):
        if kind not in interpreters:
            (folder / kind).write_text(text, encoding="utf-8")
            continue
        done = subprocess.run(
            [*interpreters[kind], text],
            input=b"",
            capture_output=True,
            cwd=folder,
            env=os.environ | settings | {"PATH": path},
            timeout=600,
        )
        assert done.returncode == 0, f"{place}: {text}\n{(done.stdout + done.stderr).decode(errors='replace')}"


def test_commands_are_told_from_their_output():
    assert commands_in("$ a \\\n  b\nout\n$ c |\n  d\ncosts $ 5\n") == ["a \\\n  b", "c |\n  d"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")]
    broken = []
    for link in links:
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("name", GENERATED)
@pytest.mark.parametrize("columns", ["40", "200"])
def test_generated_files_are_current(name, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    assert (ROOT / name).read_text(encoding="utf-8") == GENERATED[name](), "Run: python -m tools.generate"


def test_the_configuration_page_names_every_setting():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in SETTING_NAMES if f"`{name}`" not in page] == []
