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
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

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
Key = TypeVar("Key")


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


def in_turns(
    commands: Mapping[Key, Sequence[object]], homes: Path, codes: Sequence[int] = (0,)
) -> dict[Key, Measurement]:
    """Each has a cache of its own under `homes`."""
    runs = take_turns([(command, {"VLMCLI_HOME": str(homes / str(key))}) for key, command in commands.items()])
    for command, run in zip(commands.values(), runs, strict=True):
        if run.code not in codes:
            raise SystemExit(f"{command} exited {run.code}: {run.err[-2000:]}")
    return dict(zip(commands, runs, strict=True))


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
    line = [*files, "--image", image, "--temp", 0, "-p"]
    commands = {detail: [*VLMCLI, *line, _QUESTION, "--detail", detail] for detail in ("low", "high")}
    commands |= {"auto": [*VLMCLI, *line, _QUESTION], "peer": [peers.mtmd_cli(), *line, _QUESTION]}
    again = {"high": [*VLMCLI, *line, _OTHER_QUESTION, "--detail", "high"]}
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as homes:
            for name, run in in_turns(commands, Path(homes)).items():
                runs[name].append(run)
            runs["high, new question"].append(in_turns(again, Path(homes))["high"])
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
        commands = {(side, count): [*programs[side], *shape, "-n", count] for side in programs for count in (1, 256)}
        for _ in range(arguments.rounds):
            with tempfile.TemporaryDirectory() as homes:
                # To vlmcli, an array that is cut short is an error, with exit code 5.
                runs = in_turns(commands, Path(homes), codes=(0, 5))
            for side in programs:
                whole[side].append(runs[side, 256].seconds)
                alone[side].append(runs[side, 256].seconds - runs[side, 1].seconds)
        rows[name] = row(whole["ours"], whole["peer"], 0.97, decoding_alone=row(alone["ours"], alone["peer"], 0.97))
    return rows


def batch(files: list[object], arguments: argparse.Namespace) -> dict:
    images = [photo(f"batch-{index:02}.jpg", _TWO_TILES, f"No. {index}", index) for index in range(arguments.images)]
    files = without_upscaling(files)
    server, prompt = [peers.llama_server(), *files], "Describe this image in detail."
    command = [*VLMCLI, "batch", *images, *files, "-p", prompt, "-n", 64, "--ignore-eos"]
    # Slots only change how answers are decoded, so the best number is found without images.
    trials = {slots: peers.serve_and_ask(server, slots, [None] * len(images), prompt, 16)[0] for slots in (4, 8, 16)}
    slots, ours, theirs = min(trials, key=trials.get), [], []
    for _ in range(arguments.batch_rounds):
        seconds, usages = peers.serve_and_ask(server, slots, images, prompt, 64)
        theirs.append(seconds)
        with tempfile.TemporaryDirectory() as homes:
            run = in_turns({"batch": command}, Path(homes))["batch"]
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
