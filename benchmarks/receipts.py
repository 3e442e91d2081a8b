"""Values right, and how well confidence tells the wrong ones, on a folder of receipts with a fields.csv.

The file has the columns image, company, date and total. Each value is compared whole, apart from case, white space,
punctuation and the currency.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
from datetime import date, datetime
from pathlib import Path

import vlmcli
from benchmarks.measure import save

FIELDS = "company,date:date,total:number"
_DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d-%b-%Y", "%d %b %Y", "%Y/%m/%d")


def letters(value: object) -> str:
    return re.sub(r"[\W_]", "", str(value).casefold())


def day_of(text: object) -> date | None:
    """The labels are as printed, and these receipts print the day first."""
    for pattern in _DATE_FORMATS:
        try:
            return datetime.strptime(str(text), pattern).date()
        except ValueError:
            continue
    return None


def is_right(name: str, value: object, label: str) -> bool:
    if name == "total":
        return value == float(re.sub(r"[^\d.]", "", label))
    return letters(value) == letters(label) or (name == "date" and day_of(value) == (day_of(label) or False))


def roc_area(rows: list[dict]) -> float | None:
    """The chance that a right value has more confidence than a wrong one."""
    right, wrong = ([row["confidence"] for row in rows if row["right"] == side] for side in (True, False))
    pairs = [(one > other) + (one == other) / 2 for one in right for other in wrong]
    return round(sum(pairs) / len(pairs), 3) if pairs else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with (options.folder / "fields.csv").open(encoding="utf-8", newline="") as file:
        labels = list(csv.DictReader(file))
    rows = []
    with vlmcli.Session(model=options.model, threads=options.threads) as session:
        for label in labels:
            record = session.ask(options.folder / label["image"], fields=FIELDS)
            for name, value in record.data.items():
                right, confidence = is_right(name, value, label[name]), record.confidence[name]
                rows.append({"image": label["image"], "field": name, "right": right, "confidence": confidence})
                print(label["image"], name, "right" if right else "WRONG", confidence, repr(value), flush=True)
    summary = {
        "right": {name: sum(row["right"] for row in rows if row["field"] == name) for name in record.data},
        "receipts": len(labels),
        "share_right": round(sum(row["right"] for row in rows) / len(rows), 3),
        "roc_area": roc_area(rows),
    }
    print(json.dumps(summary))
    save("receipts", summary | {"values": rows})


if __name__ == "__main__":
    main()
