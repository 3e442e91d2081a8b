"""Predicted against measured peak memory, over families, shapes, weight types, sizes, flash attention and contexts.

Every run is the real program on the real engine, measured from outside. The models have random weights and few
layers, which is enough because layers reuse one buffer. `--seed` draws another set of cases.
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import sys
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.measure import RESULTS, VLMCLI, WORK, measure, save
from tests.kit import FAMILIES, make_pair
from vlmcli.units import MIB

_WEIGHTS = ("F16", "Q8_0", "Q4_K")
_SIZES = ((320, 240), (640, 480), (900, 1200), (1600, 1000), (2592, 1944), (4132, 5858))
_ENCODERS = ((256, 4, 1024), (256, 8, 512), (512, 8, 1024), (256, 2, 2048))  # Width, heads, feed-forward.
_MODELS = (  # Width, heads, KV heads, feed-forward, layers, vocabulary.
    (256, 4, 2, 1024, 4, 32000),
    (512, 8, 8, 1024, 2, 152064),
    (1024, 8, 2, 2816, 2, 8192),
    (768, 12, 4, 2048, 2, 49280),
)
_DYNAMIC = ("qwen2vl", "qwen25vl", "qwen3vl", "pixtral", "mistral3")


def draw_case(family: str, index: int, dice: random.Random) -> dict:
    limited = family in _DYNAMIC and index % 2 == 0
    return {
        "family": family,
        "weights": _WEIGHTS[index % len(_WEIGHTS)],
        "encoder": dice.choice(_ENCODERS),
        "model": dice.choice(_MODELS),
        "size": dice.choice(_SIZES[3:] if limited else _SIZES),
        "format": dice.choice(("png", "jpg")),
        "flash": "off" if limited else dice.choice(("on", "off")),
        "context": dice.choice((None, None, 8192, 16384)),
        "extra_mib": dice.randrange(40, 240) if limited else None,  # The budget, beyond the least that works.
    }


def command_for(case: dict, folder: Path) -> list[object]:
    (width, heads, feed_forward), weights = case["encoder"], case["weights"]
    vision = {"width": width, "heads": heads, "feed_forward": feed_forward, "weights": weights}
    text = dict(zip(("width", "heads", "kv_heads", "feed_forward", "layers", "vocabulary"), case["model"], strict=True))
    files = make_pair(folder, case["family"], text=text | {"weights": weights, "window": 1024}, vision=vision)
    image = WORK / "{}x{}.{}".format(*case["size"], case["format"])
    if not image.exists():
        Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB").resize(case["size"]).save(image)
    options = [image, *files.flags, "-p", "Describe it.", "-n", 4, "-fa", case["flash"], "--json", "--no-cache"]
    options += ["-c", case["context"]] if case["context"] else []
    if case["extra_mib"] is None:
        return [*options, "--image-max-tokens", 1200]  # Keeps the run short.
    refusal = json.loads(measure([*VLMCLI, "plan", *options, "--ram", "1M"], interval=None).out)["error"]["message"]
    least = int(refusal.split("--ram ")[1].split("M")[0])
    return [*options, "--ram", f"{least + case['extra_mib']}M"]


def run_case(case: dict, threads: list[str]) -> dict:
    folder = WORK / "memory"
    run = measure([*VLMCLI, "run", *command_for(case, folder), *threads])
    shutil.rmtree(folder)
    if run.code != 0:
        raise SystemExit(f"{case} failed: {run.err}")
    record = json.loads(run.out)
    memory = record["memory"]
    return case | {
        "predicted": memory["estimated_ram_bytes"],
        "measured": run.peak_bytes,
        "budget": memory["budget_ram_bytes"] if case["extra_mib"] else None,
        "limited": record["images"][0]["limited_by"] == "memory",
        "attempts": record["attempts"],
        "phase": max(memory["phases"], key=memory["phases"].get),
    }


def summarise(runs: list[dict]) -> dict:
    errors = [run["predicted"] / run["measured"] - 1 for run in runs]
    limited = [run["measured"] / run["budget"] for run in runs if run["limited"]]
    too_low = [run for run in runs if run["measured"] - run["predicted"] > max(0.02 * run["measured"], 8 * MIB)]
    summary = {
        "runs": len(runs),
        "median_error": round(median(map(abs, errors)), 4),
        "lowest_error": round(min(errors), 4),
        "highest_error": round(max(errors), 4),
        "too_low": len(too_low),
        "over_budget": sum(run["measured"] > run["budget"] for run in runs if run["budget"]),
        "retried": sum(run["attempts"] > 1 for run in runs),
        "limited_by_memory": len(limited),
        "least_budget_used": round(min(limited, default=1), 4),
    }
    faults = summary["too_low"] + summary["over_budget"] + summary["retried"]
    met = summary["median_error"] <= 0.05 and summary["highest_error"] <= 0.15 and summary["least_budget_used"] >= 0.8
    return summary | {"targets_met": met and not faults}


def plot(runs: list[dict]) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 5), layout="constrained")
    top = 1.05 * max(run["predicted"] for run in runs) / MIB
    axes.fill_between((0, top), (0, 0.98 * top), (0, 1.15 * top), color="0.9", label="2% under to 15% over")
    axes.plot((0, top), (0, top), color="0.4", linewidth=0.8)
    for weights in _WEIGHTS:
        own = [run for run in runs if run["weights"] == weights]
        axes.scatter([run["measured"] / MIB for run in own], [run["predicted"] / MIB for run in own], 14, label=weights)
    axes.set(xlabel="measured peak (MiB)", ylabel="predicted peak (MiB)", xlim=(0, top), ylim=(0, top))
    axes.legend()
    figure.savefig(RESULTS / "memory.svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs-per-family", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads")
    parser.add_argument("--no-save", action="store_true")
    arguments = parser.parse_args()
    dice, runs = random.Random(arguments.seed), []
    WORK.mkdir(exist_ok=True)
    for index in range(arguments.runs_per_family):
        for offset, family in enumerate(family for family in FAMILIES if family != "lfm2"):
            run = run_case(draw_case(family, index + offset, dice), ["-t", arguments.threads] * bool(arguments.threads))
            runs.append(run)
            sizes = f"{run['predicted'] / MIB:.0f} MiB predicted, {run['measured'] / MIB:.0f} measured"
            print(
                f"{sizes}: {' '.join(str(run[key]) for key in run if key not in ('predicted', 'measured'))}", flush=True
            )
    summary = summarise(runs)
    print(json.dumps(summary, indent=1))
    if not arguments.no_save:
        save("memory", {"seed": arguments.seed, "summary": summary, "runs": runs})
        plot(runs)
    sys.exit(not summary["targets_met"])


if __name__ == "__main__":
    main()
