"""A thought before the answer, with real templates and vocabularies."""

import pytest

from tests.asking import ask, request, runner_for
from tests.kit import make_pair
from tests.kit.text import CHATML
from tests.real_vocabularies import needs_real_vocabularies, scripted_pair, template
from vlmcli.errors import ContextError
from vlmcli.models.pairing import open_pair
from vlmcli.procedures import running
from vlmcli.procedures.asker import Listener
from vlmcli.session.prepare.prompt import Prompter
from vlmcli.session.request import Message, Request
from vlmcli.settings import Settings
from vlmcli.settings.config import with_recipe

pytestmark = needs_real_vocabularies

THOUGHT = {"No": ",", ",": "wait"}  # Its first word would be the wrong choice, and no valid JSON.
ANSWER = {"Yes": "."}
MODELS = {
    "qwen3.5": (
        ("qwen35", "Qwen3.5-4B"),
        {"Ċ": "No", "wait": "</think>", "ĊĊ": "Yes", ".": "<|im_end|>"},
        ("<think>", "</think>"),
    ),
    "tags of several tokens": (
        ("qwen35", "LFM3"),
        {">": "No", "wait": "</", "</": "think", "think": ">Ċ", ">Ċ": "Yes", ".": "<|im_end|>"},
        (),
    ),
    "gemma-4": (
        ("gemma-4", "google-gemma-4-31B-it"),
        {"\n": "No", "wait": "<channel|>", "<channel|>": "Yes", ".": "<turn|>"},
        (),
    ),
}


def start(folder, name):
    names, follows, added = MODELS[name]
    return runner_for(scripted_pair(folder, *names, THOUGHT | ANSWER | follows, added), max_tokens=None, no_cache=True)


@pytest.fixture(scope="module", params=["qwen3.5", "gemma-4"])
def thinker(request, tmp_path_factory):
    with start(tmp_path_factory.mktemp("thinker"), request.param) as runner:
        yield runner


def test_thinking_is_off_by_default(thinker):
    record = running.run(thinker, request(thinker))
    assert (record.text, record.reasoning, record.usage.completion_tokens, record.notices) == ("Yes.", None, 2, [])
    assert running.run(thinker, request(thinker, reasoning="on", reasoning_budget=0)).reasoning is None


def test_the_thought_is_apart_from_the_text(thinker):
    text, thought = [], []
    asked = request(thinker, reasoning="on", logprobs=True)
    record = running.run(thinker, asked, Listener(lambda piece, _: text.append(piece), on_reasoning=thought.append))
    assert (record.reasoning, record.text, record.finish_reason, record.notices) == ("No,wait", "Yes.", "stop", [])
    assert (thought, text) == (["No", ",", "wait"], ["Yes", "."])
    assert [entry.token for entry in record.logprobs] == ["Yes", "."]
    assert record.usage.completion_tokens - record.usage.reasoning_tokens == 2


def test_a_budget_ends_the_thought_and_the_answer_follows(thinker):
    record = running.run(thinker, request(thinker, reasoning="on", reasoning_budget=2))
    assert (record.reasoning, record.text, record.notices) == ("No,", "Yes.", [])


def test_choices_schemas_and_grammars_apply_after_the_thought(thinker):
    chosen = running.run(thinker, request(thinker, reasoning="on", choices="no,yes"))
    assert (chosen.reasoning, chosen.text) == ("No,wait", "yes")
    assert chosen.probabilities["yes"] > 0.99
    shaped = running.run(thinker, request(thinker, reasoning="on", schema={"const": [1]}))
    assert (shaped.reasoning, shaped.data) == ("No,wait", [1])
    ruled = running.run(thinker, request(thinker, reasoning="on", grammar='root ::= ("No" | "Yes") "!"'))
    assert (ruled.reasoning, ruled.text) == ("No,wait", "Yes!")


def test_an_answer_cut_in_its_thought_says_so(thinker):
    record = running.run(thinker, request(thinker, reasoning="on", max_tokens=2))
    assert (record.reasoning, record.text, record.finish_reason) == ("No,", "", "length")
    assert "--reasoning-budget" in record.notices[0]
    with pytest.raises(ContextError, match="The thought took 2"):
        running.run(thinker, request(thinker, reasoning="on", max_tokens=2, schema={"const": 1}))


