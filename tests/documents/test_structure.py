"""A model that gives a page's structure is held to the page's passages."""

import re

import numpy as np

from vlmcli.engine.child.decoding.layout import Layout, is_off_the_page
from vlmcli.engine.job_protocol import Passage

BOXES = [(left, top, left + 90, top + 20) for left in (40, 200, 360) for top in (10, 40, 70)]
PASSAGES = [Passage("one two </text> three four 5", box) for box in BOXES]


class Vocabulary:
    def __init__(self):
        self.numbers = {}

    def tokenize(self, text, special):
        pieces = re.findall(r"<loc_|</?\w+>|\d+|.", text, re.DOTALL)
        return [self.numbers.setdefault(piece, len(self.numbers)) for piece in pieces]

    def piece(self, token, special):
        return list(self.numbers)[token].encode() if token < len(self.numbers) else b">"


def written(score):
    model = Vocabulary()
    layout, text, passes = Layout(model, PASSAGES), "", 0
    while not layout.is_finished:
        token = layout.pick(score(model.numbers))
        text += b"".join(model.piece(one, True) for one in [token, *layout.after(token)]).decode()
        passes += 1
    return text, passes


def test_a_model_that_would_loop_visits_each_passage_once():
    def stuck(numbers):
        logits = np.zeros(1000)
        logits[[numbers["<text>"], numbers["40"]]] = 9
        return logits

    text, passes = written(stuck)
    blocks = re.findall(r"<text><loc_\d+><loc_\d+><loc_(\d+)><loc_(\d+)>one two four \d</text>\n", text)
    assert sorted(tuple(map(int, corner)) for corner in blocks) == sorted(one.box[2:] for one in PASSAGES)
    assert text.startswith("<doctag><text><loc_40><loc_40>") and text.endswith("</doctag>")
    assert passes <= 1 + 3 * len(PASSAGES)


def test_any_model_comes_to_an_end():
    chance = np.random.default_rng(0)
    assert max(written(lambda _: chance.normal(size=1000))[1] for _ in range(20)) < 400


def test_a_block_below_the_last_row_ends_the_answer():
    assert is_off_the_page(b"<text><loc_4><loc_499><loc_10><loc_499>")
    assert not is_off_the_page(b"<text><loc_4><loc_490><loc_499><loc_499>")
