"""Lets a Ninja build go on from its finished objects, here or on another machine.

Ninja judges an object by its time and by the paths in its command, and neither survives a move. The build's key covers
all that an object depends on, so under one key a finished object is simply taken as done.
"""

from __future__ import annotations

import re
import zipfile
import zlib
from pathlib import Path

from shared import SetupError

_OBJECT = re.compile(r".*\.(o|obj|comp\.cpp)")  # The last holds compiled Vulkan shaders.
_RESTORED = "restored.txt"


def finished(work: Path) -> set[str]:
    """Only what is on record: a compiler that was killed leaves half a file."""
    logged = (line.split("\t")[3] for line in _lines(work / ".ninja_log") if line.count("\t") == 4)
    names = (*logged, *_lines(work / _RESTORED))
    return {name for name in names if _OBJECT.fullmatch(name) and not Path(name).anchor and (work / name).exists()}


def remaining_build(work: Path) -> Path:
    """A Ninja file in which nothing is left to do for the finished objects."""
    done = finished(work)
    done |= _compiled_shaders(done)

    def rule(match: re.Match[str]) -> str:
        return f"build {match[1]}: phony\n" if match[1].replace("\\", "/") in done else match[0]

    rules = (work / "build.ninja").read_text(encoding="utf-8")
    path = work / "remaining.ninja"
    path.write_text(re.sub(r"(?m)^build ([^\s:]+).*\n(?: .*\n)*", rule, rules), encoding="utf-8")
    return path


def save(work: Path, archive: Path) -> None:
    done = finished(work)
    archive.parent.mkdir(parents=True, exist_ok=True)
    draft = archive.with_suffix(".part")
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as files:
        for name in sorted(done - _compiled_shaders(done)):
            files.write(work / name, name)
    draft.replace(archive)


def restore(archive: Path, work: Path) -> None:
    done = finished(work)
    work.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as files, (work / _RESTORED).open("a", encoding="utf-8") as record:
            for name in set(files.namelist()) - done:
                files.extract(name, work)
                print(name, file=record)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise SetupError(f"{archive} is damaged ({error}). Copy it again, or delete it.") from None


def _compiled_shaders(done: set[str]) -> set[str]:
    """The generated sources whose objects are done. They are several times as large, and nothing else reads them."""
    matches = (re.fullmatch(r"(.*/)CMakeFiles/.*/(.*\.comp\.cpp)\.\w+", name) for name in done)
    return {match[1] + match[2] for match in matches if match}


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []
