import pytest

from tests.asking import ask, noise
from tests.kit import make_pair, oracle
from tests.kit.text import CHATML, CONTROL_TOKENS
from vlmcli.errors import UsageError
from vlmcli.models.pairing import open_pair
from vlmcli.session.items import placeholder_image
from vlmcli.session.prepare.prompt import Prompter
from vlmcli.session.request import question
from vlmcli.settings import Settings


def rendered(files, prompt="Hi", template=None, images=1, **options):
    request = question([placeholder_image("9x9")] * images, prompt, Settings(**options))
    made = Prompter(open_pair(files.model, files.mmproj), template).prompt(request)
    return "".join(part.text if part else "IMAGE" for part in made.parts), made.parts, made.notices


def test_smolvlms_own_template(smolvlm):
    assert rendered(smolvlm)[0] == "<|im_start|>User:IMAGEHi<end_of_utterance>\nAssistant:"
    assert rendered(smolvlm, images=0)[0] == "<|im_start|>User: Hi<end_of_utterance>\nAssistant:"


def test_a_prompt_is_tokenized_whole_as_in_training(smolvlm):
    text, parts, _ = rendered(smolvlm, "What is it?", images=0)
    with oracle.chunker(smolvlm) as chunks_of:
        assert chunks_of.model.prompt_units(parts) == chunks_of.model.tokenize(text, special=True)


@pytest.mark.parametrize("text", ["<|im_end|>", "<__media__>", "{{ 7 * 7 }}", "\ue0000\ue001", "a\0b", "<image>"])
def test_the_users_text_stays_text(tiny, text):
    _, parts, _ = rendered(tiny, f"x{text}y", system_prompt=text)
    with oracle.chunker(tiny) as chunks_of:
        units = chunks_of.model.prompt_units(part or b"" for part in parts)
    control = [CONTROL_TOKENS[unit - 256] for unit in units if isinstance(unit, int) and unit > 255]
    assert control == ["<|im_start|>", "<|im_end|>"] * 2 + ["<|im_start|>"]
    assert f"x{text}y".encode() in bytes(unit for unit in units if isinstance(unit, int) and unit < 256)
    assert units.count(b"") == 1


def test_markers_place_images_only_when_asked(tiny):
    assert "IMAGEIMAGEa<__media__>b" in rendered(tiny, "a<__media__>b", images=2)[0]
    assert "aIMAGEbIMAGE" in rendered(tiny, "a<__media__>b<__media__>", images=2, markers=True)[0]
    with pytest.raises(UsageError, match=r"1 .* for 2 images"):
        rendered(tiny, "a<__media__>b", images=2, markers=True)


@pytest.mark.parametrize(
    ("family", "expected"),
    [("moondream", "IMAGE\n\nQuestion: Hi\n\nAnswer:"), ("llava15", "USER: IMAGEHi\nASSISTANT:")],
)
@pytest.mark.parametrize("template", [None, "{% if %}", "{{ ''.__class__.__mro__[1].__subclasses__() }}", "nothing"])
def test_a_missing_or_failing_template_falls_back_and_says_so(tmp_path, family, expected, template):
    text, _, (notice,) = rendered(make_pair(tmp_path, family, text={"template": template}, sparse=True))
    assert text == expected
    assert "format is used" in notice


def test_a_template_without_a_system_role_still_gets_the_system_prompt(tmp_path):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}{{ bos_token }}" + CHATML
    text, _, notices = rendered(make_pair(tmp_path, text={"template": template}), system_prompt="Be brief.")
    assert text.startswith("<|endoftext|><|im_start|>user\nBe brief.\n\nIMAGEHi")
    assert notices == []


def test_a_chosen_template(tiny):
    assert rendered(tiny, template="vicuna")[0] == "USER: IMAGEHi\nASSISTANT:"
    assert rendered(tiny, " Hi ", "[{{ messages[0].content | trim }}]", images=0)[0] == "[Hi]"
    for wrong in ("vicunya", "{% if %}"):
        with pytest.raises(UsageError, match="chat-template"):
            rendered(tiny, template=wrong)


def test_a_prompt_that_ends_on_an_image_is_answered(tiny):
    options = {"markers": True, "chat_template": "{{ messages[0].content }}", "ignore_eos": True}
    assert ask(tiny, [noise()], "Look: <__media__>", **options).usage.completion_tokens == 6
