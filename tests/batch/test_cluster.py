import ipaddress
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.batch.driving import quick, records_in, write_document, write_half_jpeg, write_pictures
from tests.program import engines, is_gone, start, wait_for
from vlmcli.batch.cluster.shares import ClusterNode, WorkerShare, divide
from vlmcli.settings import Settings
from vlmcli.system.units import GIB, Amount


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([ClusterNode("head", 0), ClusterNode("a", 8), ClusterNode("b", 32)], None, [("b", 32, 0), ("a", 8, 0)]),
        ([ClusterNode("head", 4), ClusterNode("a", 16, 2)], None, [("a", 8, 1)] * 2),
        ([ClusterNode("a", 16, 2)], 3, [("a", 5, 0.5)] * 3),
        ([ClusterNode("a", 2)], 3, [("a", 0.5, 0)] * 3),
    ],
)
def test_workers_divide_their_nodes(nodes, workers, expected):
    assert [(share.node, share.cpus, share.gpus) for share in divide(nodes, workers)] == expected


def test_a_worker_plans_for_its_part_of_its_own_node():
    share = WorkerShare("a", cpus=8, gpus=0.5, among=2)
    usual = share.applied(Settings(), free_ram=20 * GIB, cores=8)
    assert (usual.threads, usual.ram, usual.vram) == (4, Amount(9 * GIB), Amount(percent=45))
    given = share.applied(Settings(threads=3, ram=Amount(4 * GIB), vram=Amount(6 * GIB)), 20 * GIB, 8)
    assert (given.threads, given.ram, given.vram) == (3, Amount(2 * GIB), Amount(3 * GIB))


@pytest.mark.skipif(sys.platform != "linux", reason="lists other processes' sockets")
def test_a_worker_killed_mid_run_costs_nothing_and_ray_stays_on_loopback(cli, tmp_path, tiny):
    pytest.importorskip("ray")
    write_pictures(tmp_path / "p", 100)
    write_document(tmp_path / "p/0.pdf")
    write_half_jpeg(tmp_path / "p/half.jpg")
    out, beyond = tmp_path / "ray.jsonl", tmp_path / "beyond.log"
    line = ["batch", "p", "--parallel", "1", "--no-cache", *quick(tiny)]
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent / "loopback_only"), os.environ.get("PYTHONPATH")]))
    guard = {"PYTHONPATH": path, "BEYOND_LOOPBACK_LOG": str(beyond)}
    with (tmp_path / "stdout").open("wb") as stdout:
        process = start(*line, "-o", out, "--json", "--ray", "local", "--workers", "2", env=guard, stdout=stdout)
    try:
        wait_for(lambda: process.poll() is not None or (out.exists() and out.read_bytes().count(b"\n") >= 5), 300)
        assert process.poll() is None, process.stderr.read().decode()
        process.send_signal(signal.SIGSTOP)  # Or a fast machine would finish first.
        family = psutil.Process(process.pid).children(recursive=True)
        engines(process.pid)[0].parent().kill()
        listening = []
        for member in family:
            try:
                listening += [one.laddr.ip for one in member.net_connections() if one.status == psutil.CONN_LISTEN]
            except psutil.Error:
                continue
        process.send_signal(signal.SIGCONT)
        errors = process.communicate(timeout=300)[1].decode()
    finally:
        process.send_signal(signal.SIGCONT)
        process.terminate()

    assert process.returncode == 1, errors
    assert "103 done, 1 failed" in errors
    assert records_in(tmp_path / "stdout") == records_in(out)
    assert any(record["attempts"] > 1 for record in records_in(out))
    assert listening
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening), listening
    assert not beyond.exists(), beyond.read_text()
    wait_for(lambda: all(map(is_gone, family)))

    def essentials(records):
        kept = ((r["images"], r["text"], r["error"], r["batch"]) for r in records)
        return sorted(kept, key=lambda parts: (parts[0][0]["source"], parts[0][0]["page"]))

    assert essentials(records_in(out)) == essentials(cli(*line, expect=1).records)
    assert "103 skipped" in cli(*line, "-o", out, expect=1).err
