"""Predicted time against measured time, and what a question costs beyond the model's work under --keep-alive.

Every prediction is made before any of the timed runs: once on a machine where nothing has run, and once after a single
run of another model. The large models have random weights, so every answer has a set length.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import VLMCLI, Measurement, measure, save
from benchmarks.shapes import files_of
from vlmcli.models.store import pull
from vlmcli.sample import draw_sample

_KEPT_ROUNDS = 5


class Machine:
    """A home of its own, which starts without rates or a cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(self, *arguments: object) -> Measurement:
        run = measure([*VLMCLI, *arguments], {"VLMCLI_HOME": str(self.folder), "VLMCLI_PROFILE_DIR": ""}, None)
        if run.code:
            raise SystemExit(f"{arguments} exited {run.code}: {run.err[-2000:]}")
        return run

    def picture(self, name: str, size: tuple[int, int]) -> Path:
        """No two are alike, in any tile."""
        path = self.folder / f"{name}.jpg"
        path.parent.mkdir(exist_ok=True)
        draw_sample().resize(size).rotate(1 + len(list(self.folder.rglob("*.jpg")))).save(path)
        return path

    def predicted(self, command: str, line: list[object]) -> float:
        if command == "batch":  # Only the summary counts the start.
            value, unit = self("plan", *line).out.split("time     about ")[1].split()[:2]
            return float(value) * {"s": 1, "min": 60}[unit]
        return json.loads(self("plan", *line, "--json").out)["estimated_seconds"]


def answer_of(tokens: int) -> list[object]:
    return ["-p", "What is this?", "-n", tokens, "--ignore-eos"]


def predictions(machine: Machine, models: dict[str, Path]) -> dict[str, object]:
    small, usual, qwen, gemma = (["-m", path] for path in models.values())
    photo = machine.picture("photo", (1024, 768))
    for number in range(4):
        machine.picture(f"folder/{number}", (512, 384))
    cases = {
        "smolvlm-500m": ("run", [photo, *usual, *answer_of(48)]),
        "smolvlm-500m, one thread": ("run", [machine.picture("small", (512, 384)), *usual, *answer_of(48), "-t", 1]),
        "smolvlm-500m, a folder of 4": ("batch", [machine.folder / "folder", *usual, *answer_of(32)]),
        "qwen3.5-2b": ("run", [photo, *qwen, *answer_of(48)]),
        "gemma-4-e2b": ("run", [photo, *gemma, *answer_of(48)]),
    }
    before = {name: machine.predicted(*case) for name, case in cases.items()}
    first = [photo, *small, *answer_of(48)]
    machine.predicted("run", first)
    machine("run", *first)
    after = {name: machine.predicted(*case) for name, case in cases.items()}
    rows: dict[str, object] = {}
    for name, (command, line) in cases.items():
        output = ["-o", machine.folder / "results.jsonl"] if command == "batch" else []
        seconds = machine(command, *line, *output).seconds
        ratios = {"before_any_run": before[name] / seconds, "after_another_model": after[name] / seconds}
        rows[name] = {"seconds": round(seconds, 2), "predicted_over_measured": rounded(ratios)}
    timed = machine("run", machine.picture("phone", (4000, 3000)), *qwen, *answer_of(48), "--time", "15s", "--json")
    (image,) = json.loads(timed.out)["images"]
    rows["qwen3.5-2b, 12 megapixels, --time 15s"] = {"seconds": round(timed.seconds, 2), "tokens": image["tokens"]}
    return rows


def kept_overhead(machine: Machine, name: str, model: Path) -> dict[str, float]:
    """The command's time less encoding, prefill and decoding, for new questions about one picture."""
    line = ["run", machine.picture(f"kept-{name}", (640, 480)), "-m", model, "-n", 2, "--ignore-eos", "--json"]

    def overhead(*more: object) -> float:
        run = machine(*line, *more)
        timings = json.loads(run.out)["timings"]
        return run.seconds - timings["encode_s"] - timings["prefill_s"] - timings["decode_s"]

    fresh = overhead()
    try:
        overhead("--keep-alive", "1m")
        kept = [overhead("-p", f"Is it number {number}?") for number in range(_KEPT_ROUNDS)]
    finally:
        machine("run", "--keep-alive", 0)
    return rounded({"fresh": fresh, "kept_median": median(kept), "kept_max": max(kept), "target": 0.3})


def rounded(values: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 2) for name, value in values.items()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    models = {name: pull(name).model for name in ("smolvlm-256m", "smolvlm-500m")}
    models |= {name: files_of(name).model for name in ("qwen3.5-2b", "gemma-4-e2b")}
    for path in (file for model in models.values() for file in model.parent.glob("*.gguf")):
        with path.open("rb") as file:  # A prediction is for files that the system has cached.
            while file.read(1 << 24):
                pass
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder))
        results = {
            "predictions": predictions(machine, models),
            "overhead_seconds": {name: kept_overhead(machine, name, models[name]) for name in list(models)[1:3]},
        }
    print(json.dumps(results, indent=1))
    save("timing", results)


if __name__ == "__main__":
    main()
