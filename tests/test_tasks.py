import pytest

from tests.program import vlmcli
from vlmcli.errors import InputError, UsageError
from vlmcli.settings.tasks import task_names, task_prompt


def test_four_different_tasks_ship():
    assert len({task_prompt(name) for name in ("caption", "ocr", "tags", "alt-text")}) == 4
    assert task_prompt(" OCR ") == task_prompt("ocr")


def test_own_tasks_add_to_the_shipped_ones_and_replace_them(home, tiny):
    shipped = task_prompt("ocr")
    (home / "prompts.toml").write_bytes('[Tasks]\r\nCaption = "Mine."\r\ntotal = "Le total, s’il…"'.encode("utf-16"))
    assert (task_prompt("caption"), task_prompt("ocr")) == ("Mine.", shipped)
    assert vlmcli("plan", *tiny.flags, "--task", "total", "--json").record["prompt"] == "Le total, s’il…"


def test_a_recipe_comes_between_the_shipped_prompts_and_the_users(home):
    assert task_prompt("ocr", "glm-ocr") == "Text Recognition:"
    assert task_prompt("caption", "glm-ocr") == task_prompt("caption")
    (home / "prompts.toml").write_text('[tasks]\nocr = "Mine."\ntotal = "The total?"')
    assert task_prompt("ocr", "glm-ocr") == "Mine."
    assert task_names().count("ocr") == task_names().count("total") == 1


def test_an_unknown_task_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"caption, ocr, tags, alt-text, .* or add it to .*prompts\.toml"):
        task_prompt("poem")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('total = "No table"', r"must hold a \[tasks\] table"),
        ("[tasks]\ntotal = 3", "the task total must be"),
        ('[tasks]\ntotal = " "', "the task total must be"),
        ('[tasks]\ntotal = "A"\nTotal = "B"', "total is defined twice"),
        ('version = 2\n[tasks]\ntotal = "A"', "Upgrade vlmcli"),
    ],
)
def test_a_wrong_file_is_refused(home, text, message):
    (home / "prompts.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        task_prompt("ocr")
