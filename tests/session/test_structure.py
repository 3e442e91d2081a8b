"""Schemas as programs write them, grammars, long lists of choices, and the limits on all of these."""

import decimal
import enum
import math
import re

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.asking import request, runner_for
from vlmcli.engine.child.decoding.choices import Chooser, spellings
from vlmcli.engine.child.decoding.sets import SetWatch
from vlmcli.errors import ContextError, EngineError, UsageError
from vlmcli.procedures import running
from vlmcli.session.request import Message, Request
from vlmcli.settings import schemas

ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
OPEN = {"type": "object", "properties": {"open": {"type": "boolean"}}, "required": ["open"]}


class Colour(enum.Enum):
    red, redder, blue = "red", "redder", "blue"


class Line(pydantic.BaseModel):
    colours: set[Colour] = pydantic.Field(min_length=3)
    sizes: set[pydantic.conint(ge=8, le=11)] | None = pydantic.Field(min_length=2)


class Order(pydantic.BaseModel):
    lines: list[Line] = pydantic.Field(min_length=2, max_length=2)
    tags: set[pydantic.constr(pattern="^[ab]{1,3}$")] = pydantic.Field(min_length=2)


class Money(pydantic.BaseModel):
    total: decimal.Decimal


@pytest.fixture(scope="module")
def noisy(tiny):
    with runner_for(tiny, max_tokens=400) as runner:
        yield runner


@pytest.mark.parametrize("temp", [0, 1.5])
def test_a_pydantic_class_with_sets_gets_a_valid_answer(noisy, temp):
    for seed in range(1 + 4 * bool(temp)):
        record = running.run(noisy, request(noisy, schema=Order, temp=temp, seed=seed))
        order = Order.model_validate_json(record.text)
        assert len(order.tags) == len(record.data["tags"])
        assert [len(line["colours"]) for line in record.data["lines"]] == [3, 3]


def test_patterns_with_lookaround_guide_as_far_as_they_can(scripted):
    email = {"type": "string", "format": "email", "pattern": ZOD_EMAIL}
    with runner_for(scripted('"a@b.co'), max_tokens=40) as runner:
        assert running.run(runner, request(runner, schema=email)).data == "a@b.co"
        with pytest.raises(EngineError, match=r"answer for to\[0\] breaks .* 'a@b.co' does not match"):
            strict = {"type": "array", "items": email | {"pattern": "^(?!a)"}, "minItems": 1, "maxItems": 1}
            running.run(
                runner, request(runner, schema={"type": "object", "properties": {"to": strict}, "required": ["to"]})
            )
    with runner_for(scripted(" 12.5}"), max_tokens=40) as runner:
        assert Money(**running.run(runner, request(runner, schema=Money)).data).total == decimal.Decimal("12.5")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(r"^(?!^[-+.]*$)\d*$", r"^\d*$"), (r"(?=(a|\))[)(])b(?<!c)(?:d)", "b(?:d)"), (r"[(?=]\(?=", r"[(?=]\(?=")],
)
def test_only_lookaround_is_taken_out_of_a_pattern(pattern, expected):
    assert schemas.without_lookaround(pattern) == expected


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "r", "strict": True, "schema": OPEN},
        {"type": "json_schema", "json_schema": {"name": "r", "schema": OPEN}},
        {"type": "json_schema", "name": "r", "schema": OPEN},
    ],
)
def test_openais_wrappers_are_taken_off(wrapped):
    assert schemas.load_schema(wrapped) == OPEN


def test_javascripts_patterns_are_taken_and_broken_ones_are_not(noisy):
    schema = {"type": "string", "pattern": r"^(?<first>\p{Lu})$"}
    assert running.run(noisy, request(noisy, schema=schema)).data.isupper()
    with pytest.raises(UsageError, match=r"at \$.pattern"):
        schemas.load_schema({"pattern": "(a"})


@pytest.mark.parametrize(
    ("written", "piece", "allowed"),
    [
        ('["a", "a', '"', False),  # Two different items are still due.
        ('["a", "a', 'b"', True),
        ('["a", "b", "a', '"]', True),  # The repeat is dropped afterwards,
        ('["a", "b", "a"', ", ", False),  # but must not be the first of a loop.
        ('["a,\\"]", "a,\\"]', '"', False),
    ],
)
def test_a_set_of_free_text(written, piece, allowed):
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 2}
    watch = SetWatch(schema)
    watch.accept(written.encode())
    assert watch.allows(piece.encode()) == allowed
    assert schemas.validated('["a", "b", "a"]', schema) == ["a", "b"]


