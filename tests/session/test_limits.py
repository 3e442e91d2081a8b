"""The budget and the machine's room, with the real engine."""

import shutil

import pytest

from tests.asking import noise, request, runner_for
from tests.kit import Files
from tests.program import engines, wait_for
from vlmcli.engine.job_protocol import Count, Counted, Text
from vlmcli.engine.store import Store, make_key
from vlmcli.errors import ModelError
from vlmcli.machine import sharing
from vlmcli.procedures import choosing, running
from vlmcli.procedures.asker import Listener
from vlmcli.session.prepare.counting import TokenCounter


def test_two_sessions_in_one_process_take_turns_for_memory_that_holds_one(tiny, monkeypatch):
    with runner_for(tiny) as first, runner_for(tiny) as second:
        alone = running.run(first, request(first, [noise()]))
        monkeypatch.setattr(sharing, "free_ram_bytes", lambda: alone.memory.estimated_ram_bytes * (not engines()))
        told = []
        record = running.run(second, request(second, [noise()]), Listener(on_notice=told.append))
        assert len(engines()) == 1
    assert told == record.notices == ["Waiting for memory that other vlmcli processes are using."]
    assert (record.text, record.images) == (alone.text, alone.images)


def test_health_fails_while_a_file_is_away_or_unreadable_and_recovers_by_itself(tiny, tmp_path):
    files = Files(*(tmp_path / path.name for path in (tiny.model, tiny.mmproj)))
    shutil.copytree(tiny.model.parent, tmp_path, dirs_exist_ok=True)
    with runner_for(files) as runner:
        assert runner.health() is None
        away = files.mmproj.rename(tmp_path / "away")
        assert "mmproj.gguf is missing" in runner.health()
        with pytest.raises(ModelError):
            running.run(runner, request(runner, [noise()]))
        away.rename(files.mmproj)
        assert "could not load" in runner.health()
        wait_for(lambda: runner.health() is None)
        assert running.run(runner, request(runner, [noise()])).attempts == 1


def test_plan_and_tiles_count_tokens_when_bytes_would_not_fit(smolvlm):
    with runner_for(smolvlm, plan_only=True, ctx_size=2048, fit="tile") as runner:
        short, long = (
            choosing.plan(runner, request(runner, ["3000x3000"], prompt)) for prompt in ("Hi", "the words " * 250)
        )
    assert len(short.tiles) == len(long.tiles) > 1
    assert 400 < (long.usage.prompt_tokens - short.usage.prompt_tokens) / len(long.tiles) <= 500


@pytest.mark.parametrize(("characters", "most_read"), [(50_000, 50_000), (1_000_000, 50_000)])
def test_counting_stops_far_beyond_the_context(characters, most_read):
    read = []

    class Vocabulary:
        def ask(self, command: Count, _):
            read.append(sum(len(part.text) for part in command.parts if part))
            return Counted(read[-1] // 4)

    count = TokenCounter(Vocabulary(), 2048)
    parts = [None, Text("x" * characters, trusted=False)]
    assert count(parts) == count(parts) == characters // 4
    assert sum(read) <= most_read


def test_a_repeated_run_over_more_than_the_cache_holds_still_has_hits(tmp_path):
    def scan():
        store, hits = Store(tmp_path, 64_000), 0
        for index in range(128):
            if store.find(make_key(index)):
                hits += 1
            else:
                store.put(make_key(index), 1000, lambda path: path.write_bytes(bytes(1000)))
        return hits

    assert scan() == 0
    assert scan() > 32
