"""16 clients send 500 mixed requests to a server on a random-weight model, whose engine is killed on the way.

python -m benchmarks.server_load

The targets: every request gets the response that it should or a 429, and memory stays within --ram and flat.
"""

from __future__ import annotations

import io
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import openai
import psutil
from PIL import Image

from benchmarks.measure import family_of, save, tree_bytes
from tests.kit import make_pair
from tests.program import engines
from tests.server.serving import Server, claiming, encoded, image
from vlmcli.system.units import MIB

CLIENTS, REQUESTS, RAM = 16, 500, 220 * MIB
KILL_AFTER = (150, 350)  # Finished requests.
MOST_GROWTH = 8 * MIB  # Of the server process's median, from the second fifth of the requests to the last.


def noise(size: tuple[int, int]) -> bytes:
    content = io.BytesIO()
    Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1])).save(content, "JPEG", quality=90)
    return content.getvalue()


def kinds() -> dict[str, tuple[int, int, list[object], dict[str, object]]]:
    """Each kind's weight, expected status, parts and fields."""
    small, photo = image(encoded((224, 168))), noise((1600, 1200))
    schema = {"type": "json_schema", "json_schema": {"name": "side", "schema": {"enum": ["left", "right"]}}}
    return {
        "text": (15, 200, [], {}),
        "image": (25, 200, [small], {}),
        "stream": (20, 200, [small], {"stream": True}),
        "two images, logprobs": (5, 200, [small, image(encoded(colour="blue"))], {"logprobs": True, "top_logprobs": 5}),
        "schema": (5, 200, [small], {"response_format": schema}),
        "1.7 MB photo": (8, 200, [image(photo, detail="low")], {}),
        "48 megapixels": (3, 200, [image(encoded((8000, 6000), kind="JPEG"))], {}),
        "12-megapixel PNG": (2, 200, [image(encoded((4000, 3000)))], {}),
        "no image": (5, 400, [image(b"no image")], {}),
        "cut photo": (5, 400, [image(photo[:200_000], detail="low")], {"stream": True}),
        "900 megapixels": (5, 413, [image(claiming(30000, 30000))], {}),
        "20 MB body": (4, 413, [image(bytes(15 * MIB))], {}),
    }


def send(server: Server, number: int, parts: list[object], fields: dict[str, object]) -> int:
    """The status; 500 for an error inside a stream, and 0 for no response."""
    try:
        answer = server.ask(*parts, f"Question {number} 🙂", max_completion_tokens=16, **fields)
        last = list(answer)[-1] if fields.get("stream") else answer
        return 200 if last.choices[0].finish_reason else 0
    except openai.APIStatusError as error:
        return error.status_code
    except openai.APIConnectionError:
        return 0
    except openai.APIError:
        return 500


def main() -> int:
    table = kinds()
    names = random.Random(0).choices(list(table), [row[0] for row in table.values()], k=REQUESTS)
    outcomes: list[tuple[str, int]] = []
    samples: list[tuple[int, int, int]] = []  # Finished requests, the tree's bytes, the server process's bytes.
    cpu_seconds: dict[int, float] = {}
    flags = ["--ram", RAM, "--image-max-tokens", 1024, "--no-cache"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(*make_pair(Path(folder)).flags, *flags) as server,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        root, kills, started = psutil.Process(server.process.pid), list(KILL_AFTER), time.perf_counter()
        sent = [
            clients.submit(lambda n, name: outcomes.append((name, send(server, n, *table[name][2:]))), number, name)
            for number, name in enumerate(names)
        ]
        while not all(future.done() for future in reversed(sent)):
            members = family_of(root)
            for _ in range(10):
                samples.append((len(outcomes), tree_bytes(members), tree_bytes([root])))
                time.sleep(0.005)
            for member in members:
                with suppress(psutil.Error):
                    cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
            if kills and len(outcomes) >= kills[0] and (running := engines(root.pid)):
                kills.pop(0)
                running[0].kill()
        seconds, open_requests = time.perf_counter() - started, server.health["requests"]

    def medians(column: int) -> list[int]:
        fifths = ([one[column] for one in samples if one[0] * 5 // REQUESTS == fifth] for fifth in range(5))
        return [round(median(fifth) / MIB) for fifth in fifths]

    unexpected = Counter(f"{name}: {status}" for name, status in outcomes if status not in (table[name][1], 429))
    peak, own = max(tree for _, tree, _ in samples), medians(2)
    results = {
        "clients": CLIENTS,
        "requests": REQUESTS,
        "statuses": dict(sorted(Counter(str(status) for _, status in outcomes).items())),
        "unexpected": dict(unexpected),
        "left_open": open_requests,
        "engines_killed": len(KILL_AFTER) - len(kills),
        "budget_mib": RAM // MIB,
        "peak_mib": round(peak / MIB),
        "median_mib_by_fifth": medians(1),
        "server_process_median_mib_by_fifth": own,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(sum(cpu_seconds.values()), 1),
    }
    print(results)
    save("server_load", results)
    flat = (own[-1] - own[1]) * MIB <= MOST_GROWTH
    return int(len(outcomes) < REQUESTS or bool(unexpected) or peak > RAM or not flat)


if __name__ == "__main__":
    sys.exit(main())
