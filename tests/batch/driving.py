"""The command line in this process, which spares each test a start-up."""

import json

from PIL import Image

from tests.program import Outcome
from vlmcli.cli.main import _guarded

COLOURS = ("red", "green", "blue", "yellow")


def command(capsys, *arguments, expect=0):
    capsys.readouterr()
    code = _guarded(list(map(str, arguments)), completing=False)
    outcome = Outcome(code, *capsys.readouterr())
    assert code == expect, outcome.err
    return outcome


def quick(pair):
    return [*pair.flags, "-t", "1", "-n", "4"]


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def names_in(path):
    return sorted(record["images"][0]["source"] for record in records_in(path))


def write_pictures(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (56, 56), (number % 256, number * 37 % 256, 90)).save(folder / f"{number:03}.png")
    return [f"{folder.name}/{number:03}.png" for number in range(count)]


def write_document(path, pages=3):
    first, *rest = (Image.new("RGB", (60, 40), colour) for colour in COLOURS[:pages])
    first.save(path, save_all=True, append_images=rest)


def write_half_jpeg(path):
    Image.effect_noise((160, 160), 60).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
