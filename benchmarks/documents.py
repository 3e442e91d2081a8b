"""`vlmcli read` beside a PDF's own text and `llama-mtmd-cli` with the same model: assertions met, and seconds a page.

    python -m benchmarks.documents FOLDER

FOLDER holds one-page PDFs and `assertions.jsonl`. The peer takes no PDF, so it gets each page as a picture, whose
making is not timed, and its DocTags go through vlmcli's own reader. `scan` is vlmcli on that same picture, for
the pages that have no text of their own and every third of the others.
Each run is a whole process with nothing cached. Finished runs are kept, so the benchmark can be stopped and resumed.
"""

from __future__ import annotations

import argparse
import json
import os
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks import peers
from benchmarks.documents_scoring import Assertion, is_met
from benchmarks.measure import VLMCLI, WORK, measure, save
from vlmcli.documents.blocks import with_page_number_marked
from vlmcli.documents.doctags import read_doctags
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.writers import body_of, write_pages
from vlmcli.images import as_source, is_blank, probe, render, text_layer
from vlmcli.machine import usable_cpus
from vlmcli.models import store
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.settings.tasks import task_prompt
from vlmcli.system.units import MIB

_READERS = ("peer", "pdf", "scan")
_KEPT = WORK / "documents"
_LONGEST_SIDE = 2048  # What the model's own preprocessing scales every page to.


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    others_share: float  # Of the cores' time, what other programs took. Above a few percent the timing is void.
    out: str


def picture_of(pdf: Path) -> Path:
    path, (page,) = _KEPT / f"{pdf.stem}.png", probe(as_source(pdf))
    if not path.exists():
        render(page, tuple(round(side * _LONGEST_SIDE / max(page.size)) for side in page.size)).save(path)
    return path


def run(reader: str, pdf: Path) -> Run:
    if reader == "peer":
        files, prompt = store.pull(DOCUMENT_MODEL), task_prompt("read", DOCUMENT_MODEL)
        command = [peers.mtmd_cli(), "-m", files.model, "--mmproj", files.mmproj, "--image", picture_of(pdf)]
        command += ["-p", prompt, "--temp", 0, "-n", 4096, "-c", 8192, "--no-warmup"]
    else:
        source = pdf if reader == "pdf" else picture_of(pdf)
        command = [*VLMCLI, "read", source, "--to", "json", "--ram", "600M", "--no-cache"]
    before = _others_cpu_seconds()
    done = measure([*command, "-t", usable_cpus()], interval=0.2)
    others_share = (_others_cpu_seconds() - before) / (done.seconds * usable_cpus())
    if done.code:
        raise SystemExit(f"{reader} failed on {pdf.name}:\n{done.err}")
    return Run(done.seconds, done.peak_bytes, round(others_share, 3), done.out)


def _others_cpu_seconds() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])


def markdown_of(reader: str, out: str) -> str:
    if reader == "peer":
        return to_markdown(body_of(with_page_number_marked(read_doctags(out))))
    return "".join(write_pages([json.loads(out)], "markdown", ""))


def score(assertions: list[Assertion], texts: dict[str, str]) -> dict[str, object]:
    assertions = [one for one in assertions if one["pdf"] in texts]
    met = [one for one in assertions if is_met(one, texts[one["pdf"]])]
    return {"met": len(met), "of": len(assertions), "by_kind": Counter(one["type"] for one in met)}


def summary(pdfs: list[Path], assertions: list[Assertion], runs: dict[str, dict[str, Run]]) -> dict[str, object]:
    pages = {pdf.name: probe(as_source(pdf))[0] for pdf in pdfs}
    layers = {name: text_layer(page) for name, page in pages.items()}
    # vlmcli skips a blank page, which would flatter its speed.
    printed = [name for name, page in pages.items() if not is_blank(page)]
    timed = {"pdf": [name for name in printed if layers[name].strip()], "peer": printed}
    timed["scan"] = [name for name in printed if name in runs["scan"]]
    results = {"assertions": Counter(one["type"] for one in assertions), "text_layer": score(assertions, layers)}
    for reader, done in runs.items():
        ours, theirs = (sum(which[name].seconds for name in timed[reader]) for which in (done, runs["peer"]))
        results[reader] = score(assertions, {name: markdown_of(reader, one.out) for name, one in done.items()}) | {
            "timed_pages": len(timed[reader]),
            "seconds_a_page": round(ours / len(timed[reader]), 1),
            "times_the_peer": round(theirs / ours, 2),
            "median_times_the_peer": round(median(runs["peer"][n].seconds / done[n].seconds for n in timed[reader]), 2),
            "peak_mib": round(max(one.peak_bytes for one in done.values()) / MIB),
            "most_taken_by_others": max(one.others_share for one in done.values()),
            "seconds": {name: round(one.seconds, 1) for name, one in done.items()},
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=_READERS, help="Run only this reader.")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="Start no run after this long.")
    options, started = parser.parse_args(), time.monotonic()
    assertions = list(map(json.loads, (options.folder / "assertions.jsonl").read_text().splitlines()))
    pdfs = sorted(options.folder.glob("*.pdf"))
    _KEPT.mkdir(parents=True, exist_ok=True)
    runs: dict[str, dict[str, Run]] = {reader: {} for reader in _READERS}
    born_digital = [pdf for pdf in pdfs if text_layer(probe(as_source(pdf))[0]).strip()]
    scanned, left = {*pdfs} - {*born_digital} | {*born_digital[1::3]}, 0
    for pdf in pdfs:
        for reader in _READERS if pdf in scanned else _READERS[:-1]:
            kept = _KEPT / f"{pdf.stem}.{reader}.json"
            if not kept.exists() and options.only in (None, reader) and time.monotonic() - started < options.seconds:
                done = run(reader, pdf)
                kept.write_text(json.dumps(asdict(done)))
                print(f"{reader} {pdf.name}: {done.seconds:.1f} s, others {done.others_share:.0%}", flush=True)
            if kept.exists():
                runs[reader][pdf.name] = Run(**json.loads(kept.read_text()))
            else:
                left += 1
    if left:
        raise SystemExit(f"{left} runs are left. Run this again to go on.")
    results = summary(pdfs, assertions, runs)
    print(json.dumps(results, indent=1))
    save("documents", results)


if __name__ == "__main__":
    main()
