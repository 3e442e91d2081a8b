"""Whole-process time against llama.cpp's own tools: same files, same threads, runs interleaved.

Each part that is run replaces its own rows in results/speed.json. A row counts only if both sides report the same
numbers of tokens, unless doing less is its point.
"""

from __future__ import annotations

import argparse
import json
import re
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks import peers, shapes
from benchmarks.measure import RESULTS, VLMCLI, WORK, Measurement, cpu_name, measure, save
from benchmarks.turns import take_turns
from tests.kit.files import Draft
from tests.kit.published import qwen2_vl_7b
from tests.kit.text import text_model
from tests.kit.vision import projector
from vlmcli import kernels
from vlmcli.machine import usable_cpus
from vlmcli.models.store import pull
from vlmcli.sample import draw_sample
from vlmcli.system.units import MIB

_QUESTION, _OTHER_QUESTION = "What does the sign say?", "What colour is the sign?"
_CAPTION = "Describe this image in detail."
_PROFILES = WORK / "shape-profiles"
_SCHEMA = json.dumps({"type": "array", "items": {"type": "string", "maxLength": 40}, "minItems": 300})
_TWO_TILES = (1024, 480)
_PEER_COUNTS = ("-lv", 4)  # The level at which it logs its tokens.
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


def succeeded(command: Sequence[object], run: Measurement) -> Measurement:
    if run.code != 0 and not tokens_before_cut(run):
        raise SystemExit(f"{command} exited {run.code}: {run.err[-2000:]}")
    return run


def tokens_before_cut(run: Measurement) -> int | None:
    """To vlmcli, JSON that -n cuts off is an error, and only its message counts the tokens."""
    cut = re.search(r"error: The answer was cut after (\d+) token", run.err)
    return int(cut[1]) if cut and run.code == 5 else None


def checked(command: Sequence[object], home: str | None = None) -> Measurement:
    with tempfile.TemporaryDirectory() as empty:
        return succeeded(command, measure(command, {"VLMCLI_HOME": home or empty}, _MEMORY_INTERVAL))


def equal_work(ours: Measurement, theirs: Measurement, answer_tokens: int | None) -> dict:
    """The prompts may differ by the few tokens that the two put around an image."""
    usage = json.loads(ours.out)["usage"]
    written = tokens_before_cut(ours) or usage["completion_tokens"]
    prompt, decoded = map(int, re.findall(r"eval time = +[\d.]+ ms / +(\d+)", theirs.err))
    # The peer decodes every token but the last, and says 1 for none.
    is_whole = answer_tokens is None or (written == answer_tokens and decoded == max(1, written - 1))
    # The record of an error has only the plan's bound for its prompt.
    is_same = abs(usage["prompt_tokens"] - prompt) <= 8 or tokens_before_cut(ours)
    if not is_whole or not is_same or usage["cached_tokens"] or usage["drafted_tokens"]:
        raise SystemExit(f"The work is not equal: {usage}, against {prompt} and {decoded} tokens.")
    return {"prompt_tokens": usage["prompt_tokens"], "peer_prompt_tokens": prompt}


def race(
    line: Sequence[object], answer_tokens: int, rounds: int, target: float, *own: object, profiles: Path | None = None
) -> dict:
    """Both programs take turns with the same arguments, and vlmcli has `own` and an empty cache besides."""
    line = [*line, "--temp", 0, "-n", answer_tokens]
    commands = [
        [*VLMCLI, *line, *own, "--json"],
        [peers.mtmd_cli(), *line, *_PEER_COUNTS, *["--jinja"] * bool(profiles)],
    ]
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as home:
            env = {"VLMCLI_HOME": home, "VLMCLI_PROFILE_DIR": str(profiles or Path(home, "profiles"))}
            runs = take_turns([(command, env) for command in commands])
        ours, theirs = map(succeeded, commands, runs)
        tokens = equal_work(ours, theirs, answer_tokens)
        seconds.append((ours.seconds, theirs.seconds))
    peaks = {"peak_mib": round(ours.peak_bytes / MIB), "peer_peak_mib": round(theirs.peak_bytes / MIB)}
    return row(*zip(*seconds, strict=True), target, **tokens, **peaks)


