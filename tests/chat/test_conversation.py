"""The history, what is reused of it, and what goes when it no longer fits."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import pairwise

import pytest
from PIL import Image

from tests.kit import make_pair
from tests.kit.text import CHATML
from tests.systems import needs_own_memory
from vlmcli.chat.conversation import Conversation
from vlmcli.errors import ContextError, InputError
from vlmcli.images import as_source
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running
from vlmcli.session.prepare import pixels
from vlmcli.session.request import Message, Request, question
from vlmcli.session.runner import Runner
from vlmcli.settings.config import load_settings

ROUNDING = 0.01  # In log probability; the cache holds 16-bit floats.
CHAT = Workload(jobs=1, keep_encoder_loaded=True, conversation=True)


class Talk:
    def __init__(self, runner, conversation):
        self.runner, self.conversation, self.notices = runner, conversation, []

    def say(self, text, *images):
        for path in images:
            self.conversation.attach(as_source(path))
        pieces = []
        record = self.conversation.ask(text, pieces.append, self.notices.append)
        assert "".join(pieces) == record.text
        return record

    def last_request(self):
        """Built from the turns alone, and with no image held to a size."""
        messages = []
        for turn in self.conversation.turns[self.conversation.forgotten :]:
            parts = (part if isinstance(part, str) else replace(part, tokens=None) for part in turn.question.parts)
            messages += [Message("user", tuple(parts)), Message("assistant", (turn.answer,))]
        return Request(tuple(messages[:-1]), self.runner.settings)


def settings_for(pair, **options):
    return load_settings(pair.options | {"threads": 1, "max_tokens": 4, "no_cache": True} | options)


@pytest.fixture
def talk():
    with ExitStack() as stack:

        def start(pair, **options):
            runner = stack.enter_context(Runner(settings_for(pair, **options), CHAT))
            return Talk(runner, stack.enter_context(closing(Conversation(runner))))

        yield start


def scores(record):
    return [other.logprob for other in record.logprobs[0].top]


def prose(length):
    return "".join(f"{number * 7919 % 1000} " for number in range(length))[: length - 1] + "?"


@pytest.mark.parametrize("family", ["qwen2vl", "smolvlm", "gemma3", "llava16"])
def test_a_turn_has_the_logits_of_the_same_conversation_from_scratch(talk, tmp_path, picture, family):
    pair = make_pair(tmp_path, family, text={"width": 64, "heads": 2, "kv_heads": 1, "feed_forward": 64, "window": 512})
    # Noise is tokenized anew in the next prompt, and a window that was carried over cannot be rewound for that.
    answer_tokens = 1 if family == "gemma3" else 4
    chat = talk(pair, top_logprobs=20, ignore_eos=True, detail="low", max_tokens=answer_tokens)
    red, blue = picture("red.png"), picture("blue.png", (84, 140), "blue")
    turns = []
    for text, *images in [("Hi",), (prose(480),), ("This?", red), (prose(5600),), ("And this?", blue), ("Why?",)]:
        turns.append((chat.say(text, *images), chat.last_request()))
    records = [record for record, _ in turns]
    assert records[0].usage.prompt_tokens < 512 < records[1].usage.prompt_tokens
    assert records[3].usage.context > records[2].usage.context
    for before, record in pairwise(records):
        if os.name != "nt" or record.usage.context == before.usage.context:  # A snapshot needs /dev/fd.
            assert record.usage.cached_tokens >= before.usage.prompt_tokens

    with Runner(chat.runner.settings, Workload(keep_encoder_loaded=True)) as scratch:
        for record, request in (turns[1], turns[2], turns[5]):
            running.run(scratch, question([], "Something else", request.settings))
            fresh = running.run(scratch, request)
            assert (fresh.usage.cached_tokens, fresh.usage.prompt_tokens) == (0, record.usage.prompt_tokens)
            assert scores(record) == pytest.approx(scores(fresh), abs=ROUNDING)
        # The comparison can fail: it notices other words in the part that was reused.
        record, request = turns[2]
        other = replace(request, messages=(*request.messages[:2], Message("user", ("x" * 480,)), *request.messages[3:]))
        assert scores(record) != pytest.approx(scores(running.run(scratch, other)), abs=ROUNDING)


def test_an_image_is_decoded_and_encoded_once_and_outlives_its_file(talk, tiny, picture, monkeypatch):
    decoded, render = [], pixels.render
    monkeypatch.setattr(pixels, "render", lambda info, *rest: decoded.append(info.source.name) or render(info, *rest))
    chat, path = talk(tiny), picture()
    first = chat.say("What is it?", path)
    Image.new("RGB", (56, 56)).save(path)
    second = chat.say("And now?", path)
    path.unlink()
    third = chat.say("Sure?")
    assert len(decoded) == 2
    assert first.timings.encode_s > third.timings.encode_s == 0
    assert third.images == second.images == [first.images[0], second.images[1]]
    assert [image.width for image in third.images] == [112, 56]


def test_the_oldest_turns_go_when_the_context_is_full(talk, tiny, picture):
    chat = talk(tiny, ctx_size=512)
    chat.conversation.system_prompt = "Be brief."
    chat.say("First", picture("old.png"))
    while not chat.conversation.forgotten:
        record = chat.say(prose(60))
    (notice,) = [notice for notice in chat.notices if "forgotten" in notice]
    assert "512 tokens is full" in notice
    assert "old.png" in notice
    assert record.images == []
    assert 256 < record.usage.prompt_tokens <= 508
    assert record.usage.cached_tokens > len("Be brief.")
    assert chat.conversation.transcript()["turns"][0]["prompt"] == "First"


@needs_own_memory
def test_the_oldest_turns_go_when_memory_stops_the_context(talk, tmp_path):
    pair = make_pair(tmp_path, text={"layers": 8, "kv_heads": 4})
    with Runner(settings_for(pair, ubatch_size=32), plan_only=True) as runner:
        needed = runner.plan(question([], prose(700), runner.settings)).memory.estimated_ram_bytes
    chat = talk(pair, ram=needed)
    for _ in range(6):
        chat.say(prose(300))
    assert 0 < chat.conversation.forgotten < 5
    assert any("cannot grow within the memory budget" in notice for notice in chat.notices)


def test_turns_go_before_an_image_shrinks(talk, tiny, picture):
    chat = talk(tiny, ctx_size=512)
    first = chat.say("One", picture("one.png", (840, 840)))
    assert first.images[0].tokens < 900
    assert sum("one.png is downscaled" in notice for notice in chat.notices) == 1
    assert chat.say("There is room for a question about it.").images[0].tokens == first.images[0].tokens
    (second,) = chat.say("Two", picture("two.png", (840, 840))).images
    assert (second.tokens, chat.conversation.forgotten) == (first.images[0].tokens, 1)
    assert sum("one.png is downscaled" in notice for notice in chat.notices) == 1


def test_an_image_gives_way_to_the_long_text_beside_it(talk, tiny, picture):
    record = talk(tiny, ctx_size=512).say(prose(400), picture(size=(840, 840)))
    assert record.images[0].limited_by == "context"


def test_history_does_not_squeeze_the_answer(talk, scripted):
    script = "abcdefghijklmnopqrstuvwxyz0123456789"
    chat = talk(scripted(script), ctx_size=256, max_tokens=None)
    assert {chat.say("Again, please.").text for _ in range(6)} == {script}


def test_a_question_that_fails_costs_no_history(talk, tiny, picture):
    chat = talk(tiny, ctx_size=256)
    first = chat.say("First")
    with pytest.raises(ContextError):
        chat.say(prose(300))
    cut = picture("cut.jpg", (200, 200))
    cut.write_bytes(cut.read_bytes()[:700])
    with pytest.raises(InputError):
        chat.say("This?", cut)
    assert chat.say("Second").usage.cached_tokens >= first.usage.prompt_tokens
    assert (len(chat.conversation.turns), chat.conversation.forgotten) == (2, 0)


def test_an_interrupted_answer_stays_in_the_history(talk, scripted):
    def interrupt(piece):
        if piece == "b":  # The engine has certainly taken in the token before it, and perhaps this one too.
            raise KeyboardInterrupt

    chat = talk(scripted("abc", then=None), max_tokens=50)
    with pytest.raises(KeyboardInterrupt):
        chat.conversation.ask("One", interrupt, chat.notices.append)
    (turn,) = chat.conversation.turns
    assert (turn.answer, turn.finish_reason) == ("ab", "interrupted")
    assert chat.say("Two").usage.cached_tokens - len("<user\nOne>\n<assistant\na") in (0, 1)


@pytest.mark.skipif(os.name == "nt", reason="a snapshot needs /dev/fd")
def test_a_recurrent_model_keeps_the_conversation_and_loses_the_thought(talk, tmp_path, picture):
    template = CHATML.replace("assistant\n", "assistant\n<think>")
    pair = make_pair(tmp_path, "qwen35", text={"template": template})
    options = {"reasoning": "on", "reasoning_budget": 5, "max_tokens": 20, "top_logprobs": 20}
    chat = talk(pair, ignore_eos=True, **options)
    first = chat.say(prose(100), picture())
    second = chat.say("Why?")
    assert first.reasoning == chat.conversation.transcript()["turns"][0]["reasoning"]
    assert second.usage.cached_tokens == first.usage.prompt_tokens - 8
    with Runner(chat.runner.settings) as scratch:
        fresh = running.run(scratch, chat.last_request())
    assert (fresh.usage.cached_tokens, fresh.usage.prompt_tokens) == (0, second.usage.prompt_tokens)
    assert scores(second) == pytest.approx(scores(fresh), abs=ROUNDING)
