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


def test_right_wrong_and_partly_right_drafts_give_the_same_answer(scripted):
    script = "abcdefghijklmnopqrstuvwxyz 0123456789"
    drafts = [None, script, "abcdefghijklXYZmnopqrstuv\nwxyz0123456789", script[::-1]]
    with runner_for(scripted(script), max_tokens=60, logprobs=True) as runner:
        for options in ({}, {"temp": 0.5, "seed": 1, "repeat_penalty": 1.2}, {"stop": "q"}, {"max_tokens": 9}):
            plain, right, partly, wrong = (running.run(runner, drafted(runner, draft, **options)) for draft in drafts)
            for record in (right, partly, wrong):
                assert (record.text, record.finish_reason) == (plain.text, plain.finish_reason)
                assert [entry.token for entry in record.logprobs] == [entry.token for entry in plain.logprobs]
            assert right.usage.drafted_tokens >= plain.usage.completion_tokens / 2
            assert plain.usage.drafted_tokens == wrong.usage.drafted_tokens == 0


def test_rejected_tokens_leave_no_trace_in_sequences_that_share_a_batch(tiny):
    """Unlike a scripted model, this one depends on all that it has seen."""
    options = {"grammar": "root ::= [a-e]{60}", "max_tokens": 80, "logprobs": True}
    with runner_for(tiny, Workload(jobs=3), **options) as runner:
        plain = running.run(runner, drafted(runner, None))
        spoilt = "".join("z" if index % 13 == 12 else letter for index, letter in enumerate(plain.text))
        records = list(running.run_in_order(runner, (drafted(runner, draft) for draft in (plain.text, spoilt, ""))))
    for record in records:
        assert record.text == plain.text
        assert [one.logprob for one in record.logprobs] == pytest.approx(
            [one.logprob for one in plain.logprobs], abs=0.02
        )
    assert records[0].usage.drafted_tokens > 20
    assert records[1].usage.drafted_tokens > 10


def test_a_model_that_cannot_rewind_takes_no_draft(pairs):
    with runner_for(pairs("gemma3"), grammar='root ::= "abcdefghijkl"', max_tokens=20) as runner:
        record = running.run(runner, drafted(runner, "abcdefghijkl"))
    assert (record.text, record.usage.drafted_tokens) == ("abcdefghijkl", 0)


def cost(answer, text):
    """Passes and guessed rows for each token of an answer, with a token for each word, digit and tag."""
    numbers, pieces = {}, []

    def tokenize(data):
        found = re.findall(rb"<[^<>]+>| ?[a-z]+|.", data, re.DOTALL)
        pieces.extend(piece for piece in dict.fromkeys(found) if numbers.setdefault(piece, len(numbers)) >= len(pieces))
        return [numbers[piece] for piece in found]

    drafter, tokens = Drafter(text, tokenize, pieces.__getitem__), tokenize(answer.encode())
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


def test_a_text_is_followed_through_markup_other_line_breaks_and_another_order():
    blocks = [words(80, seed) for seed in range(6)]
    text = "\n".join(" ".join(block[start : start + 7]) for block in blocks for start in range(0, 80, 7))
    answer = "".join(f"<text><loc_{place}>{' '.join(blocks[place])}</text>\n" for place in (0, 3, 1, 5, 2, 4))
    assert cost(answer, text)[0] < 0.2


@pytest.mark.parametrize(("start", "between", "end"), [("<fcel>", "<fcel>", "<nl>"), ("| ", " | ", " |\n")])
def test_a_tables_markup_is_learnt(start, between, end):
    chance = random.Random(0)
    rows = [[name, *(str(chance.randrange(10**5)) for _ in range(4))] for name in words(30, 0)]
    answer = "".join(start + between.join(row) + end for row in rows)
    assert cost(answer, "\n".join(map(" ".join, rows)))[0] < 0.2


def test_an_answer_that_repeats_itself_is_its_own_draft():
    assert cost("".join(f"<fcel>{name}{'<ecel>' * 9}<nl>" for name in words(30, 0)), "")[0] < 0.35


def test_a_wrong_text_soon_costs_nothing():
    vocabulary = words(200, 0)
    answer, text = (" ".join(random.Random(seed).choices(vocabulary, k=1000)) for seed in (1, 2))
    assert cost(answer, text)[1] < 0.05
