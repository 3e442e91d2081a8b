"""Seconds of decoding for PDF pages with no draft, with the answer as its own draft, and with the page's own text."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import RESULTS
from vlmcli.config import load_settings
from vlmcli.documents.text_layer import as_draft
from vlmcli.images import as_source, probe, text_layer
from vlmcli.session.request import question
from vlmcli.session.runner import Runner, Workload

MODEL, PROMPT = "granite-docling-258m", "Convert this page to docling."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path, nargs="+")
    settings, rows = load_settings({"model": MODEL, "max_tokens": 3000, "parallel": 1}), []
    with Runner(settings, Workload(lasting=True)) as runner:
        for path in parser.parse_args().pdfs:
            page = probe(as_source(path))[0]
            drafts = {"none": None, "answer": "", "text layer": as_draft(text_layer(page))}
            asked = question([page], PROMPT, settings)
            records = {name: runner.run(replace(asked, draft=draft)) for name, draft in drafts.items()}
            for name, record in records.items():
                row = {
                    "page": path.name,
                    "draft": name,
                    "tokens": record.usage.completion_tokens,
                    "drafted": record.usage.drafted_tokens,
                    "decode_s": record.timings.decode_s,
                    "ratio": round(records["none"].timings.decode_s / record.timings.decode_s, 2),
                    "same_text": record.text == records["none"].text,
                }
                print(json.dumps(row), flush=True)
                rows.append(row)
    (RESULTS / "drafts.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
