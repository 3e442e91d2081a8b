"""Clips reach each family as the engine's own video helper gives them."""

import pytest

from tests.asking import noise, runner_for, scores
from tests.kit import oracle
from tests.session.test_families import CLOSING, NATIVE, OPENING
from vlmcli.images import as_source, probe
from vlmcli.procedures import running
from vlmcli.session.request import Message, Request, question

FPS = 2


def animation(path, frames):
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 // FPS)
    return probe(as_source(path), frames=len(frames))


@pytest.mark.parametrize(
    ("family", "count", "merged"),
    [("qwen35", 5, [1, 3]), ("lfm3", 4, [1, 3]), ("qwen25vl", 6, [2, 4]), ("glmocr", 3, [])],
)
def test_tokens_and_logits_are_the_engines_own(pairs, tmp_path, family, count, merged):
    frames = [noise(NATIVE[family], seed) for seed in range(count)]
    clip = oracle.Clip(frames, FPS, stamp_every=2 if merged else 1)
    expected, tokens = oracle.reference(pairs(family), OPENING, [clip], "What?" * 100 + CLOSING)
    with runner_for(pairs(family), top_logprobs=10, max_tokens=1, kernels="engine") as runner:
        # So long a prompt is counted, and not bounded.
        asked = question(animation(tmp_path / "a.png", frames), "What?" * 101, runner.settings)
        planned, record = runner.plan(asked), running.run(runner, asked)
    assert scores(record) == pytest.approx(sorted(expected, reverse=True)[:10], abs=0.002)
    assert planned.usage.prompt_tokens == record.usage.prompt_tokens == tokens
    assert [image.tokens for image in planned.images] == [image.tokens for image in record.images]
    assert [index for index, image in enumerate(record.images) if not image.tokens] == merged


def test_merged_frames_are_thinned_to_fit_and_stay_so_in_the_next_turn(pairs, tmp_path):
    frames = animation(tmp_path / "a.png", [noise((448, 448), seed) for seed in range(16)])
    with runner_for(pairs("qwen35"), ctx_size=512, max_tokens=2) as runner:
        asked = question(frames, "What?", runner.settings)
        first = running.run(runner, asked)
        turns = asked.messages[0].seen_as(first.images), Message("assistant", ("So.",)), Message("user", ("Why?",))
        second = runner.plan(Request(turns, runner.settings.updated({"ctx_size": 1024})))
    assert 6 <= len(first.images) < 16
    assert min(image.tokens for image in first.images[::2]) >= 64
    assert [(one.time_s, one.tokens) for one in second.images] == [(one.time_s, one.tokens) for one in first.images]
