"""Conversations in which another model has called tools."""

import hashlib

import pytest

from tests.server.serving import SCRIPT, encoded, image
from vlmcli.server.messages import ImagePart, read_messages

SCREENSHOT = encoded((700, 700), kind="BMP")  # As text, it would be over the limit.
URL = image(SCREENSHOT)["image_url"]["url"]
ASKED = {"role": "user", "content": "What is on my screen?"}
LOOK = {"name": "look", "arguments": '{"screen": 1}'}
CHAT = [
    ASKED,
    {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "type": "function", "function": LOOK}]},
    {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Taken."}, image(SCREENSHOT)]},
]
OUTPUT = [{"type": "input_text", "text": "Taken."}, {"type": "input_image", "image_url": URL}]
FUNCTION = [
    ASKED,
    {"type": "function_call", "call_id": "a", **LOOK},
    {"type": "function_call_output", "call_id": "a", "output": OUTPUT},
]
COMPUTER = [
    ASKED,
    {"type": "computer_call", "id": "c", "call_id": "a", "action": {"type": "screenshot"}, "pending_safety_checks": []},
    {"type": "computer_call_output", "call_id": "a", "output": {"type": "computer_screenshot", "image_url": URL}},
]


def assert_seen(facts):
    assert [one["sha256"] for one in facts["images"]] == [hashlib.sha256(SCREENSHOT).hexdigest()]
    assert facts["images"][0]["tokens"] > 0
    assert not [notice for notice in facts["notices"] if "ignores" in notice]


def test_chat_completions_see_a_tools_screenshot(parrot):
    answer = parrot.client.chat.completions.create(model="any", messages=CHAT, max_completion_tokens=50)
    assert answer.choices[0].message.content == SCRIPT
    assert_seen(answer.vlmcli)


@pytest.mark.parametrize("turns", [FUNCTION, COMPUTER], ids=["function", "computer"])
def test_responses_see_a_tools_screenshot(parrot, turns):
    response = parrot.client.responses.create(model="any", input=turns, max_output_tokens=50)
    assert response.output_text == SCRIPT
    assert_seen(response.vlmcli)


@pytest.mark.parametrize(("turns", "key"), [(CHAT, "content"), (FUNCTION, "output")], ids=["chat", "responses"])
def test_calls_and_results_become_turns_that_alternate(turns, key):
    shot = ImagePart(f"m[2].{key}[1]", URL)
    assert read_messages([*turns, turns[2] | {key: ""}, {"role": "user", "content": "Well?"}], "m", []) == [
        ("user", ["What is on my screen?"]),
        ("assistant", ['I call the tool look({"screen": 1}).']),
        ("user", ["The tool look returned:\nTaken.", shot, "The tool look returned:\nWell?"]),
    ]
