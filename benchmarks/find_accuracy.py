"""Precision, recall and reliability of `vlmcli find` at its defaults, with plain questions.

Usage: python -m benchmarks.find_accuracy PHOTOS IMAGES [MODEL]. PHOTOS/objects.csv names the objects in each photo, and
every photo is asked about every object. IMAGES/questions.csv has questions, of which those with yes or no are asked.
The model's raw answers are kept in benchmarks/work, so a run resumes, and a change to the procedure asks only what is
new. Delete them after a change to the engine.
"""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import RESULTS, WORK, save
from vlmcli.images import as_source, probe
from vlmcli.procedures.asker import Asker, Listener
from vlmcli.procedures.find import answer_yes_or_no
from vlmcli.record import Record
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner, Workload
from vlmcli.settings.config import load_settings

_TUNED, _HELD_OUT, _INSPECTION = "objects, tuned on", "objects, held out", "inspection"
_WITHOUT_ARTICLE = {"scissors": "Are there scissors?", "skis": "Are there skis?", "broccoli": "Is there broccoli?"}
_INSTRUCTION = re.compile(r"\s*(Answer|Return)?( only| either)? [Yy]es or no[.?]$")
_BIN_EDGES = (0, 0.05, 0.2, 0.5, 0.8, 0.95, 1)


class Case(NamedTuple):
    group: str
    image: Path
    question: str
    is_yes: bool


@dataclass(frozen=True)
class Outcome:
    case: Case
    probability: float
    looks: list[float]  # The model's own probability at each.


class StoringAsker(Asker):
    """Asks the model only what it has not answered in an earlier run."""

    def __init__(self, runner: Runner, path: Path) -> None:
        super().__init__(runner, Listener())
        self.looks: list[float] = []
        self._path = path
        path.parent.mkdir(exist_ok=True)
        path.touch()
        self._stored = {tuple(key): yes for *key, yes in map(json.loads, path.read_text().splitlines())}

    def ask(self, request: Request) -> Record:
        plan = self.runner.plan(request, count=False)
        key = Path(plan.images[0].source).name, plan.images[0].tokens, request.prompt
        if key not in self._stored:
            self._stored[key] = super().ask(request).probabilities["yes"]
            with self._path.open("a") as file:
                file.write(json.dumps([*key, self._stored[key]]) + "\n")
        self.looks.append(self._stored[key])
        return replace(plan, probabilities={"yes": self._stored[key]})


def cases_in(photos: Path, images: Path) -> Iterator[Case]:
    with (photos / "objects.csv").open(newline="") as file:
        labels = {row["file"]: row["objects"].split(";") for row in csv.DictReader(file)}
    for number, (name, present) in enumerate(labels.items()):
        for thing in sorted(set().union(*labels.values())):
            asked = _WITHOUT_ARTICLE.get(thing, f"Is there {'an' if thing[0] in 'aeiou' else 'a'} {thing}?")
            yield Case(_HELD_OUT if number % 2 else _TUNED, photos / name, asked, thing in present)
    with (images / "questions.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if (answer := row["answer"].lower()) in ("yes", "no"):
                yield Case(_INSPECTION, images / row["image"], _INSTRUCTION.sub("", row["question"]), answer == "yes")


def outcome_of(asker: StoringAsker, case: Case) -> Outcome:
    asker.looks = []
    request = question(probe(as_source(str(case.image))), case.question, asker.runner.settings)
    return Outcome(case, answer_yes_or_no(asker, request).probabilities["yes"], asker.looks)


def precision_and_recall(answers: list[tuple[float, bool]]) -> dict[str, float]:
    found = [is_yes for probability, is_yes in answers if probability >= 0.5]
    wanted = sum(is_yes for _, is_yes in answers)
    return {"precision": round(sum(found) / max(1, len(found)), 3), "recall": round(sum(found) / max(1, wanted), 3)}


def reliability(answers: list[tuple[float, bool]]) -> list[dict[str, float]]:
    bins = ([one for one in answers if low < one[0] <= high] for low, high in pairwise(_BIN_EDGES))
    means = (
        (len(group), *(round(sum(column) / len(group), 3) for column in zip(*group, strict=True)))
        for group in bins
        if group
    )
    return [{"questions": count, "probability": said, "true": true} for count, said, true in means]


def scores(outcomes: list[Outcome]) -> dict[str, object]:
    final = [(one.probability, one.case.is_yes) for one in outcomes]
    glances = [(one.looks[0], one.case.is_yes) for one in outcomes]
    return {
        "questions": len(outcomes),
        "yes": sum(one.case.is_yes for one in outcomes),
        "closer_looks": sum(len(one.looks) > 1 for one in outcomes),
        **precision_and_recall(final),
        "glance_alone": precision_and_recall(glances),
        "reliability": reliability(final),
    }


def plot(groups: dict[str, dict]) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(5, 4.4), layout="constrained")
    axes.plot((0, 1), (0, 1), ":", color="grey")
    for name in (_TUNED, _HELD_OUT, _INSPECTION):
        bins = groups[name]["reliability"]
        (line,) = axes.plot([one["probability"] for one in bins], [one["true"] for one in bins], "o-", label=name)
        for one in bins:
            place = {"xytext": (5, -10), "textcoords": "offset points", "color": line.get_color(), "fontsize": 8}
            axes.annotate(one["questions"], (one["probability"], one["true"]), **place)
    axes.set(xlabel="probability that find gives (labels count the questions)", ylabel="share that is truly yes")
    axes.legend()
    figure.savefig(RESULTS / "find_accuracy.svg", metadata={"Date": None})


def main(photos: str, images: str, model: str = "smolvlm-500m") -> None:
    cases = list(cases_in(Path(photos), Path(images)))
    with Runner(load_settings({"model": model}).yes_or_no(), Workload.of(requests=len(cases), items=2)) as runner:
        asker = StoringAsker(runner, WORK / f"find-{Path(model).name}.jsonl")
        outcomes = [outcome_of(asker, case) for case in cases]
    parts = {name: (name,) for name in (_TUNED, _HELD_OUT, _INSPECTION)} | {"objects": (_TUNED, _HELD_OUT)}
    groups = {name: scores([one for one in outcomes if one.case.group in part]) for name, part in parts.items()}
    save("find_accuracy", {"model": model, "groups": groups})
    plot(groups)
    for name, group in groups.items():
        print(name, {key: value for key, value in group.items() if key != "reliability"})


if __name__ == "__main__":
    main(*sys.argv[1:])
