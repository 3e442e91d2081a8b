"""What looking closer gains and costs, with the default model and settings.

`details PHOTOS` asks about 40 seeded small details under `--ram 700M`, each in a new process with an empty cache. One
look is timed once for each size of picture, since its time depends on nothing else.

`questions FOLDER` takes a questions.csv, with its pictures as they are and enlarged to 12 megapixels. Where `auto`
finds no closer view it sends the very request that `shrink` sends, so only the other questions are answered both ways.

Time is CPU time on one thread, so other work may share the machine. A run that is broken off goes on where it was.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.answers import is_right, read_log, read_questions
from benchmarks.measure import VLMCLI, WORK, cpu_seconds, measure, save
from benchmarks.small_details import make_case
from vlmcli.images import as_source, probe
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.models.store import pull
from vlmcli.procedures import running
from vlmcli.procedures.asker import Asker, Listener
from vlmcli.procedures.zoom.look import look
from vlmcli.record import Record
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner, Workload
from vlmcli.settings.config import load_settings

_FIRST_SEED = 200  # The search was tuned on other seeds.
_CASES, _ENLARGED_PIXELS, _TIMED_LOOKS = 40, 12_000_000, 3


def ask(picture: Path, prompt: str, *flags: str) -> dict:
    model = pull(DEFAULT_MODEL).model
    with tempfile.TemporaryDirectory() as home:
        before = sum(os.times()[2:4])
        command = [*VLMCLI, "run", picture, "-p", prompt, "-m", model, "--ram", "700M", "-t", 1, "--json", *flags]
        done = measure(command, {"VLMCLI_HOME": home, "VLMCLI_PROFILE_DIR": str(WORK / "profiles")}, interval=0.05)
    record = json.loads(done.out)
    return {
        "text": record["text"] or "",
        "box": record["images"][0].get("box"),
        "cpu_seconds": round(sum(os.times()[2:4]) - before, 1),
        "peak_mib": done.peak_bytes >> 20,
    }


def details(folder: Path, count: int) -> None:
    log, photos = WORK / "zoom-details.jsonl", sorted(folder.glob("*.jpg"))
    rows = read_log(log)
    for seed in range(_FIRST_SEED + len(rows), _FIRST_SEED + count):
        case = make_case(seed, photos)
        path = WORK / ("detail.png" if case.ground == "screenshot" else "detail.jpg")
        case.picture.save(path, quality=90, compress_level=1)
        row = {"seed": seed, "ground": case.ground, "size": list(case.picture.size), "is_text": case.is_text}
        row |= {"question": case.question, "answer": case.answer} | ask(path, case.question)
        if row["size"] not in [one["size"] for one in rows]:
            row["one_look"] = ask(path, case.question, "--fit", "shrink")
        rows.append(row | {"right": is_right(row["text"], case.answer)})
        with log.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    one_look = {tuple(row["size"]): row["one_look"]["cpu_seconds"] for row in rows if "one_look" in row}
    summary = {}
    groups = {"all": rows, "text": [row for row in rows if row["is_text"]]}
    groups |= {row["ground"]: [one for one in rows if one["ground"] == row["ground"]] for row in rows}
    for name, group in groups.items():
        ratio = median(row["cpu_seconds"] / one_look[tuple(row["size"])] for row in group)
        summary[name] = {"right": sum(row["right"] for row in group), "of": len(group), "time": round(ratio, 2)}
    print(json.dumps(summary, indent=1))
    save("zoom-details", {"summary": summary, "cases": rows})


class SearchOnly(Asker):
    """Searches for real, and keeps the last request unanswered."""

    def answer(self, request: Request) -> Record:
        self.last = request
        return Record()


def questions(folder: Path) -> None:
    settings = load_settings({"threads": 1, "max_tokens": 32, "no_cache": True})
    rows, looks, enlarged = [], [], WORK / "enlarged.jpg"
    with Runner(settings, Workload(keep_encoder_loaded=True)) as runner:
        for key, row in read_questions(folder).items():
            with Image.open(folder / row["image"]) as image:
                scale = math.sqrt(_ENLARGED_PIXELS / (image.width * image.height))
                size = round(image.width * scale), round(image.height * scale)
                image.convert("RGB").resize(size, Image.Resampling.LANCZOS).save(enlarged, quality=90)
            for name, path in (("as it is", folder / row["image"]), ("enlarged", enlarged)):
                asked = question(probe(as_source(path)), row["question"], settings)
                asker, spent = SearchOnly(runner, Listener()), cpu_seconds()
                look(asker, asked)
                entry = {"question": key, "picture": name, "search_seconds": round(cpu_seconds() - spent, 2)}
                shrunk = replace(asked, settings=replace(settings, fit="shrink"))
                if getattr(asker, "last", None) is not asked:
                    for fit, one in (("auto", asked), ("shrink", shrunk)):
                        entry[fit] = is_right(running.run(runner, one).text or "", row["answer"])
                if name == "enlarged" and len(looks) < _TIMED_LOOKS:
                    spent = cpu_seconds()
                    running.run(runner, shrunk)
                    looks.append(round(cpu_seconds() - spent, 1))
                rows.append(entry)
    summary = {}
    for name in ("as it is", "enlarged"):
        group = [row for row in rows if row["picture"] == name]
        zoomed = [row for row in group if "auto" in row]
        summary[name] = {
            "asked": len(group),
            "zoomed": len(zoomed),
            "lost": sum(row["shrink"] > row["auto"] for row in zoomed),
            "gained": sum(row["auto"] > row["shrink"] for row in zoomed),
            "median_search_seconds": median(row["search_seconds"] for row in group),
        }
    print(json.dumps(summary, indent=1), looks)
    save("zoom-questions", {"summary": summary, "one_enlarged_look_seconds": looks})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("details", "questions"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=_CASES)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    details(options.folder, options.cases) if options.what == "details" else questions(options.folder)
