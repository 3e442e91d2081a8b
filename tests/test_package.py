"""The wheel, unpacked away from the checkout. It borrows this environment's dependencies, so nothing is compiled."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

import vlmcli
from tests.systems import needs_compiler

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built by way of the source distribution, so what that lacks is missing here too."""
    folder = tmp_path_factory.mktemp("package")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    done = subprocess.run(build, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def installed(site, tmp_path):
    """Runs the wheel's console script. With -S, the editable install's path file is not read."""
    (metadata,) = site.glob("*.dist-info")
    (script,) = PathDistribution(metadata).entry_points.select(group="console_scripts", name="vlmcli")
    start = f"import {script.module} as m; assert m.__file__.startswith({str(site)!r}); m.{script.attr}()"
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])

    def run(*arguments):
        command = [sys.executable, "-S", "-c", start, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@needs_compiler
def test_the_wheel_holds_the_whole_package_and_nothing_else(site):
    assert sorted(path.name for path in site.iterdir()) == ["vlmcli", f"vlmcli-{vlmcli.__version__}.dist-info"]
    shipped = files_in(site / "vlmcli")
    assert shipped == files_in(ROOT / "vlmcli") | {"_configs" / path for path in files_in(ROOT / "configs")}
    needed = ("py.typed", "_configs/catalogue.toml", "_configs/prompts.toml", "report/page.html")
    assert shipped >= set(map(Path, needed))


def test_the_extra_all_has_every_optional_part(site):
    (metadata,) = site.glob("*.dist-info")
    extras = {}
    for requirement in PathDistribution(metadata).requires:
        name, _, extra = requirement.partition("; extra == ")
        extras.setdefault(extra.strip("'\""), set()).add(name)
    del extras[""]
    assert extras.pop("all") == set().union(*extras.values()) != set()


def test_it_does_its_job_from_outside_the_checkout(installed, scripted, picture, tmp_path):
    assert "smolvlm-500m" in installed("models")
    line = installed("run", picture(), "--task", "caption", "--json", "-t", 1, *scripted("Red.").flags)
    assert (json.loads(line)["prompt"], json.loads(line)["text"]) == ("Describe this image in one sentence.", "Red.")
    (tmp_path / "out.jsonl").write_text(line)
    installed("report", "out.jsonl")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert ">Red.<" in page
    assert "data:image/jpeg" in page
