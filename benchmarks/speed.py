"""Whole-process time against llama.cpp's own tools: same files, same threads, runs interleaved.

Each part that is run replaces its own rows in results/speed.json.
"""

from __future__ import annotations

import argparse
import json
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks import peers
from benchmarks.measure import RESULTS, VLMCLI, WORK, Measurement, measure, save
from benchmarks.turns import take_turns
from tests.kit.published import qwen2_vl_7b
from vlmcli.machine import usable_cpus
from vlmcli.models.reader import read_header
from vlmcli.models.store import pull
from vlmcli.sample import draw_sample
from vlmcli.units import MIB

_QUESTION, _OTHER_QUESTION = "What does the sign say?", "What colour is the sign?"
_SCHEMA = json.dumps({"type": "array", "items": {"type": "string", "maxLength": 40}, "minItems": 300})
_TWO_TILES = (1024, 480)
_MEMORY_INTERVAL = 0.1  # Sampling more often would take CPU from the runs; their peaks last for seconds.


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": round(median(values), 3), "min": round(min(values), 3), "max": round(max(values), 3)}


def row(ours: Sequence[float], theirs: Sequence[float], target: float, **more: object) -> dict:
    ratio = round(median(theirs) / median(ours), 3)
    return {
        "seconds": spread(ours),
        "peer_seconds": spread(theirs),
        "faster": ratio,
        "target": target,
        "runs": len(ours),
        **more,
    }


def succeeded(command: Sequence[object], run: Measurement, codes: Sequence[int] = (0,)) -> Measurement:
    if run.code not in codes:
        raise SystemExit(f"{command} exited {run.code}: {run.err[-2000:]}")
    return run


def checked(command: Sequence[object], home: str | None = None) -> Measurement:
    with tempfile.TemporaryDirectory() as empty:
        return succeeded(command, measure(command, {"VLMCLI_HOME": home or empty}, _MEMORY_INTERVAL))


def seconds_in_turns(commands: Sequence[Sequence[object]], codes: Sequence[int]) -> list[float]:
    """Each has an empty cache of its own."""
    with tempfile.TemporaryDirectory() as homes:
        runs = take_turns([(command, {"VLMCLI_HOME": f"{homes}/{index}"}) for index, command in enumerate(commands)])
    return [succeeded(command, run, codes).seconds for command, run in zip(commands, runs, strict=True)]


def photo(name: str, size: tuple[int, int], word: str = "OPEN", seed: int = 0) -> Path:
    """Grain makes every tile differ, so that no tile is saved for being like another."""
    grain = Image.effect_noise(size, 20 + seed).convert("RGB")
    Image.blend(draw_sample(word).resize(size), grain, 0.15).save(WORK / name, quality=90)
    return WORK / name


def without_upscaling(files: list[object]) -> list[object]:
    """A copy of the projector under which every program sees `_TWO_TILES` as two tiles and an overview."""
    place, key = files.index("--mmproj") + 1, b"clip.vision.preproc_image_size"
    content = bytearray(Path(str(files[place])).read_bytes())
    struct.pack_into("<I", content, content.index(key) + len(key) + struct.calcsize("<I"), max(_TWO_TILES))
    (WORK / "two-tiles.gguf").write_bytes(content)
    return [*files[:place], WORK / "two-tiles.gguf", *files[place + 1 :]]


def one_question(files: list[object], arguments: argparse.Namespace) -> dict:
    image, runs = photo("photo.jpg", (640, 480)), defaultdict(list)
    for _ in range(arguments.rounds):
        line = [*files, "--image", image, "--temp", 0, "-p"]
        runs["peer"].append(checked([peers.mtmd_cli(), *line, _QUESTION]))
        runs["auto"].append(checked([*VLMCLI, *line, _QUESTION]))
        runs["low"].append(checked([*VLMCLI, *line, _QUESTION, "--detail", "low"]))
        with tempfile.TemporaryDirectory() as home:
            runs["high"].append(checked([*VLMCLI, *line, _QUESTION, "--detail", "high"], home))
            runs["high, new question"].append(checked([*VLMCLI, *line, _OTHER_QUESTION, "--detail", "high"], home))
    seconds = {name: [run.seconds for run in group] for name, group in runs.items()}
    peaks = {name: round(median(run.peak_bytes for run in group) / MIB) for name, group in runs.items()}
    return {
        name: row(seconds[name], seconds["peer"], target, peak_mib=peaks[name], peer_peak_mib=peaks["peer"])
        | {"answer": runs[name][0].out.strip(), "peer_answer": runs["peer"][0].out.strip()}
        for name, target in (("auto", 3.5), ("low", 8), ("high", 1), ("high, new question", 15))
    }


