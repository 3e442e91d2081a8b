"""`vlmcli read` beside liteparse and `llama-mtmd-cli`: assertions met, words invented and kept, and CPU seconds.

    pip install liteparse
    python -m benchmarks.documents FOLDER...

Each FOLDER holds PDFs, whose first pages are read, and perhaps `assertions.jsonl`. The words that a page holds are
those of poppler's `pdftotext`, which neither reader uses. The peer has the same model as vlmcli. It takes no PDF, so
it gets each page as a picture, whose making is not timed, and its DocTags go through vlmcli's reader. `scan` is vlmcli
on that picture. Each run is a whole process on one thread, with nothing cached. Finished runs are kept, so the slow
readers can be given a few pages with --only and --pages; they are compared on the pages that they have read.
"""

from __future__ import annotations

import argparse
import html
import json
import os
import re
import subprocess
import sys
import unicodedata
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from benchmarks import peers
from benchmarks.documents_scoring import Assertion, is_met
from benchmarks.measure import VLMCLI, WORK, measure, save
from vlmcli.documents.blocks import FURNITURE, with_page_number_marked
from vlmcli.documents.doctags import read_doctags
from vlmcli.documents.markdown_writer import to_markdown
from vlmcli.documents.writers import body_of, write_pages
from vlmcli.images import as_source, page_text, parse_pages, probe, render
from vlmcli.models import store
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.settings.tasks import task_prompt
from vlmcli.system.units import MIB

_READERS = ("pdf", "liteparse", "scan", "peer")
_KEPT = WORK / "documents"
_LONGEST_SIDE = 2048  # What the model's own preprocessing scales every page to.
_LITEPARSE = """import sys, liteparse
parser = liteparse.LiteParse(output_format="markdown", ocr_enabled=False, target_pages="1")
print(parser.parse(sys.argv[1]).text)"""
_MARKUP = re.compile(
    r"<!--.*?-->|(?<!\\)</?\w+(?: [^<>]*)?>|!\[[^\]]*\]\([^)]*\)|\]\([^)\s]*\)|\$\$.*?\$\$|^```\w*", re.M
)


@dataclass(frozen=True)
class Run:
    cpu_seconds: float
    peak_bytes: int
    out: str


def picture_of(pdf: Path) -> Path:
    path, (page,) = _KEPT / f"{pdf.stem}.png", probe(as_source(pdf), parse_pages("1"))
    if not path.exists():
        render(page, tuple(round(side * _LONGEST_SIDE / max(page.size)) for side in page.size)).save(path)
    return path


@cache
def has_text(pdf: Path) -> bool:
    return bool(page_text(probe(as_source(pdf), parse_pages("1"))[0]).lines)


def run(reader: str, pdf: Path) -> Run:
    if reader == "liteparse":
        command = [sys.executable, "-c", _LITEPARSE, pdf]
    elif reader == "peer":
        files, prompt = store.pull(DOCUMENT_MODEL), task_prompt("read", DOCUMENT_MODEL)
        command = [peers.mtmd_cli(), "-m", files.model, "--mmproj", files.mmproj, "--image", picture_of(pdf)]
        command += ["-p", prompt, "--temp", 0, "-n", 4096, "-c", 8192, "--no-warmup", "-t", 1]
    else:
        source = [pdf, "--pages", 1] if reader == "pdf" else [picture_of(pdf)]
        command = [*VLMCLI, "read", *source, "--to", "json", "--ram", "600M", "--no-cache", "-t", 1]
    before = sum(os.times()[2:4])
    done = measure(command, interval=1)
    if done.code:
        raise SystemExit(f"{reader} failed on {pdf.name}:\n{done.err}")
    return Run(round(sum(os.times()[2:4]) - before, 2), done.peak_bytes, done.out)


