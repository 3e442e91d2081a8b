"""What a new question costs in `vlmcli find`, against the first, on photos that it has seen.

Usage: python -m benchmarks.find FOLDER [COUNT] [FLAG...]. A folder of fewer photos is filled up with mirrored copies.
"""

from __future__ import annotations

import json
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.measure import VLMCLI, measure, save
from vlmcli.system.paths import models_dir
from vlmcli.system.units import MIB

_QUESTIONS = ("Is there a truck?", "Is there a person?", "Was this taken outdoors?")


def write_photos(originals: list[Path], folder: Path, count: int) -> None:
    if 2 * len(originals) < count:
        raise SystemExit(f"{count} different photos need {-(-count // 2)} originals.")
    folder.mkdir()
    for original in originals[:count]:
        shutil.copyfile(original, folder / original.name)
    for original in originals[: max(0, count - len(originals))]:
        ImageOps.mirror(Image.open(original)).save(folder / f"mirrored-{original.name}", quality=90)


def ask(folder: Path, question: str, flags: list[str]) -> dict[str, object]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = measure([*VLMCLI, "find", folder, "-p", question, "--json", "--min-probability", 0, *flags], interval=None)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.code:
        raise SystemExit(result.err)
    records = list(map(json.loads, result.out.splitlines()))
    return {
        "question": question,
        "photos": len(records),
        "yes": sum(record["probability"] >= 0.5 for record in records),
        "seconds": round(result.seconds, 2),
        "cpu_seconds": round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 2),
        **{name: sum(record["usage"][name] for record in records) for name in ("prompt_tokens", "cached_tokens")},
        **{name: round(sum(record["timings"][name] for record in records), 2) for name in ("encode_s", "prefill_s")},
        "kernels": records[0]["model"]["kernels"],
    }


def main(originals: str, count: str = "100", *flags: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "models").symlink_to(models_dir())  # The user's models, and a cache that is empty.
        os.environ["VLMCLI_HOME"] = name
        write_photos(sorted(Path(originals).glob("*.jp*g")), work / "photos", int(count))
        runs = [ask(work / "photos", question, list(flags)) for question in _QUESTIONS]
        cache_mib = round(sum(entry.stat().st_size for entry in (work / "cache").rglob("*")) / MIB)
    results = {"flags": flags, "runs": runs, "cache_mib": cache_mib}
    save("find", results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
