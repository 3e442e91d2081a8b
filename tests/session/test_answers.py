import math

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.asking import ask, noise, request, runner_for
from tests.kit.text import CHATML
from vlmcli.engine.child.transcript import Transcript, ends_in_loop
from vlmcli.errors import ContextError, EngineError, UsageError
from vlmcli.session.stream import Stream


@pytest.mark.parametrize("end", ["<|endoftext|>", "<|im_end|>", "<|turn_over|>"])
def test_any_end_of_turn_stops_the_answer_unprinted(scripted, end):
    template = CHATML.replace("<|im_end|>", "<|turn_over|>") if end == "<|turn_over|>" else CHATML
    record = ask(scripted(" Hi!", then=end, template=template), max_tokens=50)
    assert (record.text, record.finish_reason, record.notices) == ("Hi!", "stop", [])


def test_ignore_eos_never_picks_an_end(scripted):
    record = ask(scripted("Hi!"), max_tokens=5, ignore_eos=True, top_logprobs=1)
    fourth = record.logprobs[3]
    assert (record.finish_reason, len(record.logprobs)) == ("length", 5)
    assert fourth.logprob < fourth.top[0].logprob  # The end was the likeliest, and was passed over.


def test_a_loop_is_stopped_and_reported(scripted):
    record = ask(scripted("One lap.\n", then=None), max_tokens=4000)
    assert record.finish_reason == "repetition"
    assert record.usage.completion_tokens < 256
    assert "repetition" in record.notices[0]


def test_counting_is_no_loop():
    assert not ends_in_loop([bytes([digit]) for number in range(300) for digit in f"{number}, 0, 0\n".encode()])


@pytest.mark.parametrize(("turn", "turns"), [(1, 192), (16, 12), (50, 6), (100, 4), (150, 3), (256, 3)])
def test_a_longer_turn_is_a_loop_sooner(turn, turns):
    words = [b" w%d" % number for number in range(800)]
    assert ends_in_loop([b"First", *words[:turn] * turns])
    assert not ends_in_loop([*words[300:], *words[:turn] * (turns - 1)])


@pytest.mark.parametrize(("options", "advice"), [({}, "Allow more with -n."), ({"ctx_size": 256}, "Raise -n and -c.")])
def test_a_cut_answer_names_the_limit_that_cut_it(tiny, options, advice):
    assert ask(tiny, max_tokens=None, ignore_eos=True, **options).notices[-1].endswith(advice)


@pytest.mark.parametrize(("limit", "expected"), [(20, "中文😀"), (9, "中文"), (4, "中"), (0, "")])
def test_streamed_text_is_whole_characters(scripted, limit, expected):
    with runner_for(scripted("中文😀"), max_tokens=limit) as runner:
        stream = Stream(runner, request(runner))
        assert list(stream) == list(expected)
        assert stream.record.text == runner.run(request(runner)).text == expected
        assert ("was cut" in " ".join(stream.record.notices)) == (limit < 10)


@given(st.text("ab \n中", max_size=20), st.lists(st.text("ab ", min_size=1, max_size=3), max_size=1))
def test_a_transcript_ends_before_its_stop_text(text, stop):
    transcript, shown = Transcript(stop), ""
    for byte in text.encode():
        transcript.add(bytes([byte]))
        shown += transcript.take()
        if transcript.stopped:
            break
    transcript.close()
    assert shown + transcript.take() == (text.split(stop[0])[0] if stop else text).strip()


def test_minus_one_runs_until_the_context_is_full(tiny):
    usage = ask(tiny, max_tokens=-1, ctx_size=300, ignore_eos=True).usage
    assert usage.prompt_tokens + usage.completion_tokens == usage.context == 300


def test_a_seed_repeats_a_sample(tiny):
    with runner_for(tiny, temp=1.5, max_tokens=20, ignore_eos=True) as runner:
        first, again, other = (runner.run(request(runner, seed=seed)).text for seed in (1, 1, 2))
    assert first == again != other


def test_logprobs_spell_the_answer(scripted):
    record = ask(scripted("Hi!"), logprobs=True, top_logprobs=2)
    assert [entry.token for entry in record.logprobs] == ["H", "i", "!"]
    assert all(-0.01 < entry.logprob == entry.top[0].logprob > entry.top[1].logprob for entry in record.logprobs)
    assert list(ask(scripted("Hi!"), logprobs=True).to_dict()["logprobs"][0]) == ["token", "logprob"]


def test_noise_is_held_to_a_schema(tiny):
    fields = {"kind": {"enum": ["cat", "dog"]}, "count": {"type": "integer", "minimum": 1, "maximum": 9}}
    fields["name"] = {"type": "string", "maxLength": 4}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    with runner_for(tiny, schema=schema, max_tokens=200, temp=1) as runner:
        for seed in range(4):
            record = runner.run(request(runner, [noise()], seed=seed))
            jsonschema.validate(record.data, schema)
            assert record.finish_reason == "stop"
        with pytest.raises(ContextError, match="cut after 5 tokens"):
            runner.run(request(runner, max_tokens=5))
        with pytest.raises(EngineError, match="cannot enforce"):
            runner.run(
                request(
                    runner,
                    schema={"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True},
                )
            )
        with pytest.raises(UsageError, match="schema"):
            runner.run(request(runner, schema={"$ref": "#/$defs/absent"}))


@pytest.mark.parametrize(
    ("script", "choices", "winner"),
    [
        (" Yes.", "no,yes", "yes"),
        ("cow", "cat,cod,cow", "cow"),
        ("12", "1,12", "12"),
        ("1", "12,1", "1"),
        ("red fox", "red,red fox,red hat", "red fox"),
    ],
)
def test_choices_are_scored_whole_in_any_spelling(scripted, script, choices, winner):
    record = ask(scripted(script), choices=choices)
    assert record.text == winner
    assert record.probabilities[winner] > 0.99
    assert list(record.probabilities) == choices.split(",")
    assert math.fsum(record.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("family", ["qwen2vl", "gemma3"])
def test_a_choices_odds_do_not_depend_on_the_others(pairs, family):
    with runner_for(pairs(family), no_cache=True) as runner:
        few, many = (
            runner.run(request(runner, [noise()], choices=names)).probabilities
            for names in ("cat,dog", "ant,dog,cow,cat")
        )
    assert few["cat"] / few["dog"] == pytest.approx(many["cat"] / many["dog"], rel=0.01)