def nested(depth, key="items"):
    schema = {"type": "null"}
    for _ in range(depth):
        schema = {"type": "array", "minItems": 1, "maxItems": 1, key: schema}
    return schema


def test_the_deepest_schema_is_answered(noisy):
    depth = schemas.MAX_NESTING
    assert running.run(noisy, request(noisy, schema=nested(depth))).text == "[" * depth + "null" + "]" * depth


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (lambda: {"schema": nested(100)}, "32 levels"),
        (lambda: {"schema": nested(5000, "const")}, "32 levels"),
        (lambda: {"schema": {"properties": {str(number): {} for number in range(15_000)}}}, "15,000 optional"),
        (lambda: {"schema": {"prefixItems": [{}] * 5000}}, "5,000 properties"),
        (lambda: {"schema": {"enum": ["x" * 2_000_000]}}, "1 MiB"),
        (lambda: {"choices": list(map(str, range(50_001)))}, "50,000 choices"),
        (lambda: {"grammar": "root ::= missing"}, "not valid GBNF"),
        (lambda: {"grammar": 'other ::= "a"'}, "named root"),
        (lambda: {"grammar": " "}, "empty"),
    ],
)
def test_what_is_past_a_limit_or_invalid_is_refused_by_name(noisy, options, limit):
    with pytest.raises(UsageError, match=limit):
        running.run(noisy, request(noisy, **options()))
    assert running.run(noisy, request(noisy, max_tokens=1)).attempts == 1


def test_a_huge_prompt_is_refused_before_it_is_tokenized(noisy):
    with pytest.raises(ContextError, match=r"20,000,000 bytes .* context of 32768 tokens is 524,288"):
        running.run(noisy, request(noisy, prompt="word " * 4_000_000))
    with pytest.raises(ContextError, match="2,001 messages"):
        running.run(noisy, Request((Message("user", ("a",)),) * 2001, noisy.settings))


@pytest.mark.parametrize("temp", [0, 1])
def test_noise_is_held_to_a_grammar(noisy, temp):
    grammar = 'root ::= word (", " word){2}\nword ::= [a-cà-é]{1,4}'
    record = running.run(noisy, request(noisy, grammar=grammar, temp=temp, seed=1))
    assert re.fullmatch("[a-cà-é]{1,4}(, [a-cà-é]{1,4}){2}", record.text)
    assert record.finish_reason == "stop"


def test_a_cut_answer_names_the_askers_own_limit(noisy):
    asked = request(noisy, schema=OPEN, max_tokens=2)
    with pytest.raises(ContextError, match="Allow more with max_tokens"):
        running.run(noisy, Request(asked.messages, asked.settings, limit_name="max_tokens"))


def weigh(choices, logprobs_after):
    chooser, passes = Chooser(choices), 0
    for text, choice in spellings(choices):
        chooser.add(list(text.encode()), choice)
    while chooser.probabilities is None:
        chooser.read(logprobs_after(bytes(chooser.tokens)))
        passes += 1
    return chooser, passes


@given(st.lists(st.text("012", min_size=1, max_size=4), min_size=2, max_size=12, unique=True))
def test_a_choice_gets_what_does_not_go_on_to_a_longer_one(choices):
    own = {}
    for choice in sorted(choices, key=len, reverse=True):
        own[choice] = 0.2 ** len(choice) - sum(mass for other, mass in own.items() if other.startswith(choice))
    chooser, _ = weigh(choices, lambda _: [math.log(0.2)] * 256)
    assert chooser.probabilities == pytest.approx({choice: mass / sum(own.values()) for choice, mass in own.items()})


def test_among_thousands_of_choices_only_the_hopeful_cost_a_pass():
    def logprobs_after(path):
        return [0.0 if b"item 3141".startswith(path + bytes([byte])) else -20.0 for byte in range(256)]

    chooser, passes = weigh([f"item {number}" for number in range(4000)], logprobs_after)
    assert (chooser.winner, passes) == ("item 3141", 9)
