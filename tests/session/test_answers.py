import math

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.asking import ask, noise, request, runner_for
from tests.kit import make_pair, scripted_model
from tests.kit.text import CHATML, CONTROL_TOKENS
from vlmcli.engine.child.decoding.transcript import Transcript, ends_in_loop
from vlmcli.errors import ContextError, EngineError, UsageError
from vlmcli.procedures import running
from vlmcli.procedures.stream import AnswerStream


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


@pytest.mark.parametrize(
    "row", ["<fcel>|0|<ecel>|<nl>", "¦| 0| ¦| -| ¦|\n", "<tr>|<td>|0|</td>|</|tr>", "0|,|0|,|n/a|\n", "0|.|0| 0|\n"]
)
def test_a_table_may_have_many_equal_rows(row):
    pieces = [piece.replace("¦", "|").encode() for piece in row.split("|")]
    assert not any(ends_in_loop((pieces * 250)[:-cut]) for cut in range(1, len(pieces) + 1))
    assert ends_in_loop(pieces * 300)


@pytest.mark.parametrize("turn", [[b"<ecel>"], [b"|", b" 0"], [b"Yes", b",", b" yes", b",", b" 2", b".\n"]])
def test_an_endless_row_or_sentence_is_a_loop(turn):
    assert ends_in_loop(turn * 200)


def test_control_tokens_are_printed_when_asked_or_when_they_are_markup(tmp_path):
    for number, (tag, default) in enumerate([("<slice>", "Hi"), ("<fcel>", "H<fcel>i")]):
        model = scripted_model([ord("H"), 256 + CONTROL_TOKENS.index("<slice>"), ord("i")], then="<|im_end|>")
        model.keys["tokenizer.ggml.tokens"][256 + CONTROL_TOKENS.index("<slice>")] = tag
        with runner_for(make_pair(tmp_path / str(number), language=model)) as runner:
            texts = [running.run(runner, request(runner, special=special)).text for special in (None, True, False)]
        assert texts == [default, f"H{tag}i", "Hi"]


def test_presence_and_frequency_penalties(scripted):
    """The script's next token leads all others by about 18."""
    with runner_for(scripted("ab", then=None), max_tokens=8) as runner:
        plain, present, frequent = (
            running.run(runner, request(runner, logprobs=True, **penalty)).logprobs
            for penalty in ({"presence_penalty": 10}, {"presence_penalty": 20}, {"frequency_penalty": 10})
        )
    surprises = [[index for index, one in enumerate(run) if one.logprob < -1][:1] for run in (plain, present, frequent)]
    assert surprises == [[], [2], [4]]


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
        stream = AnswerStream(runner, request(runner))
        assert list(stream) == list(expected)
        assert stream.record.text == running.run(runner, request(runner)).text == expected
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
        first, again, other = (running.run(runner, request(runner, seed=seed)).text for seed in (1, 1, 2))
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
            record = running.run(runner, request(runner, [noise()], seed=seed))
            jsonschema.validate(record.data, schema)
            assert record.finish_reason == "stop"
        with pytest.raises(ContextError, match="cut after 5 tokens"):
            running.run(runner, request(runner, max_tokens=5))
        with pytest.raises(EngineError, match="cannot enforce"):
            running.run(
                runner,
                request(
                    runner,
                    schema={"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True},
                ),
            )
        with pytest.raises(UsageError, match="schema"):
            running.run(runner, request(runner, schema={"$ref": "#/$defs/absent"}))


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


@pytest.mark.parametrize("family", ["qwen2vl", "gemma3", "qwen35"])
def test_a_choices_odds_do_not_depend_on_the_others(pairs, family):
    with runner_for(pairs(family), no_cache=True) as runner:
        few, many = (
            running.run(runner, request(runner, [noise()], choices=names)).probabilities
            for names in ("cat,dog", "ant,dog,cow,cat")
        )
    assert few["cat"] / few["dog"] == pytest.approx(many["cat"] / many["dog"], rel=0.01)
