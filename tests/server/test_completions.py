"""Answers, through the official client."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from PIL import Image

from tests.server.serving import ROUTE, SCRIPT, Server, encoded, image, user


def text_of(answer):
    return answer.choices[0].message.content


def test_an_answer_has_the_shape_of_the_clients_own_types(parrot):
    content = encoded((112, 84))
    status, _, body = parrot.http("POST", ROUTE, {"messages": [user(image(content), "What is it?")]})
    answer = ChatCompletion.model_validate(body, strict=True)
    assert (status, text_of(answer), answer.choices[0].finish_reason) == (200, SCRIPT, "stop")
    assert answer.usage.completion_tokens == len(SCRIPT.encode())
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + answer.usage.completion_tokens
    sizes = {"width": 112, "height": 84, "used_width": 112, "used_height": 84, "tokens": 12, "downscaled": False}
    named = {"source": "messages[0].content[0]", "page": None, "sha256": hashlib.sha256(content).hexdigest()}
    assert body["vlmcli"] == {"images": [named | sizes | {"limited_by": None}], "notices": []}


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_stream_gives_whole_characters_and_ends_with_the_sizes(parrot, include_usage):
    options = {"stream": True, "stream_options": {"include_usage": include_usage}, "logprobs": True}
    chunks = list(parrot.ask(image(encoded()), "Hi", max_completion_tokens=50, **options))
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True)
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert choices[0].delta.role == "assistant"
    assert [choice.delta.content for choice in choices[1:-1]] == ["H", "i", ",", " w", *"örld€!"]
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
    assert b"".join(bytes(one.bytes or ()) for c in choices[1:-1] for one in c.logprobs.content) == SCRIPT.encode()
    assert chunks[-1].vlmcli["images"][0]["used_width"] == 112
    assert [chunk.usage.completion_tokens for chunk in chunks if chunk.usage] == [14] * include_usage
    assert len({chunk.id for chunk in chunks}) == 1


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"stop": "ör"}, "Hi, w", "stop"),
        ({"stop": ["x", ","]}, "Hi", "stop"),
        ({"max_completion_tokens": 2}, "Hi", "length"),
        ({"max_completion_tokens": None, "max_tokens": 3}, "Hi,", "length"),
        ({"max_completion_tokens": 10**6, "n": 1, "tools": [], "tool_choice": "none"}, SCRIPT, "stop"),
    ],
)
def test_where_an_answer_ends(parrot, fields, text, reason):
    answer = parrot.ask("Hello", **fields)
    assert (text_of(answer), answer.choices[0].finish_reason) == (text, reason)


def test_a_developer_message_takes_the_place_of_the_servers_system_prompt(parrot):
    def prompt_tokens(*first):
        return parrot.ask(messages=[*first, user("Hi")]).usage.prompt_tokens

    assert prompt_tokens({"role": "developer", "content": "Be brief. Now."}) == prompt_tokens() + len(" Now.")
    assert prompt_tokens({"role": "system", "content": "Be"}) == prompt_tokens() - len(" brief.")


def test_a_field_without_effect_is_named(parrot):
    answer = parrot.ask("Hi", logit_bias={"5": 1}, extra_body={"echo": False}, user="me", max_completion_tokens=50)
    assert answer.vlmcli["notices"] == ["This server ignores logit_bias, echo."]


def test_a_seed_repeats_an_answer(server):
    first, again, other = (text_of(server.ask("Hi", temperature=2, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_top_logprobs(server):
    answer = server.ask("Hi", logprobs=True, top_logprobs=3)
    entries = answer.choices[0].logprobs.content
    assert len(entries) == answer.usage.completion_tokens > 0
    for entry in entries:
        scores = [other.logprob for other in entry.top_logprobs]
        assert len(scores) == 3
        assert 0 > entry.logprob == scores[0] >= scores[1] >= scores[2]


def test_a_schema_shapes_the_answer(server):
    class Door(pydantic.BaseModel):
        is_open: bool

    answer = server.client.chat.completions.parse(model="any", messages=[user("Hi")], response_format=Door)
    assert isinstance(answer.choices[0].message.parsed, Door)
    schema = {"type": "json_schema", "json_schema": {"name": "side", "schema": {"enum": ["left", "right"]}}}
    chunks = server.ask("Hi", response_format=schema, stream=True, max_completion_tokens=20)
    assert json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks)) in ("left", "right")


def test_json_object(scripted):
    with Server(*scripted("[{}]").flags) as running:
        assert text_of(running.ask("Hi")) == "[{}]"
        assert json.loads(text_of(running.ask("Hi", response_format={"type": "json_object"}, logprobs=True))) == {}


def test_each_image_has_its_own_detail(server):
    content = encoded((840, 840))
    for details in (("low", "auto"), ("original", "low")):
        seen = server.ask(*(image(content, detail=detail) for detail in details)).vlmcli
        for detail, one in zip(details, seen["images"], strict=True):
            assert (one["used_width"] < 840, one["limited_by"]) == (
                (True, "user") if detail == "low" else (False, None)
            )
        assert not any("840x840" in notice for notice in seen["notices"])  # What was asked for is no news.


def test_each_page_of_a_document_is_an_image(server):
    document = encoded(kind="TIFF", save_all=True, append_images=[Image.new("RGB", (56, 56))])
    assert [(one["page"], one["width"]) for one in server.ask(image(document)).vlmcli["images"]] == [(1, 112), (2, 56)]


def test_an_earlier_turn_is_not_computed_again(server):
    question = user(image(encoded(colour="blue")), "What is it?")
    first = server.ask(messages=[question])
    second = server.ask(messages=[question, {"role": "assistant", "content": "A sign."}, user("Sure?")])
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_concurrent_requests_get_their_own_answers(server):
    def score(shade):
        answer = server.ask(
            image(encoded(colour=(shade, 255 - shade, 0))), "Hi", logprobs=True, max_completion_tokens=1
        )
        return answer.choices[0].logprobs.content[0].logprob

    shades = range(0, 256, 36)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(score, shades))
    assert together == pytest.approx(list(map(score, shades)), abs=5e-3)
    assert together != pytest.approx(together[::-1], abs=5e-3)


def test_models_and_health(server):
    (model,) = server.client.models.list()
    assert model.id == server.client.models.retrieve("model").id == server.ask("Hi").model == "model"
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("another")
    assert server.health["status"] == "ok"
    assert server.health["limits"].items() >= {"body_bytes": 2 << 20, "images": 3, "megapixels": 20}.items()


def test_the_real_model_reads_a_sign(smolvlm, sign):
    with Server(*smolvlm.flags, "-t", 2) as running:
        question = image(sign.read_bytes(), detail="low"), "What does the sign say?"
        chunks = list(running.ask(*question, stream=True, max_completion_tokens=16))
        assert "open" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks).lower()
        assert chunks[-1].vlmcli["images"][0]["tokens"] == 64
