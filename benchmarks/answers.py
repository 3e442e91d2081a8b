"""Answers right against seconds, for each detail of both SmolVLM sizes, on a folder with a questions.csv.

It takes hours on a small machine, so every answer is appended to results/answers.jsonl and a new run goes on from
there. Time is CPU time, so other work may share the machine. `--report` only draws the table and the plot. With
another `--log`, such as for other kernels, the answers are compared with those in results/answers.jsonl.
"""

from __future__ import annotations

import argparse
import csv
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from benchmarks.measure import RESULTS, cpu_seconds
from vlmcli.images import as_source, probe
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running
from vlmcli.session.request import question
from vlmcli.session.runner import Runner
from vlmcli.settings.config import load_settings

MODELS = ("smolvlm-500m", "smolvlm-256m")
DETAILS = ("low", "auto", "high")
_ANSWER_TOKENS = 32
_LOG = RESULTS / "answers.jsonl"


def words(text: str) -> list[str]:
    """A number with its separators is one word, so that 3 is not found in 3.5."""
    return re.findall(r"\d+(?:[.,]\d+)*|[^\W\d_]+", text.casefold())


def is_right(answer: str, expected: str) -> bool:
    given, wanted = words(answer), words(expected)
    return any(given[start : start + len(wanted)] == wanted for start in range(len(given)))


def read_questions(folder: Path) -> dict[str, dict[str, str]]:
    """By a hash of the row, and in its order, so that an unfinished run is a fair sample."""
    with (folder / "questions.csv").open(encoding="utf-8", newline="") as file:
        rows = {hashlib.sha256(repr(list(row.values())).encode()).hexdigest()[:8]: row for row in csv.DictReader(file)}
    return dict(sorted(rows.items()))


def read_log(log: Path) -> list[dict]:
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def ask(model: str, folder: Path, todo: list[tuple[str, dict[str, str], str]], threads: int | None) -> Iterator[dict]:
    settings = load_settings(
        {"model": model, "threads": threads, "max_tokens": _ANSWER_TOKENS, "parallel": 1, "no_cache": True}
    )
    with Runner(settings, Workload(keep_encoder_loaded=True)) as runner:
        for key, row, detail in todo:
            images = probe(as_source(folder / row["image"]))
            spent = cpu_seconds()
            record = running.run(runner, question(images, row["question"], settings.updated({"detail": detail})))
            yield {
                "model": model,
                "detail": detail,
                "question": key,
                "kernels": record.model.kernels,
                "text": record.text,
                "right": is_right(record.text or "", row["answer"]),
                "tokens": record.images[0].tokens,
                "cpu_seconds": round(cpu_seconds() - spent, 1),
            }


def summarise(entries: list[dict]) -> list[dict]:
    """Only questions that a model has answered at each of its details count, so that its rows compare."""
    rows = []
    for model in MODELS:
        found = {(entry["question"], entry["detail"]): entry for entry in entries if entry["model"] == model}
        details = [detail for detail in DETAILS if any(detail == asked for _, asked in found)]
        whole = {key for key, _ in found if all((key, detail) in found for detail in details)}
        for detail in details if whole else ():
            group = [found[key, detail] for key in whole]
            means = {name: mean(entry[name] for entry in group) for name in ("tokens", "cpu_seconds")}
            right = sum(entry["right"] for entry in group)
            rows.append({"model": model, "detail": detail, "right": right, "asked": len(group), **means})
    return rows


def report(rows: list[dict], total: int) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    print("| model | detail | right | image tokens | CPU seconds a question |\n|---|---|---|---|---|")
    for row in rows:
        print("| {model} | {detail} | {right} of {asked} | {tokens:.0f} | {cpu_seconds:.0f} |".format(**row))
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for model, lift in zip(MODELS, (7, -14), strict=True):
        own = [row for row in rows if row["model"] == model]
        points = [(row["cpu_seconds"], 100 * row["right"] / row["asked"]) for row in own]
        if own:
            axes.plot(*zip(*points, strict=True), "o-", label=f"{model}, {own[0]['asked']} of {total} questions")
        for row, point in zip(own, points, strict=True):
            axes.annotate(row["detail"], point, xytext=(0, lift), textcoords="offset points", ha="center")
    axes.set(xlabel="CPU seconds a question", ylabel="answers right (%)", xlim=(0, None), ylim=(0, 100))
    axes.legend()
    figure.savefig(RESULTS / "answers.svg", metadata={"Date": None})


def compare(entries: list[dict], earlier: list[dict]) -> None:
    before = {(entry["model"], entry["detail"], entry["question"]): entry for entry in earlier}
    groups = defaultdict(list)
    for entry in entries:
        if old := before.get((entry["model"], entry["detail"], entry["question"])):
            groups[entry["model"], entry["detail"], entry["kernels"]].append((old, entry))
    for names, pairs in groups.items():
        was, now = (sum(entry["right"] for entry in side) for side in zip(*pairs, strict=True))
        same = sum(old["text"] == new["text"] for old, new in pairs)
        print(f"{', '.join(names)}: {now} of {len(pairs)} right, against {was}; {same} with the same words")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="images, and a questions.csv of image, question and answer")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--details", nargs="+", choices=DETAILS, default=DETAILS)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--shard", default="1/1", help="K/N, to run N processes side by side")
    parser.add_argument("--log", type=Path, default=_LOG)
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    questions = read_questions(arguments.folder)
    shard, shards = map(int, arguments.shard.split("/"))
    arguments.log.parent.mkdir(exist_ok=True)
    for model in () if arguments.report else arguments.models:
        done = {(entry["question"], entry["detail"]) for entry in read_log(arguments.log) if entry["model"] == model}
        mine = list(questions.items())[shard - 1 :: shards]
        todo = [(key, row, detail) for key, row in mine for detail in arguments.details if (key, detail) not in done]
        for entry in ask(model, arguments.folder, todo, arguments.threads):
            with arguments.log.open("a") as file:
                file.write(json.dumps(entry) + "\n")
    entries = [entry for entry in read_log(arguments.log) if entry["question"] in questions]
    if arguments.log == _LOG:
        report(summarise(entries), len(questions))
    else:
        compare(entries, read_log(_LOG))


if __name__ == "__main__":
    main()
