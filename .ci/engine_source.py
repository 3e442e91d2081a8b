"""The pinned engine's source release, cut down to what a build reads."""

from __future__ import annotations

import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from shared import PYPROJECT, SetupError, pip

PACKAGE = "llama-cpp-python"
VERSION = re.findall(rf'"{PACKAGE}==([^"]+)"', PYPROJECT.read_text(encoding="utf-8"))[0]
STEM = f"llama_cpp_python-{VERSION}"
REQUIREMENT = f"{PACKAGE}=={VERSION}"
DEPENDENCIES = ("diskcache", "typing-extensions")  # Those that vlmcli does not share.
_NEEDED = re.compile(
    rf"{re.escape(STEM)}/(PKG-INFO|LICENSE.md|llama_cpp/"
    r"|vendor/llama.cpp/(CMakeLists.txt|LICENSE|(cmake|common|ggml|include|licenses|scripts|src|tools|vendor)/"
    r"|models/(ggml-vocab-(qwen35|gemma-4).gguf$|templates/.*jinja$)))"
)
# A file of llama.cpp's, a pattern and its replacement.
PATCHES = (
    # Each costs a minute to compile, and its few CPUs run the next older variant nearly as fast.
    (
        "ggml/src/CMakeLists.txt",
        r"ggml_add_cpu_backend_variant\((sse42|ivybridge|piledriver|cannonlake|cooperlake) .*",
        "",
    ),
    # GCC 12 says that this reads 8 of its 64 bytes and drops the stores to the rest, so AMX crashes at first use.
    (
        "ggml/src/ggml-cpu/amx/mmq.cpp",
        r"(?m)^    (_tile_loadconfig\(&tc\);)",
        r'    __asm__ volatile("" : : "m"(tc)); \1',
    ),
)


def unpacked(cache: Path, python: Path) -> Path:
    """From the archive that ENGINE_SOURCE names, or else from the package index."""
    source = cache / STEM
    if not source.exists():
        _unpack(source, python)
    for name, pattern, replacement in PATCHES:
        file = source / "vendor/llama.cpp" / name
        text, count = re.subn(pattern, replacement, file.read_text(encoding="utf-8"))
        if count:
            file.write_text(text, encoding="utf-8")
    return source


def _unpack(source: Path, python: Path) -> None:
    cache = source.parent
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as draft:
        archive = Path(os.environ.get("ENGINE_SOURCE") or _download(Path(draft), python))
        try:
            with tarfile.open(archive) as files:
                for member in _needed(files):
                    target = Path(draft, member.name)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(files.extractfile(member).read())
        except (OSError, EOFError, tarfile.TarError) as error:
            raise SetupError(f"{archive} is not the source release of {PACKAGE} {VERSION} ({error}).") from None
        Path(draft, STEM).replace(source)


def pack(source: Path, folder: Path) -> Path:
    """An archive for a machine with no network."""
    path, spare = folder / f"{STEM}.tar.gz", {sample.name for sample in samples(source)}
    with tarfile.open(path, "w:gz") as archive:
        archive.add(source, STEM, filter=lambda file: None if Path(file.name).name in spare else file)
    return path


def samples(source: Path) -> list[Path]:
    """Real vocabularies and chat templates, for the tests."""
    return [path for path in (source / "vendor/llama.cpp/models").rglob("*") if path.is_file()]


def share(source: Path, prefix: Path) -> None:
    """Puts the headers and the samples where the tests look for them, in this Python's folder."""
    shared = prefix / "share" / "llama.cpp"
    shutil.copytree(source / "vendor/llama.cpp/ggml/include", shared / "include", dirs_exist_ok=True)
    for sample in samples(source):
        shutil.copy(sample, shared)


def _download(folder: Path, python: Path) -> Path:
    print(f"Fetching the source of {PACKAGE} {VERSION}.", flush=True)
    pip(python, "download", "--no-deps", "--no-binary", PACKAGE, "--dest", folder, REQUIREMENT)
    return next(folder.glob("*.tar.gz"))


def _needed(files: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    return (file for file in files if file.isfile() and _NEEDED.match(file.name) and ".." not in file.name.split("/"))
