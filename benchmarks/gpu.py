"""On a GPU: a first answer, planned against measured VRAM, and time against llama-mtmd-cli, for `make test-gpu`.

VRAM is the rise in what NVIDIA's driver reports for the card, so nothing else may use it meanwhile. On other GPUs the
plan is only checked to cover the allocations in the engine's log, which leave out the driver's own.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks import peers
from benchmarks.gpu_models import PUBLISHED, model_files
from benchmarks.measure import VLMCLI, WORK, Measurement, measure, save
from tests.kit import make_pair, scripted_model
from vlmcli.machine.gpus import nvidia_used_bytes
from vlmcli.system.units import MIB

_PHOTO, _PAGE = (640, 480), (1240, 1754)
_MEMORY_CASES = {
    "smolvlm-500m": [(_PHOTO, ""), (_PAGE, "--detail high"), (_PHOTO, "-ngl 16")],
    "qwen3-vl-2b": [(_PHOTO, ""), (_PAGE, "--detail high"), (_PAGE, "-fa off -c 16384")],
    "qwen2.5-vl-3b": [(_PHOTO, ""), (_PAGE, "--detail high"), (_PAGE, "--detail high --vram 3G")],
    "gemma-3-4b": [(_PHOTO, ""), (_PHOTO, "-c 32768"), (_PHOTO, "-fa off")],
    "qwen2-vl-7b": [(_PHOTO, ""), ((4132, 5858), "--detail high"), (_PAGE, "--vram 4G")],
    "tiny": [((224, 168), ""), ((224, 168), "-ngl 1 -fa off")],
}
_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_MOST_ERROR = 0.05
_ANSWER_TOKENS = 256
_WORD = "Ready"


def picture(size: tuple[int, int]) -> Path:
    """New grain makes every tile differ, so that none is saved for being like another."""
    path = WORK / "gpu" / "{}x{}.jpg".format(*size)
    Image.effect_noise(size, 40).convert("RGB").save(path)
    return path


def run(command: list[object], **env: str) -> Measurement:
    with tempfile.TemporaryDirectory() as empty:
        done = measure(command, {"VLMCLI_HOME": empty, **env}, interval=None)
    if done.code != 0:
        raise SystemExit(f"{' '.join(map(str, command))} exited {done.code}: {done.err[-2000:]}")
    return done


def with_peak_vram(command: list[object]) -> tuple[Measurement, int]:
    idle = peak = sum(nvidia_used_bytes().values())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, command, GGML_VK_MEMORY_LOGGER="1")
        while not running.done():
            peak = max(peak, sum(nvidia_used_bytes().values()))
            time.sleep(0.002)
    deadline = time.monotonic() + 5
    while sum(nvidia_used_bytes().values()) > idle and time.monotonic() < deadline:  # The driver cleans up late.
        time.sleep(0.01)
    return running.result(), peak - idle


def logged_bytes(log: str, device: str) -> int:
    """Vulkan keeps a running total of all that it allocates. The others name only the language model's buffers."""
    totals = [float(size) * _UNITS[unit] for size, unit in re.findall(r"Total device: ([\d.]+) (\w+)", log)]
    buffers = dict(re.findall(rf"(\w+: +{device}(?:\[.*\])? +\w+) buffer size = +([\d.]+) MiB", log))
    return round(max(totals, default=sum(map(float, buffers.values())) * MIB))


def memory_case(model: str, size: tuple[int, int], flags: str, device: dict) -> dict:
    line = ["run", picture(size), *model_files(model).flags, "-p", "Describe it.", "-n", 16, "--ignore-eos"]
    done, peak = with_peak_vram([*VLMCLI, *line, *flags.split(), "--json", "-v"])
    record = json.loads(done.out)
    memory = record["memory"]
    return {
        "case": "{} {}x{} {}".format(model, *size, flags).strip(),
        "planned": memory["estimated_vram_bytes"],
        "measured": peak or logged_bytes(done.err, device["name"]),
        "gauge": "driver" if peak else "log",
        "parts": memory["vram_parts"],
        "planned_ram": memory["estimated_ram_bytes"],
        "measured_ram": memory["peak_ram_bytes"],
        "gpu_layers": record["model"]["gpu_layers"],
        "image_tokens": record["images"][0]["tokens"],
        "attempts": record["attempts"],
    }


