"""A draft saves passes of the model, and changes nothing else."""

import random
import re

import pytest

from tests.asking import noise, request, runner_for
from vlmcli.engine.child.decoding.drafts import Drafter
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running
from vlmcli.session.request import Request


def drafted(runner, draft, **options):
    asked = request(runner, [noise()], **options)
    return Request(asked.messages, asked.settings, draft)


def test_a_draft_changes_no_answer(scripted):
    with runner_for(scripted("abcdef", then=None), max_tokens=60, logprobs=True) as runner:
        for options in ({}, {"temp": 0.5, "seed": 1}, {"max_tokens": 29}):
            plain, guessed = (running.run(runner, drafted(runner, draft, **options)) for draft in (None, ()))
            assert (guessed.text, guessed.finish_reason) == (plain.text, plain.finish_reason)
            assert [entry.token for entry in guessed.logprobs] == [entry.token for entry in plain.logprobs]
            assert guessed.usage.drafted_tokens >= plain.usage.completion_tokens / 2
            assert plain.usage.drafted_tokens == 0


def test_rejected_tokens_leave_no_trace_in_sequences_that_share_a_batch(tiny):
    """Unlike a scripted model, this one depends on all that it has seen."""
    options = {"grammar": 'root ::= ("abcab" [a-e] [c-e]){9}', "max_tokens": 80, "logprobs": True}
    with runner_for(tiny, Workload(jobs=3), **options) as runner:
        plain = running.run(runner, drafted(runner, None))
        records = list(running.run_in_order(runner, (drafted(runner, ()) for _ in range(3))))
    for record in records:
        assert record.text == plain.text
        assert [one.logprob for one in record.logprobs] == pytest.approx(
            [one.logprob for one in plain.logprobs], abs=0.02
        )
        assert record.usage.drafted_tokens > 10


def test_a_model_that_cannot_rewind_takes_no_draft(pairs):
    with runner_for(pairs("gemma3"), grammar='root ::= "abcabcabcabcabc"', max_tokens=20) as runner:
        record = running.run(runner, drafted(runner, ()))
    assert (record.text, record.usage.drafted_tokens) == ("abcabcabcabcabc", 0)


def cost(answer):
    """Passes and guessed rows for each token of an answer, with a token for each word, digit and tag."""
    numbers, pieces = {}, []

    def tokenize(data):
        found = re.findall(rb"<[^<>]+>| ?[a-z]+|.", data, re.DOTALL)
        pieces.extend(piece for piece in dict.fromkeys(found) if numbers.setdefault(piece, len(numbers)) >= len(pieces))
        return [numbers[piece] for piece in found]

    drafter, tokens = Drafter(pieces.__getitem__), tokenize(answer.encode())
    done = passes = rows = 0
    while done < len(tokens):
        guess = drafter.propose(16) if done else []
        passes, rows = passes + 1, rows + len(guess)
        for guessed, token in zip([*guess, None], tokens[done:], strict=False):
            drafter.add(token)
            done += 1
            if guessed != token:
                break
    return passes / len(tokens), rows / len(tokens)


def words(count, seed):
    chance = random.Random(seed)
    return ["".join(chance.choices("abcdefghijklmnop", k=chance.randint(2, 8))) for _ in range(count)]


def test_an_answer_that_repeats_itself_is_its_own_draft():
    assert cost("".join(f"<fcel>{name}{'<ecel>' * 9}<nl>" for name in words(30, 0)))[0] < 0.35


def test_an_answer_that_cannot_be_guessed_soon_costs_nothing():
    assert cost(" ".join(random.Random(1).choices(words(200, 0), k=1000)))[1] < 0.05
