import errno
import os
import random
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.models.stand_in_hub import running_hub
from vlmcli.errors import ModelError
from vlmcli.models import store
from vlmcli.models.repo_files import choose_gguf

MIB = 1024 * 1024
WEIGHTS = random.Random(0).randbytes(3 * MIB + 5)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path) as hub:
        hub.repos["acme/big"] = {"big-Q8_0.gguf": WEIGHTS, "mmproj-big-f16.gguf": b"projector"}
        yield hub


def interrupt_pull():
    def interrupt(label, done, total):
        if done >= MIB:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.pull("acme/big", on_progress=interrupt)


def test_progress_runs_to_the_total_and_nothing_is_printed(hub):
    script = "from vlmcli.models import store; store.pull('acme/big', on_progress=print)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    total, lines = len(WEIGHTS) + len(b"projector"), result.stdout.splitlines()
    assert result.stderr == ""
    assert lines[:2] == [f"Downloading 0 {total}", f"Downloading {MIB} {total}"]
    assert lines[-1] == f"Downloading {total} {total}"


def test_a_killed_pull_looks_unfinished_and_resumes(hub, tmp_path):
    script = "import os, vlmcli.models.store as s; s.pull('acme/big', on_progress=lambda _, n, t: n and os._exit(9))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert store.find_stored("acme/big") is None
    assert not list(tmp_path.rglob("*.gguf"))

    assert store.pull("acme/big").model.read_bytes() == WEIGHTS
    assert hub.transfers[:2] == [("big-Q8_0.gguf", 0), ("big-Q8_0.gguf", MIB)]
    assert not list(tmp_path.rglob("*.part"))


def test_a_server_that_ignores_ranges_still_gives_the_right_file(hub):
    interrupt_pull()
    hub.honours_ranges = False
    assert store.pull("acme/big").model.read_bytes() == WEIGHTS


def test_a_file_that_changed_on_the_hub_is_not_joined_to_old_bytes(hub):
    interrupt_pull()
    hub.repos["acme/big"]["big-Q8_0.gguf"] = WEIGHTS[::-1]
    assert store.pull("acme/big").model.read_bytes() == WEIGHTS[::-1]


def test_dropped_connections_and_busy_servers_are_retried(hub):
    hub.cut_after_bytes, hub.download_statuses = MIB + 100, [503, 429]
    assert store.pull("acme/big").model.read_bytes() == WEIGHTS
    assert [start for _, start in hub.transfers[:3]] == [0, MIB, 2 * MIB]


@pytest.mark.parametrize("step", ["listing", "metadata", "download"])
def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(hub, monkeypatch, step):
    waits, labels = [], []
    monkeypatch.setattr("vlmcli.models.hub.time", SimpleNamespace(sleep=waits.append))
    hub.rate_limits[step] = [{"RateLimit": '"api";r=0;t=240'}, {"Retry-After": "7"}]
    assert store.pull("acme/big", on_progress=lambda label, *_: labels.append(label)).model.read_bytes() == WEIGHTS
    assert waits == [241, 7]
    assert "Waiting 241 s for the hub's rate limit to end" in labels


@pytest.mark.parametrize("limits", [[{"RateLimit": '"api";r=0;t=86400'}], [{}] * 9])
def test_a_rate_limit_without_end_is_named(hub, limits):
    hub.rate_limits["listing"] = limits
    with pytest.raises(ModelError, match=r"HTTP 429.*again later.*HF_TOKEN"):
        store.pull("acme/big")


def test_a_file_too_large_for_plain_http_is_left_to_the_hubs_library(hub, monkeypatch, tmp_path, capfd):
    left, progress, download = [], [], huggingface_hub.hf_hub_download
    monkeypatch.setattr("vlmcli.models.hub._LARGEST_PLAIN_BYTES", MIB)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *a, **k: left.append(a[1]) or download(*a, **k))
    files = store.pull("acme/big", on_progress=lambda _, done, total: progress.append(done))
    assert (files.model.read_bytes(), left) == (WEIGHTS, ["big-Q8_0.gguf"])
    assert progress == sorted(progress) and len(WEIGHTS) in progress
    assert list(tmp_path.rglob("big-Q8_0.gguf")) == [files.model]
    assert capfd.readouterr().err == ""


def test_such_a_file_without_xet_says_what_to_do(hub, monkeypatch):
    monkeypatch.setattr("vlmcli.models.hub._LARGEST_PLAIN_BYTES", MIB)
    monkeypatch.setattr("huggingface_hub.constants.MAX_HTTP_DOWNLOAD_SIZE", MIB)
    with pytest.raises(ModelError, match=r"needs Xet.*HF_HUB_DISABLE_XET"):
        store.pull("acme/big")


def test_a_connection_that_makes_no_headway_is_given_up(hub):
    hub.cut_after_bytes = 0
    with pytest.raises(ModelError, match="Check the connection"):
        store.pull("acme/big")


def test_damaged_bytes_are_thrown_away(hub):
    hub.corrupts = True
    with pytest.raises(ModelError, match="checksum"):
        store.pull("acme/big")
    hub.corrupts = False
    assert store.pull("acme/big").model.read_bytes() == WEIGHTS


