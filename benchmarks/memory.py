"""Predicted against measured peak memory, over families, shapes, weight types, sizes, flash attention and contexts.

Every run is the real program on the real engine, measured from outside. Most models have random weights and few
layers, which is enough because layers reuse one buffer; those in `_REAL` come from the store. `--seed` draws others.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.measure import RESULTS, VLMCLI, WORK, measure, save
from tests.kit import FAMILIES, lora_for, make_pair, text_model
from vlmcli.system.units import MIB

_WEIGHTS = ("F16", "Q8_0", "Q4_K")
_SIZES = ((320, 240), (640, 480), (900, 1200), (1600, 1000), (2592, 1944), (4132, 5858))
_ENCODERS = ((256, 4, 1024), (256, 8, 512), (512, 8, 1024), (256, 2, 2048))  # Width, heads, feed-forward.
_MODELS = (  # Width, heads, KV heads, feed-forward, layers, vocabulary.
    (256, 4, 2, 1024, 4, 32000),
    (512, 8, 8, 1024, 2, 152064),
    (1024, 8, 2, 2816, 2, 8192),
    (768, 12, 4, 2048, 2, 49280),
)
_REAL = ("smolvlm-256m", "smolvlm-500m", "smolvlm2-500m", "granite-docling-258m")
_DYNAMIC = "qwen2vl qwen25vl qwen3vl pixtral mistral3 gemma4 qwen35 qwen3moe paddleocr glmocr dotsocr".split()  # noqa: SIM905
_INTERVAL = 0.004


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
        "cache_type": dice.choice(("f16", "f16", "q8_0")),
        "lora": dice.random() < 0.15,
        "extra_mib": dice.randrange(40, 240) if limited else None,  # The budget, beyond the least that works.
    }


def real_case(name: str, index: int, dice: random.Random) -> dict:
    sizes = _SIZES[:2] if index % 2 else _SIZES[2:]
    case = {"family": name, "weights": "real", "size": dice.choice(sizes), "format": "jpg", "extra_mib": None}
    return case | {"flash": "on", "context": dice.choice((None, 8192)), "cache_type": "f16"}


def image_for(case: dict) -> Path:
    path = WORK / "{}x{}.{}".format(*case["size"], case["format"])
    if not path.exists():
        Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB").resize(case["size"]).save(path)
    return path


def model_options(case: dict, folder: Path) -> list[object]:
    if case["weights"] == "real":
        return ["-m", case["family"]]
    (width, heads, feed_forward), weights = case["encoder"], case["weights"]
    vision = {"width": width, "heads": heads, "feed_forward": feed_forward, "weights": weights}
    text = dict(zip(("width", "heads", "kv_heads", "feed_forward", "layers", "vocabulary"), case["model"], strict=True))
    text |= {"weights": weights, "window": 1024}
    flags = make_pair(folder, case["family"], text=text, vision=vision).flags
    if case["lora"]:
        flags += ["--lora", lora_for(text_model(FAMILIES[case["family"]], **text), 32).write(folder / "lora.gguf")]
    return flags


def command_for(case: dict, folder: Path) -> list[object]:
    image = image_for(case)
    options = [
        image,
        *model_options(case, folder),
        "-p",
        "Describe it.",
        "-n",
        4,
        "-fa",
        case["flash"],
        "--json",
        "--no-cache",
    ]
    options += ["-c", case["context"]] if case["context"] else []
    options += ["-ctk", case["cache_type"], "-ctv", case["cache_type"] if case["flash"] == "on" else "f16"]
    if case["extra_mib"] is None:  # The cap keeps the run short. One of Gemma 4's tokens is nine patches.
        return [*options, "--image-max-tokens", 400 if case["family"] in ("gemma4", *_REAL) else 1200]
    refusal = json.loads(measure([*VLMCLI, "plan", *options, "--ram", "1M"], interval=None).out)["error"]["message"]
    least = int(refusal.split("--ram ")[1].split("M")[0])
    return [*options, "--ram", f"{least + case['extra_mib']}M"]


def run_case(case: dict, threads: list[str]) -> dict:
    folder = Path(tempfile.mkdtemp(dir=WORK))
    options = [*command_for(case, folder), *threads]
    run = measure([*VLMCLI, "run", *options], interval=_INTERVAL)
    planned = measure([*VLMCLI, "plan", *options], interval=None)
    shutil.rmtree(folder, ignore_errors=True)
    if run.code != 0:
        raise SystemExit(f"{case} failed: {run.err}")
    record = json.loads(run.out)
    memory = record["memory"]
    return case | {
        "predicted": memory["estimated_ram_bytes"],
        "measured": run.peak_bytes,
        "budget": memory["budget_ram_bytes"] if case["extra_mib"] else None,
        "limited": record["images"][0]["limited_by"] == "memory",
        "planned_tokens": json.loads(planned.out)["images"][0]["tokens"],
        "tokens": record["images"][0]["tokens"],
        "attempts": record["attempts"],
        "parts": memory["parts"],
        "reported": memory["peak_ram_bytes"],
        "phase": max(memory["phases"], key=memory["phases"].get),
    }


def summarise(runs: list[dict]) -> dict:
    errors = [run["predicted"] / run["measured"] - 1 for run in runs]
    limited = [run["measured"] / run["budget"] for run in runs if run["limited"]]
    summary = {
        "runs": len(runs),
        "median_error": round(median(map(abs, errors)), 4),
        "lowest_error": round(min(errors), 4),
        "highest_error": round(max(errors), 4),
        "too_low": sum(error < 0 for error in errors),
        "wrong_tokens": sum(run["tokens"] != run["planned_tokens"] for run in runs),
        "over_budget": sum(run["measured"] > run["budget"] for run in runs if run["budget"]),
        "retried": sum(run["attempts"] > 1 for run in runs),
        "limited_by_memory": len(limited),
        "least_budget_used": round(min(limited, default=1), 4),
    }
    faults = summary["too_low"] + summary["wrong_tokens"] + summary["over_budget"] + summary["retried"]
    met = summary["median_error"] <= 0.03 and summary["highest_error"] <= 0.12 and summary["least_budget_used"] >= 0.9
    return summary | {"targets_met": met and not faults}


def plot(runs: list[dict]) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 5), layout="constrained")
    top = 1.05 * max(run["predicted"] for run in runs) / MIB
    axes.fill_between((0, top), (0, top), (0, 1.12 * top), color="0.9", label="up to 12% over")
    axes.plot((0, top), (0, top), color="0.4", linewidth=0.8)
    for weights in (*_WEIGHTS, "real"):
        own = [run for run in runs if run["weights"] == weights]
        axes.scatter([run["measured"] / MIB for run in own], [run["predicted"] / MIB for run in own], 14, label=weights)
    axes.set(xlabel="measured peak (MiB)", ylabel="predicted peak (MiB)", xlim=(0, top), ylim=(0, top))
    axes.legend()
    figure.savefig(RESULTS / "memory.svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs-per-family", type=int, default=1)
    parser.add_argument("--seed", type=int, default=4)
    parser.add_argument("--threads")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--families", nargs="+", default=[*FAMILIES, *_REAL])
    parser.add_argument("--no-save", action="store_true")
    arguments = parser.parse_args()
    dice, runs = random.Random(arguments.seed), []
    WORK.mkdir(exist_ok=True)
    # A first run makes the profile, and that counts too.
    shutil.rmtree(WORK / "profiles", ignore_errors=True)
    os.environ["VLMCLI_PROFILE_DIR"] = str(WORK / "profiles")
    cases = [
        (real_case if family in _REAL else draw_case)(family, index + offset, dice)
        for index in range(arguments.runs_per_family)
        for offset, family in enumerate(arguments.families)
    ]
    for case in cases:
        image_for(case)
    with ProcessPoolExecutor(arguments.jobs) as pool:  # Threads would hold up each other's sampling.
        for run in pool.map(partial(run_case, threads=["-t", arguments.threads] * bool(arguments.threads)), cases):
            runs.append(run)
            shown = " ".join(str(run[key]) for key in run if key not in ("predicted", "measured", "parts"))
            print(
                f"{run['predicted'] / run['measured'] - 1:+.1%} of {run['measured'] / MIB:.0f} MiB: {shown}", flush=True
            )
    summary = summarise(runs)
    print(json.dumps(summary, indent=1))
    if not arguments.no_save:
        save("memory", {"seed": arguments.seed, "summary": summary, "runs": runs})
        plot(runs)
    sys.exit(not summary["targets_met"])


if __name__ == "__main__":
    main()
