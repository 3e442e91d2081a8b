"""Seconds of decoding for PDF pages with no draft, with the answer as its own draft, and with the page's own text.

A batch rounds differently from a single row, which can turn a near tie. So the answers are compared too, boxes aside.
"""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks.measure import save
from vlmcli.images import as_source, probe, text_layer
from vlmcli.procedures import running
from vlmcli.procedures.read.text_layer import as_draft
from vlmcli.record import Record
from vlmcli.session.request import question
from vlmcli.session.runner import Runner, Workload
from vlmcli.settings.config import load_settings

MODEL, PROMPT = "granite-docling-258m", "Convert this page to docling."


def words(record: Record) -> list[str]:
    return re.findall(r"<[^<>]+>|[^\s<]+", re.sub(r"<loc_\d+>", "", record.text or ""))


def token_ms(record: Record) -> float:
    return 1000 * record.timings.decode_s / record.usage.completion_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path, nargs="+")
    settings, rows = load_settings({"model": MODEL, "max_tokens": 700, "parallel": 1}), []
    with Runner(settings, Workload(keep_encoder_loaded=True)) as runner:
        for path in parser.parse_args().pdfs:
            page = probe(as_source(path))[0]
            drafts = {"none": None, "answer": "", "text layer": as_draft(text_layer(page))}
            asked = question([page], PROMPT, settings)
            records = {name: running.run(runner, replace(asked, draft=draft)) for name, draft in drafts.items()}
            for name, record in records.items():
                row = {
                    "page": path.name,
                    "draft": name,
                    "tokens": record.usage.completion_tokens,
                    "drafted": record.usage.drafted_tokens,
                    "token_ms": round(token_ms(record), 2),
                    "ratio": round(token_ms(records["none"]) / token_ms(record), 2),
                    "same_text": record.text == records["none"].text,
                    "same_words": round(SequenceMatcher(None, words(records["none"]), words(record), False).ratio(), 3),
                }
                print(json.dumps(row), flush=True)
                rows.append(row)
    save("drafts", {"rows": rows})


if __name__ == "__main__":
    main()
