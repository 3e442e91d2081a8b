"""The manual is true: its examples print what it shows, its links work, and its reference is the program's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer
from markdown_it import MarkdownIt

from tests.kit import make_pair, scripted_model
from tests.program import without_forecast
from tools.generate import GENERATED
from vlmcli.cli.app import build_app
from vlmcli.sample import draw_samples
from vlmcli.settings import SETTING_NAMES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
posix = pytest.mark.skipif(not shutil.which("bash"), reason="the examples are written for a POSIX shell")


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def commands_in(block):
    """Each `$ ` line with its continuation lines, and the output that is shown below it."""
    return re.findall(r"(?m)^\$ ((?:.*(?:\\|\||&&)\n)*.*)\n((?:(?!\$ ).*\n)*)", block)


def examples_of(page):
    """A block that starts with a comment such as `# suite.toml` is that file. A `text` block after Python is output."""
    tokens = tokens_of(page)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type != "fence":
            continue
        language, place = token.info.strip(), f"{page.name}:{token.map[0] + 1}"
        if language == "console":
            yield from ((place, "shell", *example) for example in commands_in(token.content))
        elif named := re.match(r"# ([\w.-]+\.(?:toml|py))\n", token.content):
            yield place, named[1], token.content, ""
        elif language == "python":
            yield place, "python", token.content, following.content if following and following.info == "text" else ""


def fits(shown, printed):
    """`...` stands for anything, and white space for any white space."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(r"\s*" + ".*".join(parts) + r"\s*", printed, re.DOTALL))


def anchors_of(page):
    tokens = tokens_of(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It answers OPEN to anything, so examples need no -n."""
    return make_pair(tmp_path_factory.mktemp("docs"), language=scripted_model("OPEN"))


def run_examples(page, folder, settings):
    """In order and in one folder, as a reader would try them. What a page does not show may only be a notice."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    interpreters = {"shell": [shutil.which("bash"), "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    for place, kind, text, shown in examples_of(page):
        if kind not in interpreters:
            (folder / kind).write_text(text, encoding="utf-8")
            continue
        done = subprocess.run(
            [*interpreters[kind], text],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            cwd=folder,
            env=os.environ | settings | {"PATH": path, "VLMCLI_OFFLINE": "1"},
            timeout=600,
        )
        printed = without_forecast(done.stderr) + done.stdout if shown.startswith("vlmcli:") else done.stdout
        assert (done.returncode, fits(shown, printed)) == (0, True), f"{place}: {text}\n{done.stdout}{done.stderr}"


@posix
@pytest.mark.parametrize("page", [page for page in PAGES[1:] if any(examples_of(page))], ids=lambda page: page.name)
def test_the_manuals_examples_print_what_it_shows(page, tmp_path, model):
    draw_samples(tmp_path)
    run_examples(page, tmp_path, {"VLMCLI_MODEL": str(model.model), "VLMCLI_THREADS": "1"})


@posix
def test_the_readmes_examples_print_what_it_shows_on_real_weights(tmp_path, home, real_model):
    (home / "models").mkdir()
    for name in ("smolvlm-500m", "granite-docling-258m"):
        (home / "models" / name).symlink_to(real_model(name).model.parent)
    draw_samples(tmp_path)
    run_examples(PAGES[0], tmp_path, {})


def test_commands_are_told_from_their_output():
    assert commands_in("$ a \\\n  b\nout\n$ c |\n  d\ncosts $ 5\n$ e\n") == [
        ("a \\\n  b", "out\n"),
        ("c |\n  d", "costs $ 5\n"),
        ("e", ""),
    ]


def test_output_that_differs_is_noticed():
    assert fits("a ... d\n", "a b\nc d\n")
    assert not any(fits(shown, "a b\n") for shown in ("", "a", "a c...", "...a"))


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


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_has_a_row_for_every_option():
    rows = re.findall(r"(?m)^\| `(-.*?)` \|", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    commands = typer.main.get_command(build_app()).commands.values()
    options = [one for command in commands for one in command.params if one.param_type_name == "option"]
    flags = {flag for one in options if not one.hidden for flag in one.opts}
    assert flags - set(re.split("[ ,/]", " ".join(rows))) == set()


def test_the_configuration_page_names_every_setting():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in SETTING_NAMES if f"`{name}`" not in page] == []
