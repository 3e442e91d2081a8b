"""Bad requests and the limits."""

import base64
import json
from contextlib import closing

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.server.serving import ROUTE, claiming, encoded, image, image_at, user
from vlmcli.server.body import Body
from vlmcli.server.chat import ChatReply
from vlmcli.server.failures import ApiError
from vlmcli.server.responses import ResponsesReply
from vlmcli.settings import Settings

TOOL = {"type": "function", "function": {"name": "look"}}
NOISE = Image.effect_noise((200, 200), 80).tobytes()


def refusal(server, *parts, **fields):
    with pytest.raises(openai.APIStatusError) as caught:
        server.ask(*parts, **fields)
    assert set(caught.value.body) == {"message", "type", "param", "code"}
    return caught.value


def schema(value):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": value}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("part", "status", "code"),
    [
        (image(b"no image"), 400, "invalid_image"),
        (image(b""), 400, "invalid_image"),
        (image(encoded((600, 600), kind="JPEG")[:900]), 400, "invalid_image"),  # Only decoding it shows the cut.
        (image_at("data:image/png;base64,ü"), 400, "invalid_image"),
        (image_at("data:image/png,abc"), 400, "invalid_image"),
        (image(claiming(5000, 5000)), 413, "image_too_large"),
        (image(claiming(25000, 25000)), 413, "image_too_large"),
        (image(claiming(90000, 90000)), 413, "image_too_large"),
        (image(bytes(3 << 20)), 413, "request_too_large"),
        ("x" * 1_100_000, 413, "request_too_large"),
        ("x" * 33_000, 400, "context_length_exceeded"),
    ],
    ids=lambda value: value if isinstance(value, int) else str(value)[-20:],
)
def test_a_bad_part_gets_its_status_even_when_streaming(server, part, status, code, stream):
    error = refusal(server, part, stream=stream)
    assert (error.status_code, error.code) == (status, code)


def test_too_many_images_or_pages(server):
    document = encoded(kind="TIFF", save_all=True, append_images=[Image.new("RGB", (8, 8))] * 3)
    for parts in ([image(encoded())] * 4, [image(document)]):
        error = refusal(server, *parts)
        assert (error.status_code, error.code) == (413, "too_many_images")


def test_an_answer_too_large_to_hold_is_refused(server):
    assert refusal(server, "Hi", logprobs=True, top_logprobs=20, max_completion_tokens=30000).status_code == 413


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
        ({"messages": [user({"type": "file", "file": {"file_id": "a"}})]}, "messages[0].content[0]"),
        ({"messages": [{"role": "system", "content": "Hi", "images": ["AAAA"]}]}, "messages[0].images[0]"),
        ({"n": 2}, "n"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "warm"}, "temperature"),
        ({"max_completion_tokens": 1.5}, "max_completion_tokens"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"stop": [1]}, "stop"),
        ({"stop": "}", "response_format": {"type": "json_object"}}, "stop"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": schema({"type": "colour"})}, "response_format"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "assistant", "tool_calls": ["look"]}]}, "messages[0].tool_calls[0]"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [user({"type": "input_audio"})]}, "messages[0].content[0].type"),
        ({"messages": [user(image(b"", detail="sharp"))]}, "messages[0].content[0].image_url.detail"),
        ({"messages": [user("Hi", image(b"text"))]}, "messages[0].content[1]"),
    ],
)
def test_a_bad_field_is_named(server, fields, param):
    error = refusal(server, "Hi", **fields)
    assert (error.status_code, error.param, error.type) == (400, param, "invalid_request_error")


def test_local_files_are_never_read(server, picture, tmp_path):
    path = picture()
    for url in (str(path), path.as_uri()):
        assert refusal(server, image_at(url)).code == "image_url_not_allowed"
    (tmp_path / "schema.json").write_text('{"const": 1}')
    assert "must be an object" in refusal(server, "Hi", response_format=schema(str(tmp_path / "schema.json"))).message


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"messages": NaN}', b"[" * 100_000], ids=len)
def test_a_body_that_is_no_request(server, body):
    status, _, reply = server.http("POST", ROUTE, body)
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")


def test_a_lone_surrogate_is_only_text(server):
    assert server.http("POST", ROUTE, {"messages": [user("\ud83d")], "max_tokens": 1, "stop": "\ud83d"})[0] == 200


def test_a_large_body_is_refused_before_it_is_sent(server):
    with server.connect() as connection:
        connection.request("POST", ROUTE, headers={"Content-Length": str(10**10)})
        assert connection.getresponse().status == 413


def test_a_body_of_unknown_length_is_bounded_too(server):
    assert server.http("POST", ROUTE, iter([b" " * (1 << 20)] * 3))[0] == 413


def test_unknown_routes_have_the_same_shape(server):
    for method, path, expected in (("POST", "/v1/embeddings", 404), ("GET", ROUTE, 405)):
        status, _, reply = server.http(method, path)
        assert (status, reply["error"]["code"]) == (expected, "unknown_route")


@pytest.mark.parametrize("size", [100, len(NOISE), 20 * len(NOISE) + 1])
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: text.replace("/", "\\/"),
        lambda text: text.replace("+", "\\u002B"),
        lambda text: text.replace("+", "-").replace("=", ""),
        lambda text: text.replace("A", "A\\r\\n"),
    ],
)
def test_every_spelling_of_a_data_url_gives_the_same_bytes(respell, size):
    content = (NOISE * 21)[:size]
    url = "data:image/png;base64," + base64.b64encode(content).decode()
    quoted = f'🙂 "url": "{url[:5000]}"'
    with closing(Body(4 << 20)) as body:
        body.append(f'{{"url": "{respell(url)}", "text": {json.dumps(quoted)}}}'.encode())
        document = body.parse()
        assert body.decode(document["url"], "it") == content
        assert document["text"] == quoted


_WORDS = st.sampled_from(
    ["file", "input_image", "input_file", "user", "assistant", "text", "image_url", "json_schema", "low", ""]
)
_KEYS = st.sampled_from(
    [
        "file",
        "file_data",
        "images",
        "effort",
        "format",
        "role",
        "content",
        "type",
        "text",
        "image_url",
        "url",
        "detail",
        "json_schema",
        "schema",
    ]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)
_FIELDS = st.sampled_from(
    [
        "reasoning",
        "chat_template_kwargs",
        "text",
        "include",
        "grammar",
        "tools",
        "messages",
        "stop",
        "seed",
        "top_p",
        "n",
        "response_format",
        "stream_options",
        "logprobs",
    ]
)


@given(st.dictionaries(_FIELDS, _VALUES, max_size=2), _VALUES)
def test_any_json_is_read_or_refused(fields, part):
    for document in ({"messages": [user("Hi")]} | fields, {"messages": [user(part)]}):
        for reply, shaped in ((ChatReply, document), (ResponsesReply, document | {"input": document["messages"]})):
            try:
                assert reply.read(shaped, Settings()).messages
            except ApiError as error:
                assert error.status == 400