def difference(whole: dict, part: dict, target: float) -> dict:
    """What one race takes beyond another. Its spread is the widest that their runs allow."""

    def beyond(side: str) -> dict[str, float]:
        ends = {"median": "median", "min": "max", "max": "min"}
        return {end: round(whole[side][end] - part[side][other], 3) for end, other in ends.items()}

    ours, theirs = beyond("seconds"), beyond("peer_seconds")
    faster = round(theirs["median"] / ours["median"], 3)
    return {"seconds": ours, "peer_seconds": theirs, "faster": faster, "target": target, "runs": whole["runs"]}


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
        runs["peer"].append(checked([peers.mtmd_cli(), *line, _QUESTION, *_PEER_COUNTS]))
        line.insert(0, "--json")
        runs["auto"].append(checked([*VLMCLI, *line, _QUESTION]))
        runs["low"].append(checked([*VLMCLI, *line, _QUESTION, "--detail", "low"]))
        with tempfile.TemporaryDirectory() as home:
            runs["high"].append(checked([*VLMCLI, *line, _QUESTION, "--detail", "high"], home))
            runs["high, new question"].append(checked([*VLMCLI, *line, _OTHER_QUESTION, "--detail", "high"], home))
    seconds = {name: [run.seconds for run in group] for name, group in runs.items()}
    peaks = {name: round(median(run.peak_bytes for run in group) / MIB) for name, group in runs.items()}
    return {
        name: row(seconds[name], seconds["peer"], target, peak_mib=peaks[name], peer_peak_mib=peaks["peer"])
        | {"answer": json.loads(runs[name][0].out)["text"], "peer_answer": runs["peer"][0].out.strip()}
        | (equal_work(runs[name][0], runs["peer"][0], None) if name == "high" else {})
        for name, target in (("auto", 7), ("low", 8), ("high", 2), ("high, new question", 15))
    }


def long_answer(files: list[object], rounds: int, target: float, *asked: object) -> dict:
    line = [*without_upscaling(files), "--image", photo("wide.jpg", _TWO_TILES), "-c", 2560, "-p", *asked]
    whole, first_token = (race(line, count, rounds, target) for count in (256, 1))
    return whole | {"decoding_alone": difference(whole, first_token, target)}


def decoding(files: list[object], arguments: argparse.Namespace) -> dict:
    prompt = "".join(f"Animal {number} is a cat. " for number in range(1, 209)) + "List many animals."
    return {"256 tokens after 2,000": long_answer(files, arguments.rounds, 1.4, prompt, "--ignore-eos")}


def schema(files: list[object], arguments: argparse.Namespace) -> dict:
    return {
        "256 tokens, schema": long_answer(files, arguments.rounds, 0.97, "List many animals.", "--json-schema", _SCHEMA)
    }


def qwen_files(name: str, text: Draft, arguments: argparse.Namespace) -> list[object]:
    """With random weights. One in every eight of the encoder's layers attends to the whole image, as in the real 32."""
    width = text.keys["qwen2vl.embedding_length"]
    vision = projector("qwen25vl", width, width=1280, heads=16, layers=arguments.encoder_layers, feed_forward=3420)
    model, mmproj = text.write(WORK / f"{name}.gguf"), vision.write(WORK / f"{name}-mmproj.gguf")
    return ["-m", model, "--mmproj", mmproj, "-t", usable_cpus(), "--ignore-eos"]


def encoder(files: list[object], arguments: argparse.Namespace) -> dict:
    """The language model is tiny, so that the time is the encoder's."""
    line = [*qwen_files("encoder", text_model("qwen2vl", weights="Q8_0"), arguments), "-c", 4352, "-p", "What?"]
    cases = {"1,000": ((1120, 700), arguments.rounds), "4,000": ((2240, 1400), arguments.long_rounds)}
    return {
        f"Qwen2.5-VL encoder, {tokens} tokens": race(
            [*line, "--image", photo("page.jpg", size)], 1, rounds, 1.7, "--detail", "high"
        )
        | {"layers": arguments.encoder_layers}
        for tokens, (size, rounds) in cases.items()
    }


def shape_files(name: str) -> list[object]:
    """Read once, and profiled, as they are from a model's second question on."""
    files = shapes.files_of(name)
    for path in (files.model, files.mmproj):
        with path.open("rb") as file:
            while file.read(64 * MIB):
                pass
    line = [*files.flags, "-t", usable_cpus()]
    plan = [*VLMCLI, "plan", *line, "--size", "64x64"]
    succeeded(plan, measure(plan, {"VLMCLI_PROFILE_DIR": str(_PROFILES)}, None))
    return line


def whole_question(name: str, target: float, _: list[object], arguments: argparse.Namespace) -> dict:
    line = [*shape_files(name), "--image", photo("large.jpg", (1024, 768)), "-c", 2048, "--ignore-eos", "-p", _CAPTION]
    rounds = arguments.long_rounds if name == "qwen2-vl-7b" else arguments.rounds
    return {f"{name}, a photo and 48 tokens": race(line, 48, rounds, target, "--detail", "high", profiles=_PROFILES)}


