"""The build behind `make test-gpu`, with stand-ins for NVIDIA's programs, and on a project of three small files."""

import importlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux's programs")

PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(small CXX)
add_subdirectory(backend)
"""
BACKEND = """
add_custom_command(OUTPUT a.comp.cpp COMMAND cp ${CMAKE_CURRENT_SOURCE_DIR}/a.comp a.comp.cpp DEPENDS a.comp)
add_executable(program a.comp.cpp main.cpp)
"""


@pytest.fixture
def ci(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / ".ci")
    return importlib.import_module


@pytest.fixture
def choose(ci, tmp_path, monkeypatch):
    """`choose(nvcc="13.0")` is the build on a machine whose only program is an nvcc that prints this."""
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "VULKAN_SDK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ci("gpu_build"), "find_nvcc", lambda: shutil.which("nvcc"))  # Not in /usr/local/cuda.

    def on_machine(cmake_args="", **programs):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in programs.items():
            program = folder / name.replace("_", "-")
            program.write_text(f"#!/bin/sh\necho '{text}'\n")
            program.chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.setenv("CMAKE_ARGS", cmake_args)
        return ci("gpu_build").choose_gpu_build()

    return on_machine


def options(build):
    """As CMake takes them: the last value counts."""
    return dict(argument.removeprefix("-D").split("=", 1) for argument in build.cmake_args)


@pytest.mark.parametrize(
    ("cards", "cmake_args", "architectures"),
    [
        ("9.0\n9.0", "", "90-real"),
        ("8.6\n12.0", "", "120-real;86-real"),
        ("9.0", "-DGGML_CUDA=ON", "90-real"),
        ("[N/A]", "", "native"),
        ("", "-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=89-real", "89-real"),
    ],
)
def test_cuda_is_built_for_the_cards_at_hand_alone(choose, cards, cmake_args, architectures):
    chosen = options(choose(cmake_args, nvidia_smi=cards, nvcc="13.0", glslc="2026"))
    assert (chosen["GGML_CUDA"], chosen["CMAKE_CUDA_ARCHITECTURES"]) == ("ON", architectures)
    assert (chosen.get("GGML_VULKAN"), chosen["GGML_CPU_ALL_VARIANTS"]) == (None, "OFF")


@pytest.mark.parametrize(
    ("cmake_args", "programs", "backend"),
    [
        ("", {"nvcc": "13.0", "glslc": "2026"}, "vulkan"),
        ("", {"nvidia_smi": "9.0", "glslc": "2026"}, "vulkan"),
        ("-DGGML_CUDA=OFF", {"nvidia_smi": "9.0", "nvcc": "13.0", "glslc": "2026"}, "vulkan"),
        ("-DGGML_HIP:BOOL=on", {"nvidia_smi": "9.0", "nvcc": "13.0"}, "hip"),
    ],
)
def test_the_backend_follows_the_machine_and_the_user(choose, cmake_args, programs, backend):
    assert choose(cmake_args, **programs).backend == backend


@pytest.mark.parametrize(("cmake_args", "words"), [("", "Found neither"), ("-DGGML_CUDA=ON", "Found no nvcc")])
def test_no_compiler_for_a_gpu_is_an_error(ci, choose, cmake_args, words):
    with pytest.raises(ci("shared").SetupError, match=words):
        choose(cmake_args, nvidia_smi="9.0")


def test_objects_suit_the_same_card_and_compiler_wherever_that_is(choose):
    first, moved, other_card, other_compiler = (
        choose(nvidia_smi=card, nvcc=version).key
        for card, version in (("9.0", "13.0"), ("9.0", "13.0"), ("8.6", "13.0"), ("9.0", "12.4"))
    )
    assert first == moved
    assert len({first, other_card, other_compiler}) == 3


def configured(folder, shader, main):
    files = {"CMakeLists.txt": PROJECT, "backend/CMakeLists.txt": BACKEND}
    (folder / "backend").mkdir(parents=True)
    for name, text in (files | {"backend/a.comp": shader, "backend/main.cpp": main}).items():
        (folder / name).write_text(text)
    subprocess.run(["cmake", "-S", folder, "-B", folder / "work", "-GNinja"], check=True, capture_output=True)
    return folder / "work"


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("ninja")), reason="needs CMake and Ninja")
def test_a_stopped_build_goes_on_elsewhere_from_its_finished_objects(ci, tmp_path, monkeypatch):
    saved, error, python = ci("saved_objects"), ci("shared").SetupError, Path(sys.executable)
    build, archive = ci("gpu_build").GpuBuild("vulkan", ()), tmp_path / "objects" / "key.zip"
    monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", "1")
    first = configured(tmp_path / "first", "int value() { return 7; }", "#error never finished")
    shader = "backend/CMakeFiles/program.dir/a.comp.cpp.o"
    build.compile(shader, first, python, None)
    with pytest.raises(error, match="TIME_LIMIT"):
        build.compile("program", first, python, time.monotonic())
    (first / "backend/CMakeFiles/program.dir/main.cpp.o").write_text("half an object")
    saved.save(first, archive)

    second = configured(tmp_path / "second", "#error compiled again", "int value(); int main() { return value(); }")
    saved.restore(archive, second)
    assert saved.finished(second) == {shader}
    build.compile("program", second, python, None)
    assert subprocess.run([second / "backend/program"]).returncode == 7

    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(error, match="damaged"):
        saved.restore(archive, tmp_path / "third")
