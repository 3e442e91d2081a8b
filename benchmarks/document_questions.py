"""A question about one page of ten: answers right with their page cited, and CPU seconds for each.

The documents are a seeded handbook, its scan, and the PDFs of a folder joined into one. The questions about those are
in document_questions.csv, and are model-labelled. Wordings and thresholds were chosen on the part `tune`, whose pages
are olmOCR-Bench's samples. Those of `score` are the middle pages of PDFs in Debian's packages.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import statistics
from pathlib import Path

import pypdfium2 as pdfium

import vlmcli
from benchmarks.document_questions_inputs import Question, write_handbook
from benchmarks.measure import WORK, cpu_seconds, save

_SEEDS = {"tune": 1, "score": 2}
_SCAN_DPI = 150


def write_joined(path: Path, folder: Path, part: str) -> list[Question]:
    names, joined = sorted(file.name for file in folder.glob("*.pdf")), pdfium.PdfDocument.new()
    for name in names:
        joined.import_pages(pdfium.PdfDocument(folder / name), [0])
    joined.save(path)
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["part"] == part]
    return [
        Question(row["question"], names.index(row["file"]) + 1 if row["file"] else None, row["answer"]) for row in rows
    ]


def write_scan(path: Path, original: Path) -> None:
    first, *rest = (page.render(_SCAN_DPI / 72).to_pil().convert("L") for page in pdfium.PdfDocument(original))
    first.save(path, save_all=True, append_images=rest, resolution=_SCAN_DPI)


def holds(text: str, answer: str) -> bool:
    """A number must stand by itself."""
    text = re.sub(r"(?<=\w)[,-](?=\w)", "", text.casefold())
    return any(re.search(rf"(?<!\d)(?<!\d\.){re.escape(one)}(?!\.?\d)", text) for one in answer.casefold().split("|"))


def ask(session: vlmcli.Session, path: Path, question: Question) -> dict:
    started = cpu_seconds()
    record = session.ask(path, question.text, together=True)
    cited = record.evidence[0].page if record.evidence else None
    row = {
        "question": question.text,
        "text": record.text.replace(str(path), path.name),
        "page": question.page,
        "cited": cited,
        "right": cited == question.page and (cited is None or holds(record.text, question.answer)),
        "cpu_s": round(cpu_seconds() - started, 1),
    }
    print(json.dumps(row), flush=True)
    return row


def summary(rows: list[dict]) -> dict:
    answerable, others = ([row for row in rows if bool(row["page"]) == side] for side in (True, False))
    return {
        "right_and_cited": f"{sum(row['right'] for row in answerable)} of {len(answerable)}",
        "page_cited": sum(row["cited"] == row["page"] for row in answerable),
        "said_nothing_found": f"{sum(row['right'] for row in others)} of {len(others)}",
        "median_cpu_s": round(statistics.median(row["cpu_s"] for row in rows), 1),
        "most_cpu_s": max(row["cpu_s"] for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the pages that document_questions.csv names for that part")
    parser.add_argument("--part", choices=_SEEDS, default="score")
    parser.add_argument("--scans", type=int, default=3, help="how many questions to ask of the scan")
    parser.add_argument("--every", type=int, default=1, help="ask only every Nth question")
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    paths = {name: WORK / f"questions-{name}.pdf" for name in ("handbook", "joined", "scan")}
    questions = {
        "handbook": write_handbook(paths["handbook"], options.part, _SEEDS[options.part]),
        "joined": write_joined(paths["joined"], options.folder, options.part),
    }
    questions = {name: asked[:: options.every] for name, asked in questions.items()}
    write_scan(paths["scan"], paths["handbook"])
    questions["scan"] = questions["handbook"][: options.scans]
    with vlmcli.Session(model=options.model, threads=options.threads, no_cache=True) as session:
        rows = {name: [ask(session, paths[name], one) for one in asked] for name, asked in questions.items() if asked}
        started = cpu_seconds()
        session.ask(paths["handbook"], questions["handbook"][0].text, pages="1", text_layer="off", fit="shrink")
        page_s = round(cpu_seconds() - started, 1)
    results = {name: summary(asked) for name, asked in rows.items()} | {"one_page_from_pixels_cpu_s": page_s}
    print(json.dumps(results))
    save("document_questions", results | {"part": options.part, "every": options.every, "questions": rows})


if __name__ == "__main__":
    main()
