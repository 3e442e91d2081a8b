"""Good, huge and damaged inputs through `batch` and `serve`, on a tight budget, while they are killed and paused.

Runs on a random-weight model, on POSIX. The seed fixes the inputs and what is done after how many of them; where in
the program a signal lands is up to the machine. Exits 1 if a promise was broken.
"""

from __future__ import annotations

import argparse
import atexit
import base64
import hashlib
import http.client
import json
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from benchmarks.measure import save
from benchmarks.soak_inputs import Input, Inputs
from benchmarks.soak_program import Program
from tests.kit import Files, make_pair
from vlmcli.system.units import MIB

_BATCH_BUDGET, _SERVE_BUDGET = 170 * MIB, 240 * MIB
_WATCH_SECONDS = 0.05
_STALL_SECONDS = 600
_CLIENTS = 4
_REFUSALS = ("input", "memory")


def flags(model: Files, budget_bytes: int) -> list[object]:
    return [*model.flags, "--ram", f"{budget_bytes // MIB}M", "-t", 1, "-n", 3, "--image-max-tokens", 128]


def put(path: Path, content: bytes) -> None:
    draft = path.with_name(".draft")
    draft.write_bytes(content)
    draft.replace(path)


def soak_batch(
    folder: Path, model: Files, inputs: Inputs, rng: random.Random, items: int, blows: int
) -> dict[str, Any]:
    (folder / "in").mkdir()
    drawn = (inputs.draw(rng) for _ in range(items))
    files = {f"in/{number:05}.{one.suffix}": one for number, one in enumerate(drawn)}
    for name, one in files.items():
        put(folder / name, one.content)
    out, faults = folder / "out.jsonl", []
    line = ["batch", "in", "-o", out, *flags(model, _BATCH_BUDGET), "--cache-size", "8M"]
    program = Program(line, folder, _BATCH_BUDGET, [model.model, model.mmproj])
    atexit.register(program.close)
    progress = _Progress(out)

    for mark in sorted(rng.sample(range(1, items * 9 // 10), blows)):
        while (furthest := progress.furthest_input()) < mark:
            if program.process.poll() is not None:  # A model that is away ends a batch, and the user starts it again.
                program.start()
            time.sleep(0.05)
        match rng.choices(["input", "output", "program"], [2, 1, 7])[0]:
            case "input":  # Done, in flight or still to come.
                name = list(files)[min(items - 1, max(0, furthest + rng.randint(-20, 40)))]
                files[name] = inputs.draw(rng)
                put(folder / name, files[name].content)
                program.done["replace_input"] += 1
            case "output":
                with suppress(OSError):
                    Path(shutil.copy(out, folder / "saved")).replace(out)
                program.done["save_output_again"] += 1
            case _:
                program.disturb(rng)

    # The run that was disturbed last, and then one in peace, which tries failures again and notices changed files.
    for in_peace in (False, True):
        code = program.process.wait(3600)
        if code in (0, 1):
            faults += _row_faults(out, files, in_peace)
        elif in_peace:
            faults.append(f"The last batch exited {code}.")
        if not in_peace:
            program.start()
    outcomes = Counter((record["error"] or {}).get("kind", "answered") for record in _records(out))
    return _summary(program, _BATCH_BUDGET, outcomes, faults)


class _Progress:
    def __init__(self, out: Path) -> None:
        self._out, self._furthest, self._moved = out, 0, time.monotonic()

    def furthest_input(self) -> int:
        with suppress(OSError, ValueError, IndexError), self._out.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 20_000))
            number = int(Path(json.loads(file.read().split(b"\n")[-2])["images"][0]["source"]).stem)
            if number > self._furthest:
                self._furthest, self._moved = number, time.monotonic()
        if time.monotonic() - self._moved > _STALL_SECONDS:
            raise TimeoutError(f"The batch is stuck after input {self._furthest}.")
        return self._furthest


def _records(out: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in out.read_bytes().splitlines()]


def _row_faults(out: Path, files: dict[str, Input], in_peace: bool) -> list[str]:
    rows = defaultdict(list)
    for record in _records(out):
        rows[record["images"][0]["source"]].append(record)
    faults = [f"{name} has rows, but is no input." for name in rows.keys() - files.keys()]
    for name, one in files.items():
        pages = [record["images"][0]["page"] for record in rows[name]]
        if not pages or len(set(pages)) < len(pages) or (in_peace and one.is_good and len(pages) != one.pages):
            faults.append(f"{name} ({one.kind}) has rows for the pages {pages}.")
        for record in rows[name] if in_peace else ():
            error = record["error"]
            if error and (one.is_good or error["kind"] not in _REFUSALS):
                faults.append(f"{name} ({one.kind}) failed: {error['message']}")
            elif not error and record["images"][0]["sha256"] != hashlib.sha256(one.content).hexdigest():
                faults.append(f"{name} ({one.kind}) has the answer for another content.")
    return faults


def soak_serve(
    folder: Path, model: Files, inputs: Inputs, rng: random.Random, items: int, blows: int
) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    line = ["serve", "--port", port, *flags(model, _SERVE_BUDGET), "--cache-size", "8M"]
    program = Program(line, folder, _SERVE_BUDGET, [model.model, model.mmproj])
    atexit.register(program.close)
    drawn = [inputs.draw(rng) for _ in range(items)]
    outcomes: Counter[str] = Counter()
    faults: list[str] = []
    calm_since = time.monotonic()

    def ask(number: int) -> None:
        """A request may fail for what was done to the server meanwhile, but not when it is sent again in peace."""
        one, deadline = drawn[number], time.monotonic() + _STALL_SECONDS
        while (sent := time.monotonic()) < deadline:
            status, text = _complete(port, one, streamed=number % 3 == 0)
            refused = status in (400, 413) and not one.is_good
            if status == 200 or refused:
                outcomes["refused" if refused else "answered"] += 1
                return
            if status and status != 429 and (sent > calm_since or "internal_error" in text):
                break
            while _fetch(port, "GET", "/health")[0] != 200 and time.monotonic() < deadline:
                time.sleep(0.1)
        outcomes["failed"] += 1
        faults.append(f"Request {number} ({one.kind} {one.suffix}) got {status}: {text[:300]}")

    def client(first: int) -> None:
        for number in range(first, items, _CLIENTS):
            ask(number)

    clients = [Thread(target=client, args=(first,), daemon=True) for first in range(_CLIENTS)]
    for thread in clients:
        thread.start()
    for mark in sorted(rng.sample(range(1, items * 9 // 10), blows)):
        while outcomes.total() < mark:
            time.sleep(0.05)
        calm_since = float("inf")
        program.disturb(rng)
        calm_since = time.monotonic() + 0.5
    for thread in clients:
        thread.join()
    if outcomes.total() != items:
        faults.append(f"{outcomes.total()} of {items} requests came to an end.")
    status, text = _fetch(port, "GET", "/health")
    if status != 200 or json.loads(text)["requests"]:
        faults.append(f"At the end /health is {status}: {text[:300]}")
    return _summary(program, _SERVE_BUDGET, outcomes, faults)


def _complete(port: int, one: Input, streamed: bool) -> tuple[int, str]:
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(one.content).decode()},
    }
    body = {"model": "soak", "stream": streamed, "messages": [{"role": "user", "content": [image]}]}
    status, text = _fetch(port, "POST", "/v1/chat/completions", json.dumps(body))
    if status == 200 and streamed and (text.count("data: [DONE]") != 1 or 'data: {"error"' in text):
        return 500, text
    return status, text


def _fetch(port: int, method: str, path: str, body: str | None = None) -> tuple[int, str]:
    """The status is 0 when the connection fails."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_STALL_SECONDS)) as connection:
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return 0, repr(error)


def _summary(program: Program, budget_bytes: int, outcomes: Counter[str], faults: Sequence[str]) -> dict[str, Any]:
    faults = list(faults)
    if left := program.close():
        faults.append(f"{left} processes were left behind.")
    if tracebacks := sum(program.log.count(sign) for sign in ("Traceback", "internal error")):
        faults.append(f"The log has {tracebacks} tracebacks or internal errors.")
    if program.longest_excess_seconds > _WATCH_SECONDS:
        faults.append(f"The budget was passed for {program.longest_excess_seconds:.3f} s on end.")
    return {
        "outcomes": dict(outcomes),
        "disturbances": dict(program.done),
        "starts": program.starts,
        "budget_mib": budget_bytes // MIB,
        "peak_mib": round(program.peak_bytes / MIB),
        "longest_excess_s": round(program.longest_excess_seconds, 3),
        "faults": faults,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--disturbances", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=["batch", "serve"])
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs, the results and the logs")
    options = parser.parse_args()
    results = {"items": options.items, "disturbances": options.disturbances, "seed": options.seed}
    inputs = Inputs(options.seed)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the programs are closed.

    def half(name: str, soak: Callable[..., dict[str, Any]], folder: Path) -> None:
        (folder / "model").mkdir(parents=True)
        started, rng = time.monotonic(), random.Random(f"{name} {options.seed}")
        result = soak(folder, make_pair(folder / "model"), inputs, rng, options.items // 2, options.disturbances // 2)
        results[name] = result | {"seconds": round(time.monotonic() - started)}
        print(name, json.dumps(results[name], indent=1), flush=True)

    halves = {
        name: soak for name, soak in (("batch", soak_batch), ("serve", soak_serve)) if options.only in (None, name)
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        threads = [Thread(target=half, args=(name, soak, folder / name), daemon=True) for name, soak in halves.items()]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    if not options.only:
        save("soak", results)
    sys.exit(any(name not in results or results[name]["faults"] for name in halves))


if __name__ == "__main__":
    main()
