import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from vlmcli import machine

MIB = 1 << 20
V1_UNLIMITED = 9223372036854771712
V2 = {
    "proc/self/cgroup": "0::/pod/job",
    "proc/self/mountinfo": "3 2 0:9 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw",
}
# Docker without a cgroup namespace: the container's own group is mounted as the top.
V1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
    "proc/self/mountinfo": "4 2 0:7 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    "5 2 0:8 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "6 2 0:9 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw",
}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A host with 8000 MiB free of 16000, and the given files; `groups` are under /sys/fs/cgroup."""

    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16000 * MIB, available=8000 * MIB))

    def tree(files, groups=None):
        files = files | {f"sys/fs/cgroup/{name}": value for name, value in (groups or {}).items()}
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
        return tmp_path

    return tree


def stat(**mebibytes):
    return "\n".join(f"{name} {count * MIB}" for name, count in mebibytes.items())


def v2(group, limit, used, **counters):
    return {
        f"{group}/memory.max": limit * MIB if limit else "max",
        f"{group}/memory.current": used * MIB,
        f"{group}/memory.stat": stat(**counters),
    }


def v1(limit, used, **counters):
    return {
        "memory/memory.limit_in_bytes": limit * MIB if limit else V1_UNLIMITED,
        "memory/memory.usage_in_bytes": used * MIB,
        "memory/memory.stat": stat(**counters),
    }


@pytest.mark.parametrize(
    ("layout", "groups", "free", "limit"),
    [
        ({}, {}, 8000, None),
        (V2, v2("pod/job", None, 300), 8000, None),
        (V2, v2("pod/job", 1000, 300), 700, 1000),
        (V2, v2("pod/job", 12000, 300), 8000, 12000),
        (V2, v2("pod/job", 1000, 1100), 0, 1000),
        (V2, v2("pod/job", 1000, 990, file=900, shmem=100, inactive_file=500, active_file=300), 810, 1000),
        (V2, v2("pod/job", None, 100) | v2("pod", 2000, 1500), 500, 2000),
        (V2, v2("pod/job", 1000, 100) | v2("pod", 2000, 1500), 500, 1000),
        (V2, v2("pod/job", None, 100) | {"pod/job/memory.high": 600 * MIB}, 500, 600),
        (V2 | {"proc/self/cgroup": "0::/"}, v2(".", 1000, 300), 700, 1000),
        (V2 | {"proc/self/cgroup": "0::/../outside"}, v2(".", 1000, 300), 700, 1000),
        ({}, v2(".", 1000, 300), 700, 1000),
        (V1, v1(None, 300), 8000, None),
        (V1, v1(1000, 300), 700, 1000),
        (V1, v1(1000, 990, inactive_file=1, total_inactive_file=500, total_active_file=300), 810, 1000),
        (V1, v1(None, 300, hierarchical_memory_limit=1000), 700, 1000),
        ({"proc/self/cgroup": "4:memory:/docker/abc"}, v1(1000, 300), 700, 1000),
        (V2, {"pod/job/memory.max": "nonsense"}, 8000, None),
    ],
)
def test_free_memory_is_the_least_room_anywhere(layout, groups, free, limit, tree):
    root = tree(layout, groups)
    assert machine.free_ram_bytes(root) == free * MIB
    assert machine.container_limit_bytes(root) == (limit and limit * MIB)
    assert machine.total_ram_bytes() == 16000 * MIB


def test_without_proc_the_system_is_asked(tmp_path):
    assert 0 < machine.free_ram_bytes(tmp_path) <= machine.total_ram_bytes() == psutil.virtual_memory().total
    assert 1 <= machine.usable_cpus(tmp_path) <= os.cpu_count()


def v1_quota(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("layout", "groups", "affinity", "threads"),
    [
        (V2, {"pod/job/cpu.max": "max 100000"}, range(128), 64),
        (V2, {"pod/job/cpu.max": "200000 100000"}, range(128), 2),
        (V2, {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "125000 50000"}, range(128), 2),
        (V2, {"pod/job/cpu.max": "10000 100000"}, range(128), 1),
        (V2, {"pod/job/cpu.max": "800000 100000"}, [0, 1, 2], 3),
        (V2, {}, [0, 64, 1, 65], 2),
        (V1, v1_quota(200000), range(128), 2),
        (V1, v1_quota(-1), range(128), 64),
    ],
)
def test_threads_stay_within_quota_and_affinity(layout, groups, affinity, threads, tree, monkeypatch):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    topology = {siblings.format(cpu): f"{cpu % 64},{cpu % 64 + 64}" for cpu in range(128)}
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(affinity), raising=False)
    assert machine.usable_cpus(tree(layout | topology, groups)) == threads


def test_peak_is_a_process_own_and_outlasts_the_memory():
    ballast = b"x" * (120 * MIB)
    code = "from vlmcli.machine import peak_resident_bytes as peak; b = b'x' * (30 << 20); del b; print(peak())"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        assert 30 * MIB < int(child.stdout.read()) < len(ballast)
    assert machine.resident_bytes(child.pid) == 0
    assert machine.resident_bytes(os.getpid()) > len(ballast)


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for nvidia-smi is a shell script")
def test_nvidia_gpus(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.nvidia_gpu_names(tmp_path) == []
    tree({"proc/driver/nvidia/gpus/0000.01/information": "Model: \t\t Tesla T4\nIRQ: 9"})
    tool = tree({"nvidia-smi": "#!/bin/sh\necho 'NVIDIA-SMI has failed'; exit 9"}) / "nvidia-smi"
    tool.chmod(0o755)
    assert machine.nvidia_gpu_names(tmp_path) == ["Tesla T4"]
    tool.write_text("#!/bin/sh\necho 'NVIDIA L4'; echo 'NVIDIA A10'")
    assert machine.nvidia_gpu_names(tmp_path) == ["NVIDIA L4", "NVIDIA A10"]