def decoding(files: list[object], arguments: argparse.Namespace) -> dict:
    """The peer needs an image, so the time is also given with that of a one-token answer taken off."""
    line = [
        *without_upscaling(files),
        "--image",
        photo("wide.jpg", _TWO_TILES),
        "--temp",
        0,
        "-p",
        "List many animals.",
    ]
    programs = {"peer": [peers.mtmd_cli(), *line], "ours": [*VLMCLI, *line]}
    rows = {}
    for name, shape in (("256 tokens", ["--ignore-eos"]), ("256 tokens, schema", ["--json-schema", _SCHEMA])):
        whole, alone = defaultdict(list), defaultdict(list)
        # To vlmcli, an array that is cut short is an error, with exit code 5.
        commands = {(side, count): [*programs[side], *shape, "-n", count] for side in programs for count in (1, 256)}
        for _ in range(arguments.rounds):
            seconds = dict(zip(commands, seconds_in_turns(list(commands.values()), codes=(0, 5)), strict=True))
            for side in programs:
                whole[side].append(seconds[side, 256])
                alone[side].append(seconds[side, 256] - seconds[side, 1])
        rows[name] = row(whole["ours"], whole["peer"], 0.97, decoding_alone=row(alone["ours"], alone["peer"], 0.97))
    return rows


def batch(files: list[object], arguments: argparse.Namespace) -> dict:
    images = [photo(f"batch-{index:02}.jpg", _TWO_TILES, f"No. {index}", index) for index in range(arguments.images)]
    files = without_upscaling(files)
    server, prompt = [peers.llama_server(), *files], "Describe this image in detail."
    # Slots only change how answers are decoded, so the best number is found without images.
    trials = {slots: peers.serve_and_ask(server, slots, [None] * len(images), prompt, 16)[0] for slots in (4, 8, 16)}
    slots, ours, theirs = min(trials, key=trials.get), [], []
    for _ in range(arguments.batch_rounds):
        seconds, usages = peers.serve_and_ask(server, slots, images, prompt, 64)
        theirs.append(seconds)
        run = checked([*VLMCLI, "batch", *images, *files, "-p", prompt, "-n", 64, "--ignore-eos"])
        ours.append(run.seconds)
    records = [json.loads(line) for line in run.out.splitlines()]
    inside = {name: sum(record["timings"][name] for record in records) for name in records[0]["timings"]}
    tiles = sum(record["images"][0]["tokens"] for record in records) // 64
    more = {
        "images": len(images),
        "peer_slots": slots,
        "prompt_tokens": records[0]["usage"]["prompt_tokens"],
        "peer_prompt_tokens": usages[0]["prompt_tokens"],
        "engine_seconds": {name: round(value, 1) for name, value in inside.items()},
        "share_outside_engine": round(1 - sum(inside.values()) / run.seconds, 4),
        "encoder_gflops": round(tiles * tile_gflop(Path(str(files[3]))) / inside["encode_s"], 1),
        "matrix_peak_gflops": round(matrix_peak(), 1),
    }
    return {"batch": row(ours, theirs, 1, **more)}


def tile_gflop(projector: Path) -> float:
    header = read_header(projector)
    patches = (header.integer("clip.vision.image_size") // header.integer("clip.vision.patch_size")) ** 2
    matrices = [tensor for name, tensor in header.tensors.items() if name.startswith("v.blk") and tensor.shape[1:]]
    products = sum(2 * patches * tensor.shape[0] * tensor.shape[1] for tensor in matrices)
    attention = 4 * patches**2 * header.integer("clip.vision.embedding_length")
    return (products + attention * header.integer("clip.vision.block_count")) / 1e9


def matrix_peak() -> float:
    """Single precision, by the BLAS that NumPy ships."""
    import numpy

    matrix, best = numpy.ones((3072, 3072), numpy.float32), 0.0
    for _ in range(4):
        started = time.perf_counter()
        _ = matrix @ matrix
        best = max(best, 2 * 3072**3 / (time.perf_counter() - started) / 1e9)
    return best


def start_up(files: list[object], arguments: argparse.Namespace) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        plan = ["plan", "--size", "4132x5858", *qwen2_vl_7b(Path(folder)).flags, "--ram", "16G"]
        commands = {"--help": ([*VLMCLI, "--help"], 0.2), "plan, 7B": ([*VLMCLI, *plan], 0.5)}
        commands["python itself"] = [VLMCLI[0], "-c", "pass"], None
        return {
            name: {
                "seconds": spread([measure(line, interval=None).seconds for _ in range(9)]),
                "target_seconds": target,
            }
            for name, (line, target) in commands.items()
        }


PARTS = {"start-up": start_up, "question": one_question, "decoding": decoding, "batch": batch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-rounds", type=int, default=2)
    parser.add_argument("--images", type=int, default=16)
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    stored = pull(arguments.model)
    files = ["-m", stored.model, "--mmproj", stored.mmproj, "-t", usable_cpus()]
    for part in arguments.only:
        rows = PARTS[part](files, arguments)
        for name, result in rows.items():
            print(f"{name}: {json.dumps(result)}", flush=True)
        saved = RESULTS / "speed.json"
        earlier = json.loads(saved.read_text())["rows"] if saved.exists() else {}
        save("speed", {"model": arguments.model, "rows": earlier | rows})


if __name__ == "__main__":
    main()
