"""Values right, and how well confidence tells the wrong ones, on a folder of receipts or invoices with a fields.csv.

The file's first column names the document, and each other is a field. Each value is compared whole, apart from case,
white space, punctuation and an amount's currency. `right` also accepts a company with or without its legal form, and a
sign such as $ for a currency that has it; `exact` does not. Empty the cache first for the time to count.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
from datetime import date, datetime
from pathlib import Path

import vlmcli
from benchmarks.measure import cpu_seconds, save

TYPES = {"date": "date", "due date": "date", "total": "number", "tax": "number", "currency": "currency"}
SURE = 0.8
_DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d-%b-%Y", "%d %b %Y", "%Y/%m/%d")


def letters(value: object) -> str:
    return re.sub(r"[\W_]", "", str(value).casefold())


def day_of(text: object) -> date | None:
    """The labels are ISO 8601, or as printed on receipts that put the day first."""
    for pattern in _DATE_FORMATS:
        try:
            return datetime.strptime(str(text), pattern).date()
        except ValueError:
            continue
    return None


def is_exact(name: str, value: object, label: str) -> bool:
    if not label:
        return value is None
    if TYPES.get(name) == "number":
        return value == float(re.sub(r"[^\d.-]", "", label))
    return letters(value) == letters(label) or (TYPES.get(name) == "date" and day_of(value) == (day_of(label) or False))


def is_right(name: str, value: object, label: str) -> bool:
    if name == "vendor" and letters(re.sub(r",? (SARL|Inc\.?|Ltd\.?|GmbH|AG)$", "", str(value))) == letters(label):
        return True
    return is_exact(name, value, label) or (name == "currency" and (value, label[2:]) == ("$", "D"))


def roc_area(rows: list[dict]) -> float | None:
    """The chance that a right value has more confidence than a wrong one."""
    right, wrong = ([row["confidence"] for row in rows if row["right"] == side] for side in (True, False))
    pairs = [(one > other) + (one == other) / 2 for one in right for other in wrong]
    return round(sum(pairs) / len(pairs), 3) if pairs else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="Leave out this many first rows, such as those tuned on.")
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with (options.folder / "fields.csv").open(encoding="utf-8", newline="") as file:
        (_, *names), *documents = csv.reader(file)
    fields = [f"{name}:{TYPES.get(name, 'text')}" for name in names]
    documents, rows, started = documents[options.skip :], [], cpu_seconds()
    with vlmcli.Session(model=options.model, threads=options.threads) as session:
        for document, *labels in documents:
            record = session.ask(options.folder / document, fields=fields, together=True)
            for (name, value), label in zip(record.data.items(), labels, strict=True):
                marks = {"right": is_right(name, value, label), "exact": is_exact(name, value, label)}
                rows.append({"document": document, "field": name, **marks, "confidence": record.confidence[name]})
                print(
                    document,
                    name,
                    "right" if marks["right"] else "WRONG",
                    rows[-1]["confidence"],
                    repr(value),
                    flush=True,
                )
        seconds = cpu_seconds() - started
    sure = [row["right"] for row in rows if row["confidence"] >= SURE]
    summary = {
        "documents": len(documents),
        "right": {name: sum(row["right"] for row in rows if row["field"] == name) for name in names},
        **{f"share_{mark}": round(sum(row[mark] for row in rows) / len(rows), 3) for mark in ("right", "exact")},
        "sure": {"values": len(sure), "right": sum(sure), "of": len(rows)},
        "roc_area": roc_area(rows),
        "cpu_seconds_each": round(seconds / len(documents), 1),
    }
    print(json.dumps(summary))
    save(f"fields-{options.folder.name}", summary | {"values": rows})


if __name__ == "__main__":
    main()