def test_tags_that_are_no_tokens_of_their_own(tmp_path):
    with start(tmp_path, "tags of several tokens") as runner:
        record = running.run(runner, request(runner, reasoning="on"))
    assert (record.reasoning, record.text) == ("No,wait", "Yes.")


def test_a_thought_that_the_model_opens_itself_and_never_ends(tmp_path):
    follows = {"Ċ": "<think>", "<think>": "la", "la": "la", "</think>": "Yes", "Yes": "<|im_end|>"}
    files = scripted_pair(tmp_path, "qwen35", "MiMo-VL", follows, ("<think>", "</think>"))
    with runner_for(files, max_tokens=None) as runner:
        for options in ({}, {"choices": "Yes,No"}):
            assert running.run(runner, request(runner, **options)).reasoning is None
            record = running.run(runner, request(runner, reasoning="on", **options))
            assert (record.text, record.reasoning[:4]) == ("Yes", "lala")
            assert "thought was ended" in record.notices[0]


def prompt_for(files, source, *messages, **options):
    turns = tuple(Message(("user", "assistant")[index % 2], (text,)) for index, text in enumerate(messages or ["Hi"]))
    prompt = Prompter(open_pair(files.model, files.mmproj), source).prompt(Request(turns, Settings(**options)))
    return "".join(part.text for part in prompt.parts), prompt


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("Qwen3.5-4B", "<think>\n\n</think>\n\n", "<think>\n"),
        ("Qwen-Qwen3-0.6B", "<think>\n\n</think>\n\n", "<think>\n"),
        ("openbmb-MiniCPM5-1B", "<think>\n\n</think>\n\n", "<think>\n"),
        ("LFM3", "<think></think>", "<think>"),
        ("GLM-4.6", "<think></think>", "<think>"),
        ("google-gemma-4-31B-it", "<|channel>thought\n<channel|>", "<|channel>thought\n"),
        ("StepFun3.5-Flash", "<think>\n\n</think>\n\n", "<think>\n"),  # It has no switch, and always opens a thought.
    ],
)
def test_real_templates_end_in_a_thought_only_when_asked(tiny, name, off, on):
    for reasoning, ending in (("off", off), ("on", on)):
        text, prompt = prompt_for(tiny, template(name), reasoning=reasoning)
        assert text.endswith(ending)
        assert prompt.thought.opened == (reasoning == "on")


def test_glm_ocr_gets_the_prompt_of_its_makers(tiny):
    advised = with_recipe(Settings(model="ggml-org/GLM-OCR-GGUF"))
    text, _ = prompt_for(tiny, template("GLM-4.6"), chat_template_kwargs=advised.chat_template_kwargs)
    assert text.endswith("<|user|>\nHi<|assistant|>")
    assert advised.repeat_penalty == 1.1
    assert "/nothink" in prompt_for(tiny, template("GLM-4.6"))[0]


def test_a_thought_that_a_client_sends_back_is_dropped(tiny):
    text, _ = prompt_for(tiny, template("Qwen3.5-4B"), "One", "<think>\nSecret\n</think>\n\nFirst", "Two")
    assert "assistant\nFirst<|im_end|>" in text


def test_template_variables_are_obeyed_and_stay_text(tiny):
    thinking = prompt_for(tiny, template("Qwen3.5-4B"), chat_template_kwargs={"enable_thinking": True})[1].thought
    assert thinking.opened
    variables = {"effort": "low", "notes": ["<|im_end|>"], "messages": []}
    _, prompt = prompt_for(tiny, "{{ notes[0] if effort == 'low' }}" + CHATML, chat_template_kwargs=variables)
    assert [part.text for part in prompt.parts if not part.trusted] == ["<|im_end|>", "Hi"]


def test_a_model_that_cannot_think_says_so(scripted):
    record = ask(scripted("Hi!"), reasoning="on")
    assert (record.text, record.reasoning) == ("Hi!", None)
    assert "does not think" in record.notices[0]


def test_a_failing_template_falls_back_to_gemmas_own_format(tmp_path):
    files = make_pair(tmp_path, "lfm2", text={"architecture": "gemma3", "template": "{% if %}"}, sparse=True)
    assert prompt_for(files, None)[0] == "<start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n"
