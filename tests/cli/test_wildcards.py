"""Wildcards that no shell has expanded, as on Windows."""

from tests.program import vlmcli
from vlmcli.cli.arguments.images import image_names


def test_a_pattern_names_the_files_that_a_shell_would(tmp_path, picture):
    b, a, _ = (str(picture(f"[2024]/{name}")) for name in ("b.jpg", "a.jpg", "c.png"))
    folder, others = tmp_path / "[2024]", ["-", "What is this?", "https://example.org/a.png?b", "none-*.jpg"]
    assert image_names([str(folder / "*.jpg"), *others], [str(folder / "?.jpg")]) == [a, b, *others, a, b]


def test_plan_takes_a_pattern(tiny, tmp_path, picture):
    names = [picture(name).name for name in ("a.png", "b.png")]
    record = vlmcli("plan", "*.png", *tiny.flags, "--json", cwd=tmp_path).record
    assert [image["source"] for image in record["images"]] == names
