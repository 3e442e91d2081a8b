"""Requests as real clients send them: OpenAI's responses calls, LangChain, Open WebUI, Ollama's and vLLM's users."""

import base64
import hashlib
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from PIL import Image

from tests.real_vocabularies import needs_real_vocabularies, scripted_pair
from tests.server.serving import ROUTE, SCRIPT, Server, encoded, image, user
from vlmcli.server.chat import ChatReply
from vlmcli.settings import Settings

PICTURE = encoded((112, 84))
URL = image(PICTURE)["image_url"]["url"]
QUESTION = [
    {"role": "user", "content": [{"type": "input_image", "image_url": URL}, {"type": "input_text", "text": "What?"}]}
]
PDF = encoded((112, 84), kind="PDF", save_all=True, append_images=[Image.new("RGB", (56, 56))])


class Door(pydantic.BaseModel):
    is_open: bool


def as_base64(content):
    return base64.b64encode(content).decode()


def test_a_response_has_the_shape_of_the_clients_own_types(parrot):
    asked = {"input": QUESTION, "instructions": "Be kind.", "include": ["message.output_text.logprobs"]}
    status, _, body = parrot.http("POST", "/v1/responses", asked)
    response = Response.model_validate(body)
    assert (status, response.status, response.output_text) == (200, "completed", SCRIPT)
    assert response.usage.output_tokens == len(response.output[0].content[0].logprobs) == len(SCRIPT.encode())
    assert body["vlmcli"]["images"][0]["sha256"] == hashlib.sha256(PICTURE).hexdigest()
    assert body["vlmcli"]["notices"] == []


def test_a_response_streams_and_its_output_can_be_sent_back(parrot):
    with parrot.client.responses.stream(model="any", input=QUESTION) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    assert "".join(deltas) == response.output_text == SCRIPT
    assert len(deltas) > 1
    turns = [*QUESTION, *response.output, {"role": "user", "content": "Sure?"}]
    events = list(parrot.client.responses.create(model="any", input=turns, stream=True, max_output_tokens=2))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    last = events[-1].response
    assert (events[-1].type, last.output_text) == ("response.incomplete", "Hi")
    assert last.usage.input_tokens > response.usage.total_tokens
    assert last.vlmcli["notices"] == ["The answer was cut after 2 tokens. Allow more with max_output_tokens."]


def test_a_response_follows_a_pydantic_class(server):
    assert isinstance(server.client.responses.parse(model="any", input="Hi", text_format=Door).output_parsed, Door)


def test_responses_are_not_stored(parrot):
    with pytest.raises(openai.BadRequestError, match="whole conversation") as caught:
        parrot.client.responses.create(model="any", input="Hi", previous_response_id="resp_1")
    assert caught.value.param == "previous_response_id"


@pytest.mark.parametrize("prefix", ["data:application/pdf;base64,", ""])
def test_a_file_part_gives_its_pages(parrot, prefix):
    file = {"filename": "a.pdf", "file_data": prefix + as_base64(PDF)}
    chat = parrot.ask({"type": "file", "file": file}, "Hi")
    content = [{"type": "input_file", **file}]
    response = parrot.client.responses.create(model="any", input=[{"role": "user", "content": content}])
    for answer in (chat, response):
        assert [one["page"] for one in answer.vlmcli["images"]] == [1, 2]


def test_images_beside_the_content_are_seen_and_count_as_images_not_as_text(parrot):
    large = encoded((700, 700), kind="BMP")  # As text, it would be over the limit.
    message = {"role": "user", "content": "Hi", "images": [as_base64(PICTURE), as_base64(large), URL]}
    seen = parrot.ask(messages=[message], max_completion_tokens=50).vlmcli
    assert [one["sha256"] for one in seen["images"]] == [
        hashlib.sha256(content).hexdigest() for content in (PICTURE, large, PICTURE)
    ]
    assert seen["notices"] == []


def test_a_turn_as_open_webui_sends_it(parrot):
    tool = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}
    earlier = [user("What is this?", image(PICTURE)), {"role": "assistant", "content": "Red."}]
    asked = {"model": "any", "stream": True, "stream_options": {"include_usage": True}, "tools": [tool]}
    status, _, body = parrot.http("POST", ROUTE, asked | {"messages": [*earlier, {"role": "user", "content": "Sure?"}]})
    *chunks, done = (line.removeprefix("data: ") for line in body.decode().split("\n\n") if line)
    chunks = list(map(json.loads, chunks))
    text = "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])
    assert (status, text, done) == (200, SCRIPT, "[DONE]")
    assert chunks[-1]["vlmcli"]["notices"] == ["This server does not call tools, so the model answers without them."]