@pytest.mark.parametrize(("status", "advice"), [(401, "HF_TOKEN"), (403, "accept its terms"), (404, "does not exist")])
def test_refusals_say_what_to_do(hub, status, advice):
    hub.repos["acme/closed"] = status
    with pytest.raises(ModelError, match=f"acme/closed .HTTP {status}.*{advice}"):
        store.pull("acme/closed")
    hub.download_statuses = [status]  # A gated repo shows its listing to anyone.
    with pytest.raises(ModelError, match=f"big-Q8_0.gguf .HTTP {status}.*{advice}"):
        store.pull("acme/big")


def test_a_hub_that_is_down_is_named(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=f"{hub.server_port}.*Check the connection"):
        store.pull("acme/big")


def test_the_hub_clients_own_offline_switch_is_named(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        store.pull("acme/big")


def test_a_model_larger_than_the_disk_is_refused_before_downloading(hub):
    hub.claimed_size = 2**60
    with pytest.raises(ModelError, match=r"disk is too full.*needs \d+M"):
        store.pull("acme/big")
    assert hub.transfers == []


def test_a_disk_that_fills_up_is_named(hub, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelError, match="disk filled up"):
        store.pull("acme/big")
    assert store.find_stored("acme/big") is None


SHARDS = [f"Q6_K/m-Q6_K-0000{number}-of-00002.gguf" for number in (1, 2)]
MANY = [
    *(f"m-{quant}.gguf" for quant in ("Q4_K_M", "Q4_0", "Q4_0_4_4", "IQ4_XS", "Q8_0", "f16", "bf16", "imatrix")),
    *reversed(SHARDS),
    "mmproj-m-f32.gguf",
    "mmproj-m-f16.gguf",
    "mmproj-m-Q8_0.gguf",
]
HEADS = [f"{kind}-m-Q4_K_M.gguf" for kind in ("mtp", "dflash", "eagle3", "dspark")]
DYNAMIC = ["m-Q8_0.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf"]
NESTED = ["a/m-Q8_0.gguf", "a/mmproj-F32.gguf", "b/mmproj-m-Q8_0.gguf", "mmproj-F16.gguf"]
TWO_MODELS = ["v-2b-Q8_0.gguf", "v-7b-Q8_0.gguf", "v-2b-mmproj-Q8_0.gguf", "v-7b-mmproj-f16.gguf"]


@pytest.mark.parametrize(
    ("files", "quant", "model", "projector"),
    [
        (MANY, None, ["m-Q4_K_M.gguf"], ["mmproj-m-Q8_0.gguf"]),
        (MANY, "q4_0", ["m-Q4_0.gguf"], ["mmproj-m-Q8_0.gguf"]),
        (MANY, "F16", ["m-f16.gguf"], ["mmproj-m-f16.gguf"]),
        (MANY, "Q6_K", SHARDS, ["mmproj-m-Q8_0.gguf"]),
        (TWO_MODELS, "v-7b-Q8_0.gguf", ["v-7b-Q8_0.gguf"], ["v-7b-mmproj-f16.gguf"]),
        ([*HEADS, "m-Q8_0.gguf"], None, ["m-Q8_0.gguf"], []),
        ([*HEADS, "m-Q4_K_M.gguf"], "Q4_K_M", ["m-Q4_K_M.gguf"], []),
        (DYNAMIC, None, ["m-UD-Q4_K_M.gguf"], []),
        (DYNAMIC, "q4_k_xl", ["m-UD-Q4_K_XL.gguf"], []),
        ([*DYNAMIC, "m-Q4_K_M.gguf"], None, ["m-Q4_K_M.gguf"], []),
        ([*DYNAMIC, "m-Q4_K_M.gguf"], "UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"], []),
        (["m-NVFP4.gguf", "m-Q8_0.gguf"], "NVFP4", ["m-NVFP4.gguf"], []),
        (NESTED, None, ["a/m-Q8_0.gguf"], ["a/mmproj-F32.gguf"]),
        (["text.gguf"], None, ["text.gguf"], []),
    ],
)
def test_files_are_chosen_by_quantisation(files, quant, model, projector):
    assert choose_gguf("acme/m", files, quant) == (model, projector)


@pytest.mark.parametrize(
    ("files", "quant", "message"),
    [
        (MANY, "Q4", r"Available: BF16, F16, IQ4_XS, Q4_0, Q4_0_4_4, Q4_K_M, Q6_K, Q8_0\.$"),
        ([*HEADS, "m-Q8_0.gguf"], "Q4_K_M", r"Available: Q8_0\.$"),
        (SHARDS[:1], None, "lacks the shard Q6_K/m-Q6_K-00002"),
        (TWO_MODELS, None, "v-2b-Q8_0.gguf, v-7b-Q8_0.gguf"),
    ],
)
def test_a_choice_that_cannot_be_made_is_explained(files, quant, message):
    with pytest.raises(ModelError, match=message):
        choose_gguf("acme/m", files, quant)