def markdown_of(reader: str, out: str) -> str:
    if reader == "peer":
        return to_markdown(body_of(with_page_number_marked(read_doctags(out))))
    return out if reader == "liteparse" else "".join(write_pages([json.loads(out)], "markdown", ""))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower())


def _lacking(words: list[str], others: list[str]) -> list[str]:
    """Readers differ in where they break words, so a word is there if its letters are."""
    letters, counts = "".join(others), Counter(words)
    return [word for word, count in counts.items() for _ in range(count - letters.count(word))]


def words_of(pdf: Path, reader: str, out: str) -> Counter[str]:
    """Formulas are LaTeX, and running heads are left out on purpose. Both are counted apart where they are known."""
    command = ["pdftotext", "-raw", "-l", "1", str(pdf), "-"]
    held = _words(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    written = _words(html.unescape(_MARKUP.sub(" ", markdown_of(reader, out))))
    blocks = json.loads(out)["blocks"] if reader in ("pdf", "scan") else []
    aside = _words(" ".join(block["text"] for block in blocks if block["kind"] in (*FURNITURE, "formula")))
    invented, lost = _lacking(sorted(set(written)), held), _lacking(held, written + aside)
    if reader == "pdf" and invented + lost:
        print(f"{pdf.name}: invented {invented}, lost {lost}", file=sys.stderr)
    return Counter(pages=1, held=len(held), invented=len(invented), lost=len(lost), in_heads_and_formulas=len(aside))


def summary(reader: str, runs: dict[str, dict[Path, Run]], assertions: list[Assertion]) -> dict[str, object]:
    done = runs[reader]
    texts = {pdf.name: markdown_of(reader, one.out) for pdf, one in done.items()}
    asked = [one for one in assertions if one["pdf"] in texts]
    met = [one for one in asked if is_met(one, texts[one["pdf"]])]
    with_text = list(filter(has_text, done))
    timed = [pdf for pdf in (with_text if reader == "pdf" else done) if pdf in runs["peer"]]
    theirs, ours = (sum(which[pdf].cpu_seconds for pdf in timed) for which in (runs["peer"], done))
    return {
        "met": len(met),
        "of": len(asked),
        "by_kind": Counter(one["type"] for one in met),
        "words": sum((words_of(pdf, reader, done[pdf].out) for pdf in with_text), Counter()),
        "pages_beside_the_peer": len(timed),
        "times_the_peer": round(theirs / ours, 1) if timed else None,
        "peak_mib": round(max(one.peak_bytes for one in done.values()) / MIB),
        "cpu_seconds": {pdf.name: one.cpu_seconds for pdf, one in done.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", choices=_READERS, nargs="*", default=_READERS, help="Run only these readers.")
    parser.add_argument("--pages", default="", help="Run only on files whose names match this regular expression.")
    parser.add_argument("--name", default="documents", help="Of the results file.")
    options = parser.parse_args()
    lists = [path for folder in options.folders for path in folder.glob("assertions.jsonl")]
    assertions = [json.loads(line) for path in lists for line in path.read_text().splitlines()]
    _KEPT.mkdir(parents=True, exist_ok=True)
    runs: dict[str, dict[Path, Run]] = {reader: {} for reader in _READERS}
    for reader in _READERS:
        for pdf in (pdf for folder in options.folders for pdf in sorted(folder.glob("*.pdf"))):
            kept = _KEPT / f"{pdf.stem}.{reader}.json"
            if not kept.exists() and reader in options.only and re.search(options.pages, pdf.name):
                kept.write_text(json.dumps(asdict(done := run(reader, pdf))))
                print(f"{reader} {pdf.name}: {done.cpu_seconds:.1f} s", flush=True)
            if kept.exists():
                runs[reader][pdf] = Run(**json.loads(kept.read_text()))
    results = {reader: summary(reader, runs, assertions) for reader in _READERS if runs[reader]}
    print(json.dumps(results, indent=1))
    save(options.name, results)


if __name__ == "__main__":
    main()
