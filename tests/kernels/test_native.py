"""The C code by itself: native/check holds every kernel to a plain reference over seeded random cases."""

import os
import shutil
import subprocess

import pytest

from native.build import SOURCES, BuildError, build, build_library
from tests.kit.oracle import HEADERS
from tests.systems import needs_compiler
from vlmcli import kernels

CHECK = ["check/check.c", "check/reference.c"]
CASES = int(os.environ.get("KERNEL_CASES", 80))  # Set it to some thousands after a change to a kernel.


def passes(*command, cases):
    done = subprocess.run([*map(str, command), "0", str(cases)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    names, _, summary = done.stdout.partition(" passed ")
    assert summary == f"{cases} of {cases} cases\n"
    return names.split()


@needs_compiler
def test_this_cpus_kernels_match_the_reference_under_the_sanitizers(best, tmp_path):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Og"]  # -O2 compiles slowly.
    build(tmp_path / "check", CHECK, ["-Werror", "-pthread", *sanitizers])
    assert passes(tmp_path / "check", cases=CASES) == kernels.instruction_sets()


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs Debian's gcc-aarch64-linux-gnu and qemu-user",
)
def test_the_arm_kernels_match_the_reference_under_an_emulator(tmp_path):
    build(tmp_path / "check", [*CHECK, "hook.c"], ["-Werror", "-pthread", "-static"], "aarch64-linux-gnu-gcc")
    assert passes("qemu-aarch64", "-cpu", "neoverse-n1", tmp_path / "check", cases=CASES // 4) == ["neon"]
    without_dot_products = ["qemu-aarch64", "-cpu", "cortex-a72", tmp_path / "check", "0", "1"]
    assert subprocess.check_output(without_dot_products, text=True) == "passed 1 of 1 cases\n"


@needs_compiler
def test_the_hooks_declarations_are_the_engines(tmp_path):
    same_fields = {
        ("Tensor", "struct ggml_tensor"): "type buffer ne nb op op_params flags src view_src data extra",
        ("TypeTraits", "struct ggml_type_traits"): "block=blck_size block_bytes=type_size to_float",
        ("ContextParams", "struct ggml_init_params"): "bytes=mem_size memory=mem_buffer no_alloc",
    }
    types = ("F32", "F16", "BF16", "I32", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS")
    facts = [f"(int)TYPE_{name} == (int)GGML_TYPE_{name}" for name in types]
    facts += ["(int)TENSOR_IS_COMPUTED == (int)GGML_TENSOR_FLAG_COMPUTE", "ALL_THREADS == GGML_N_TASKS_MAX"]
    facts += ["GGML_BACKEND_DEVICE_TYPE_ACCEL == 3"]
    for (ours, theirs), fields in same_fields.items():
        facts.append(f"sizeof({ours}) == sizeof({theirs})")
        for names in (field.split("=") for field in fields.split()):
            facts.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
    source = '#include "engine.h"\n#include "ggml-backend.h"\n' + "".join(
        f'_Static_assert({fact}, "");\n' for fact in facts
    )
    command = ["cc", "-fsyntax-only", f"-I{SOURCES}", f"-I{HEADERS}", "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(BuildError, match=r"no-such-compiler: (No such file|.*cannot find|File not found)"):
        build_library(tmp_path / "kernels.so")
    assert not list(tmp_path.iterdir())
