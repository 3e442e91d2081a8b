"""Nothing is computed twice, and neither that nor batching changes an answer."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.asking import ask, noise, request, runner_for, scores
from tests.kit import make_pair, projector
from tests.program import engines, vlmcli
from tests.systems import needs_own_memory
from vlmcli.engine.store import Store, make_key
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running

COLOURS = [Image.new("RGB", (112, 84), colour) for colour in ("red", "green", "blue", "yellow")]
SCORED = {"top_logprobs": 10, "ignore_eos": True}


def trace(record):
    return [entry.logprob for entry in record.logprobs]


@pytest.mark.parametrize("family", ["qwen2vl", "smolvlm", "gemma3"])
def test_a_new_question_in_a_new_process_starts_from_the_stored_prefix(pairs, family):
    first = ask(pairs(family), [noise((600, 300))], "One?", **SCORED)
    cached = ask(pairs(family), [noise((600, 300))], "Another?", **SCORED)
    fresh = ask(pairs(family), [noise((600, 300))], "Another?", no_cache=True, **SCORED)
    assert first.usage.cached_tokens == fresh.usage.cached_tokens == 0
    assert cached.usage.cached_tokens > cached.images[0].tokens == fresh.images[0].tokens
    assert cached.timings.encode_s == 0 < fresh.timings.encode_s
    assert trace(cached) == trace(fresh)


def test_a_full_hit_does_not_load_the_projector(tiny, picture):
    logs = [vlmcli("run", picture(), *tiny.flags, "-p", prompt, "-n", 1, "-v").err for prompt in ("a", "b")]
    assert ["qwen2vl_merger" in log for log in logs] == [True, False]


def test_whatever_changes_an_embedding_misses(tmp_path):
    files = make_pair(tmp_path)
    before = ask(files, [noise()], **SCORED)
    assert ask(files, [noise(seed=1)]).timings.encode_s > 0
    assert ask(files, [noise()], resize="84x112").timings.encode_s > 0
    times = files.mmproj.stat()
    projector("qwen2vl", seed=1).write(files.mmproj)
    os.utime(files.mmproj, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert scores(ask(files, [noise()], **SCORED)) != scores(before)


def test_a_damaged_entry_is_a_miss_and_entries_are_private(tiny, home):
    whole = ask(tiny, [noise()], **SCORED)
    entries = list((home / "cache").iterdir())
    assert len(entries) == 2
    assert os.name == "nt" or not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in [home / "cache", *entries])
    for path in entries:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    again = ask(tiny, [noise()], **SCORED)
    assert (again.usage.cached_tokens, trace(again)) == (0, trace(whole))


def test_no_cache_writes_nothing_and_an_unwritable_cache_is_no_error(tiny, home):
    ask(tiny, [noise()], no_cache=True)
    assert list(home.iterdir()) == []
    (home / "cache").write_text("in the way")
    assert ask(tiny, [noise()]).error is None


def test_the_store_keeps_its_limit_and_its_recent_entries_under_concurrent_use(tmp_path):
    def fill(worker):
        store = Store(tmp_path, 64_000)
        for index in range(100):
            content = bytes([index]) * 1000
            store.put(make_key(index % 80), len(content), lambda path, content=content: path.write_bytes(content))
        return store

    with ThreadPoolExecutor(3) as pool:
        store, *_ = pool.map(fill, range(3))
    assert 0 < store.usage()[1] <= 64_000 * (1 + 3 / 16)
    store.put(make_key("last"), 3, lambda path: path.write_bytes(b"new"))
    assert store.find(make_key("last")).read_bytes()[:3] == b"new"
    store.clear()
    assert store.usage() == (0, 0)


def test_identical_tiles_are_encoded_once(pairs, home):
    page = Image.new("RGB", (2048, 1024), "white")
    page.paste(noise((400, 400)), (50, 50))
    assert ask(pairs("smolvlm"), [page]).images[0].tokens == 9 * 64
    assert len(list((home / "cache").iterdir())) == 3 + 1  # A blank tile, the other, the overview; and the prefix.


@pytest.mark.parametrize("family", ["qwen2vl", "gemma3"])
def test_each_image_gets_the_answer_that_it_gets_alone(tmp_path, family):
    # With other weights AMX rounds large batches to bf16, and which rows share a batch depends on timing.
    files = make_pair(tmp_path, family, text={"weights": "F32"})
    options = SCORED | {"system_prompt": "A shared prefix that is long enough to be worth sharing.", "no_cache": True}
    images = COLOURS if family == "qwen2vl" else COLOURS[:2]
    alone = [trace(ask(files, [image], **options)) for image in images]
    assert len(set(map(tuple, alone))) == len(images)
    for parallel in (1, 4):
        with runner_for(files, Workload(jobs=8, keep_encoder_loaded=True), parallel=parallel, **options) as runner:
            records = list(running.run_in_order(runner, (request(runner, [image]) for image in images[::-1] + images)))
        expected = alone[::-1] + alone
        tolerance = 0 if parallel == 1 else 0.004
        assert [trace(record) for record in records] == [pytest.approx(one, abs=tolerance) for one in expected]
        assert family == "gemma3" or all(record.usage.cached_tokens > 50 for record in records[1:])


def test_several_questions_share_the_image(tiny):
    prompts = ["One?", "Two?", "Three?"]
    with runner_for(tiny, Workload(jobs=3), no_cache=True, **SCORED) as runner:
        records = list(running.run_in_order(runner, (request(runner, [noise()], prompt) for prompt in prompts)))
    assert [record.timings.encode_s > 0 for record in records] == [True, False, False]
    assert [record.usage.cached_tokens > 12 for record in records] == [False, True, True]
    assert trace(records[2]) == pytest.approx(trace(ask(tiny, [noise()], "Three?", **SCORED)), abs=0.004)


@needs_own_memory
def test_a_tight_batch_takes_turns_inside_its_budget(tmp_path):
    files = make_pair(
        tmp_path, text={"width": 1024, "feed_forward": 4096}, vision={"width": 1024, "heads": 8, "feed_forward": 2048}
    )
    with runner_for(files, Workload(jobs=6, keep_encoder_loaded=True), ram="215M", max_tokens=1) as runner:
        records = list(running.run_in_order(runner, (request(runner, [noise(seed=seed)]) for seed in range(6))))
        assert len(engines()) == 1
    for record in records:
        assert (record.error, record.attempts, record.images[0].downscaled) == (None, 1, False)
        assert "encode" in record.memory.phases
        assert not {"projector_weights", "model_weights"} <= record.memory.parts.keys()
        assert record.memory.peak_ram_bytes <= record.memory.budget_ram_bytes


def test_memory_stays_flat_over_200_images(tiny):
    held = []
    with runner_for(tiny, Workload(jobs=200, keep_encoder_loaded=True), max_tokens=2, parallel=4) as runner:
        requests = (request(runner, [noise((60 + seed % 50, 84), seed)]) for seed in range(200))
        for record in running.run_in_order(runner, requests):
            assert record.error is None
            held.append(engines()[0].memory_info().rss if len(held) in (30, 199) else 0)
    assert held[199] - held[30] < 4 * 2**20