@pytest.mark.parametrize("responses", [False, True])
def test_langchain(parrot, server, responses, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    from langchain_core.messages import HumanMessage
    from langchain_openai import ChatOpenAI

    def model_at(running):
        url = str(running.client.base_url)
        return ChatOpenAI(model="any", base_url=url, api_key="unused", max_retries=0, use_responses_api=responses)

    picture = {"type": "image", "base64": as_base64(PICTURE), "mime_type": "image/png"}
    asked = [HumanMessage([{"type": "text", "text": "What?"}, picture])]
    answer = model_at(parrot).invoke(asked)
    assert answer.text == SCRIPT
    assert "".join(chunk.text for chunk in model_at(parrot).stream([*asked, answer, HumanMessage("Sure?")])) == SCRIPT
    assert isinstance(model_at(server).with_structured_output(Door).invoke(asked), Door)


@needs_real_vocabularies
def test_a_thought_comes_apart_from_the_answer_on_both_routes(tmp_path):
    follows = {"Ċ": "No", "No": "wait", "wait": "</think>", "ĊĊ": "Yes", "Yes": "<|im_end|>"}
    with Server(*scripted_pair(tmp_path, "qwen35", "Qwen3.5-4B", follows, ("<think>", "</think>")).flags) as thinker:
        assert thinker.ask("Hi").choices[0].message.to_dict() == {
            "role": "assistant",
            "content": "Yes",
            "refusal": None,
        }
        message = thinker.ask("Hi", reasoning_effort="low", max_completion_tokens=20).choices[0].message
        assert message.to_dict().items() >= {"reasoning_content": "Nowait", "content": "Yes"}.items()
        switch = {"chat_template_kwargs": {"enable_thinking": True}}
        chunks = thinker.ask("Hi", stream=True, extra_body=switch, max_completion_tokens=20)
        deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks][1:-1]
        assert deltas == [{"reasoning_content": "No"}, {"reasoning_content": "wait"}, {"content": "Yes"}]
        with thinker.client.responses.stream(model="any", input="Hi", reasoning={"effort": "high"}) as stream:
            thought, answer = stream.get_final_response().output
        assert (thought.type, thought.content[0].text, answer.content[0].text) == ("reasoning", "Nowait", "Yes")


SIDE = {"enum": ["left", "right"]}


@pytest.mark.parametrize(
    "shape",
    [
        {"response_format": {"type": "json_object", "schema": SIDE}},
        {"response_format": {"type": "json_schema", "schema": SIDE}},
        {"response_format": {"type": "json_schema", "json_schema": SIDE}},
        {"json_schema": SIDE},
        {"grammar": 'root ::= "\\"left\\"" | "\\"right\\""'},
    ],
)
def test_a_shape_is_obeyed_wherever_it_stands(server, shape):
    assert json.loads(server.ask("Hi", extra_body=shape).choices[0].message.content) in SIDE["enum"]


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_json_that_is_cut_names_the_requests_own_limit(server, name):
    with pytest.raises(openai.BadRequestError, match=f"with {name}") as caught:
        server.ask("Hi", **{"max_completion_tokens": None, name: 2}, extra_body={"json_schema": SIDE})
    assert " -n" not in caught.value.message


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"reasoning_effort": "low"}, {"reasoning": "on", "reasoning_budget": 512}),
        ({"reasoning_effort": "none"}, {"reasoning": "off"}),
        ({"reasoning": {"effort": "high"}, "reasoning_budget": 9}, {"reasoning": "on", "reasoning_budget": 9}),
        (
            {"chat_template_kwargs": {"enable_thinking": True, "style": "terse"}},
            {"reasoning": "on", "chat_template_kwargs": {"style": "terse"}},
        ),
        ({"skip_special_tokens": False}, {"special": True}),
        ({"presence_penalty": 0.5, "frequency_penalty": 1}, {"presence_penalty": 0.5, "frequency_penalty": 1}),
    ],
)
def test_other_servers_parameters_become_settings(given, expected):
    call = ChatReply.read({"messages": [user("Hi")]} | given, Settings())
    assert (call.settings, call.notices) == (Settings(**expected), [])


def test_an_unknown_key_of_a_message_is_named():
    call = ChatReply.read({"messages": [user("Hi") | {"name": "guest", "files": ["a"]}] * 2}, Settings())
    assert call.notices == ["This server ignores messages[].name, messages[].files."]