def compare_memory(models: list[str], device: dict, _: int) -> tuple[list[dict], bool]:
    rows, met = [], True
    for model in models:
        for size, flags in _MEMORY_CASES[model]:
            row = memory_case(model, size, flags, device)
            error = row["planned"] / row["measured"] - 1
            met &= error >= 0 and (error <= _MOST_ERROR or row["gauge"] == "log") and row["attempts"] == 1
            sizes = (row[name] / MIB for name in ("planned", "measured", "planned_ram", "measured_ram"))
            text = "VRAM {:.0f} planned, {:.0f} measured; RAM {:.0f}, {:.0f} MiB".format(*sizes)
            print(f"{error:+6.1%} {text}: {row['case']}", flush=True)
            rows.append(row | {"error": round(error, 4)})
    return rows, met


def compare_speed(models: list[str], device: dict, rounds: int) -> tuple[list[dict], bool]:
    """Whole commands, in turns, with the same files, the same line and all of the image's detail.

    Every round has a new image. The first is not counted: in it vlmcli measures the model's profile, once.
    """
    rows = []
    for model in models:
        ours, theirs = [], []
        line = [*model_files(model).flags, "-p", "Describe it.", "--temp", 0, "--ignore-eos", "-n", _ANSWER_TOKENS]
        with tempfile.TemporaryDirectory() as home:
            for _ in range(1 + rounds):
                image = ["--image", picture((224, 168) if model == "tiny" else _PAGE)]
                ours.append(run([*VLMCLI, *line, *image, "--detail", "high", "--json"], VLMCLI_HOME=home))
                theirs.append(run([peers.mtmd_cli(), *line, *image]))
        seconds, peer_seconds = ([round(one.seconds, 3) for one in side[1:]] for side in (ours, theirs))
        record, faster = json.loads(ours[-1].out), round(median(peer_seconds) / median(seconds), 3)
        rows.append({"model": model, "faster": faster, "seconds": seconds, "peer_seconds": peer_seconds})
        rows[-1] |= {"first_seconds": round(ours[0].seconds, 3), "usage": record["usage"], "timings": record["timings"]}
        print(f"{faster:.2f}x {model}: {seconds} s against {peer_seconds}; {record['timings']}", flush=True)
    return rows, all(row["faster"] >= 1 for row in rows)


def first_answer() -> None:
    """From a model that is written in a moment and knows one word, so it needs no network."""
    with tempfile.TemporaryDirectory() as folder:
        files = make_pair(Path(folder), language=scripted_model(_WORD), vision={"width": 64})
        image = Path(folder, "noise.png")
        Image.effect_noise((112, 84), 40).save(image)
        done = run([*VLMCLI, "run", image, *files.flags, "-p", "What?", "--temp", 0, "--json"])
    record = json.loads(done.out)
    text, backend, encoder = record["text"], record["model"]["backend"], record["model"]["mmproj_backend"]
    print(f"{text!r} in {done.seconds:.1f} s, with the language model on {backend} and the encoder on {encoder}.")
    if "cpu" in (backend, encoder):
        raise SystemExit(" ".join([*record["notices"], "The GPU did not do the work. `vlmcli doctor` says more."]))
    if text != _WORD:
        raise SystemExit(f"The answer should be {_WORD!r}.")


def main() -> None:
    comparisons = {"memory": compare_memory, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["answer", "models", *comparisons], help="`models` only writes their 15 GB")
    parser.add_argument("--models", nargs="+", default=PUBLISHED, choices=_MEMORY_CASES)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.what == "answer":
        first_answer()
        return
    with ProcessPoolExecutor(len(arguments.models)) as pool:
        list(pool.map(model_files, arguments.models))
    if arguments.what == "models":
        return
    devices = json.loads(run([*VLMCLI, "doctor", "--json"]).out)["devices"]
    if not devices:
        raise SystemExit("The engine sees no GPU. `vlmcli doctor` says why.")
    rows, met = comparisons[arguments.what](arguments.models, devices[-1], arguments.rounds)
    if arguments.models == PUBLISHED:
        save(f"gpu_{arguments.what}", {"device": devices[-1]["description"], "targets_met": met, "runs": rows})
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