def phases(files: list[object], arguments: argparse.Namespace) -> dict:
    """The peer needs an image, so each run has an icon."""
    line = [*shape_files("qwen3.5-2b"), "--image", photo("icon.jpg", (128, 128)), "-c", 2048, "--ignore-eos", "-p"]
    short, long_prompt, long_answer = (
        race([*line, prompt], count, arguments.rounds, 1, "--detail", "high", profiles=_PROFILES)
        for prompt, count in (("What?", 1), ("What is it? " * 250, 1), ("What?", 129))
    )
    return {
        "qwen3.5-2b, an icon and 1 token": short,
        "qwen3.5-2b, prefill of 1,000 alone": difference(long_prompt, short, 1.8),
        "qwen3.5-2b, decoding of 128 alone": difference(long_answer, short, 1.25),
    }


def beside_a_busy_program(files: list[object], arguments: argparse.Namespace) -> dict:
    """Here the peer is vlmcli itself on one thread, and the target is a time at most 1.3 times as long."""
    line = [*VLMCLI, *files, "--image", photo("photo.jpg", (640, 480)), "-p", _CAPTION, "-n", 64, "--ignore-eos"]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            runs = [[checked([*line, *more]).seconds for more in ((), ("-t", 1))] for _ in range(arguments.rounds)]
        finally:
            busy.kill()
    return {"default threads beside a busy program": row(*zip(*runs, strict=True), round(1 / 1.3, 2))}


def batch(files: list[object], arguments: argparse.Namespace) -> dict:
    return {"batch": captions(without_upscaling(files), arguments.images, _TWO_TILES, arguments.long_rounds, 1.7)}


def large_batch(files: list[object], arguments: argparse.Namespace) -> dict:
    return {"qwen3.5-2b, 8 captions": captions(shape_files("qwen3.5-2b"), 8, (640, 480), arguments.long_rounds, 1.8)}


def captions(files: list[object], count: int, size: tuple[int, int], rounds: int, target: float) -> dict:
    images = [photo(f"batch-{index:02}.jpg", size, f"No. {index}", index) for index in range(count)]
    server, prompt = [peers.llama_server(), *files], _CAPTION
    # Slots only change how answers are decoded, so the best number is found without images.
    trials = {
        slots: peers.serve_and_ask(server, slots, [None] * len(images), prompt, 16)[0]
        for slots in (4, 8, 16)
        if slots <= max(4, count)
    }
    slots, ours, theirs = min(trials, key=trials.get), [], []
    for _ in range(rounds):
        seconds, usages = peers.serve_and_ask(server, slots, images, prompt, 64)
        theirs.append(seconds)
        run = checked([*VLMCLI, "batch", *images, *files, "-p", prompt, "-n", 64, "--ignore-eos"])
        ours.append(run.seconds)
    records = [json.loads(line) for line in run.out.splitlines()]
    inside = {name: sum(record["timings"][name] for record in records) for name in records[0]["timings"]}
    for record, usage in zip(records, usages, strict=True):
        answers = record["usage"]["completion_tokens"], usage["completion_tokens"]
        if answers != (64, 64) or abs(record["usage"]["prompt_tokens"] - usage["prompt_tokens"]) > 8:
            raise SystemExit(f"The work is not equal: {record['usage']}, against {usage}.")
    more = {
        "images": len(images),
        "peer_slots": slots,
        "prompt_tokens": records[0]["usage"]["prompt_tokens"],
        "peer_prompt_tokens": usages[0]["prompt_tokens"],
        "engine_seconds": {name: round(value, 1) for name, value in inside.items()},
        "share_outside_engine": round(1 - sum(inside.values()) / run.seconds, 4),
    }
    return row(ours, theirs, target, **more)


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


PARTS = {
    "start-up": start_up,
    "question": one_question,
    "decoding": decoding,
    "schema": schema,
    "encoder": encoder,
    "batch": batch,
    "busy": beside_a_busy_program,
    "qwen3.5-2b": partial(whole_question, "qwen3.5-2b", 1.9),
    "gemma-4-e2b": partial(whole_question, "gemma-4-e2b", 1.6),
    "qwen2-vl-7b": partial(whole_question, "qwen2-vl-7b", 1.8),
    "phases": phases,
    "captions": large_batch,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long-rounds", type=int, default=2, help="For the rows that take minutes.")
    parser.add_argument("--encoder-layers", type=int, default=8)
    parser.add_argument("--images", type=int, default=16)
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    stored = pull(arguments.model)
    files = ["-m", stored.model, "--mmproj", stored.mmproj, "-t", usable_cpus()]
    machine = f"{usable_cpus()} cores of {cpu_name()}, {kernels.status().name}"
    for part in arguments.only:
        rows = {name: result | {"on": machine} for name, result in PARTS[part](files, arguments).items()}
        for name, result in rows.items():
            print(f"{name}: {json.dumps(result)}", flush=True)
        saved = RESULTS / "speed.json"
        earlier = json.loads(saved.read_text())["rows"] if saved.exists() else {}
        save("speed", {"model": arguments.model, "rows": earlier | rows})


if __name__ == "__main__":
    main()
