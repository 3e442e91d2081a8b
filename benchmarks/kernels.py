"""Each kernel against the engine's, its own instruction's peak and the memory's, all measured in the same moments.

It needs no model, and the engine reads the weights as they are stored. Weights and caches are repeated until they
outgrow the CPU's caches, as a real model's do.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.measure import RESULTS, cpu_name, save
from tests.kernels.graphs import Graph, encode
from vlmcli import kernels
from vlmcli.machine import usable_cpus
from vlmcli.system.units import MIB

_ARITHMETIC = ("f32", "16-bit", "8-bit", "bf16 tiles")  # `Arithmetic` in native/kernels.h.
_UNPACKED = ("q4_K", "q5_K", "q6_K", "q4_0", "q8_0", "iq4_xs")
_RANDOM = np.random.default_rng(0)
_OPERATIONS_PER_THREAD, _BYTES = 4e9, 400 * MIB  # A case is repeated until it reaches either.


def noise(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Product:
    kind: str
    rows: int
    depth: int
    columns: int

    def __str__(self) -> str:
        return f"product {self.kind} {self.rows}x{self.depth}x{self.columns}"

    @property
    def operations(self) -> float:
        return 2 * self.rows * self.depth * self.columns

    @property
    def bytes(self) -> int:
        return encode(noise(self.depth), self.kind).size * self.columns

    def arithmetic(self, name: str) -> str:
        if name == "amx" and self.kind != "f32" and self.rows >= 16:
            return "bf16 tiles"
        return "8-bit" if self.kind in _UNPACKED else "16-bit"

    def builder(self, graph: Graph, copies: int) -> Callable:
        inputs, sample = graph.tensor(noise(self.rows, self.depth)), noise(8, self.depth)
        matrices = [graph.tensor(sample, self.kind, (self.columns, self.depth)) for _ in range(copies)]
        return lambda op: [op("mul_mat", matrix, inputs) for matrix in matrices]


@dataclass(frozen=True)
class Attention:
    tokens: int
    cells: int
    heads: int
    kv_heads: int
    size: int
    mask: str = "unmasked"

    def __str__(self) -> str:
        return f"attention {self.mask} {self.tokens}x{self.cells}, {self.heads}/{self.kv_heads} heads of {self.size}"

    def seen(self) -> np.ndarray:
        token, cell = np.ogrid[: self.tokens, : self.cells]
        if self.mask == "windows":
            return token // 64 == cell // 64
        if self.mask == "sequences":
            return cell * self.tokens // self.cells == token
        return cell <= (self.cells if self.mask == "unmasked" else self.cells - self.tokens) + token

    @property
    def operations(self) -> float:
        return 4 * int(self.seen().sum()) * self.heads * self.size

    @property
    def bytes(self) -> int:
        return 4 * self.cells * self.kv_heads * self.size

    def arithmetic(self, name: str) -> str:
        if name == "amx" and self.mask == "unmasked":
            return "bf16 tiles"
        return "f32" if self.mask == "sequences" or self.tokens * self.heads <= 12 * self.kv_heads else "16-bit"

    def builder(self, graph: Graph, copies: int) -> Callable:
        queries, shape = graph.tensor(noise(self.tokens, self.heads, self.size)), (self.cells, self.kv_heads, self.size)
        caches = [[graph.tensor(noise(999, self.size), "f16", shape) for _ in "kv"] for _ in range(copies)]
        mask = None if self.mask == "unmasked" else graph.tensor(np.where(self.seen(), 0, -np.inf), "f16")

        def layer(op: Callable, cache: list) -> object:
            operands = [op("permute", tensor, 0, 2, 1, 3) for tensor in (queries, *cache)]
            return op("flash_attn_ext", *operands, mask, self.size**-0.5, 0.0, 0.0)

        return lambda op: [layer(op, cache) for cache in caches]


CASES = (
    *(Product("f16", 1024, depth, columns) for depth, columns in ((768, 768), (768, 3072), (3072, 768))),
    *(Product(kind, 1024, 1280, 3420) for kind in ("f32", "bf16", "q8_0")),
    *(Product(kind, rows, 2048, 6144) for kind in _UNPACKED for rows in (512, 8, 1)),
    *(Product("q4_K", rows, 2048, 6144) for rows in (64, 16, 4, 2)),
    *(Product("q8_0", rows, 960, 2560) for rows in (512, 16, 1)),
    *(Product("f16", rows, 960, 2560) for rows in (64, 32, 16)),
    *(Product(kind, rows, 1536, 2048) for kind in ("q5_0", "q3_K") for rows in (512, 64)),
    Attention(1024, 1024, 12, 12, 64),
    Attention(1024, 1024, 16, 16, 72),
    Attention(2048, 2048, 16, 16, 80),
    Attention(2048, 2048, 16, 16, 80, "windows"),
    Attention(512, 1024, 15, 5, 64, "causal"),
    Attention(256, 2048, 12, 2, 128, "causal"),
    Attention(256, 1024, 8, 4, 256, "causal"),
    *(Attention(tokens, 2048, 15, 5, 64, "causal") for tokens in (32, 8, 1)),
    Attention(1, 256, 15, 5, 64, "causal"),
    Attention(1, 2048, 12, 2, 128, "causal"),
    Attention(16, 4096, 15, 5, 64, "sequences"),
)


def peak(name: str, arithmetic: str, pool: ThreadPoolExecutor, threads: int) -> float:
    """Operations a second of the bare instruction, on all threads at once."""
    spin = kernels.library().kernels_spin
    spin.restype = ctypes.c_double
    rounds = 300_000 if arithmetic == "bf16 tiles" else 3_000_000
    arguments = kernels.instruction_sets().index(name), _ARITHMETIC.index(arithmetic), ctypes.c_int64(rounds)

    def rate(_: int) -> float:
        started = time.thread_time()
        return spin(*arguments) / (time.thread_time() - started)

    return sum(pool.map(rate, range(threads)))


def bandwidth(pool: ThreadPoolExecutor, threads: int) -> float:
    """Bytes a second, read by all threads at once from more memory than the caches hold."""

    def read(part: np.ndarray) -> None:
        kernels.library().kernels_read(part.ctypes, ctypes.c_size_t(part.size))

    parts, started = np.array_split(_memory(), threads), time.perf_counter()
    list(pool.map(read, parts))
    return _BYTES / (time.perf_counter() - started)


@cache
def _memory() -> np.ndarray:
    return np.ones(_BYTES, np.uint8)


def measure(case: Product | Attention, name: str, threads: int, rounds: int) -> dict:
    copies = max(1, int(min(_OPERATIONS_PER_THREAD * threads / case.operations, _BYTES / case.bytes, 160)))
    with Graph(threads) as graph, ThreadPoolExecutor(threads) as pool:
        build = case.builder(graph, copies)
        plans = [graph.plan(build, side) for side in (kernels.ENGINE, name)]
        is_taken = [plan.run() for plan in plans][1] > 0
        theirs, ours = (plan.outputs()[0] for plan in plans)
        seconds: list[list[float]] = [[], []]
        peaks, bandwidths = [], []
        for _ in range(rounds):
            for plan, times in zip(plans, seconds, strict=True):
                started = time.perf_counter()
                plan.run()
                times.append((time.perf_counter() - started) / copies)
            peaks.append(peak(name, case.arithmetic(name), pool, threads))
            bandwidths.append(bandwidth(pool, threads))
    engine, own = map(min, seconds)
    return {
        "arithmetic": case.arithmetic(name) if is_taken else "engine",
        "engine_gops": round(case.operations / engine / 1e9),
        "gops": round(case.operations / own / 1e9),
        "peak_gops": round(max(peaks) / 1e9),
        "share_of_peak": round(case.operations / own / max(peaks), 2),
        "gb_per_second": round(case.bytes / own / 1e9, 1),
        "share_of_bandwidth": round(case.bytes / own / max(bandwidths), 2),
        "faster": round(engine / own, 2),
        "difference": float(f"{np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", default=kernels.status().name, help="An instruction set that this CPU has.")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", help="A pattern for the cases' names. Their rows replace the stored ones.")
    arguments = parser.parse_args()
    if arguments.kernels == kernels.ENGINE:
        raise SystemExit(f"The kernels are the engine's: {kernels.status().reason}")
    rows: dict[str, dict] = {}
    for case in CASES:
        if re.search(arguments.only or "", str(case)):
            row = rows[str(case)] = measure(case, arguments.kernels, arguments.threads, arguments.rounds)
            if len(rows) == 1:
                print(f"{arguments.kernels}, {arguments.threads} threads".ljust(48), *row)
            print(str(case).ljust(48), *(str(value).rjust(len(key)) for key, value in row.items()), flush=True)
    saved = RESULTS / f"kernels-{arguments.kernels}.json"
    earlier = json.loads(saved.read_text()) if arguments.only and saved.exists() else {}
    is_alike = earlier.get("threads") == arguments.threads and cpu_name() in earlier["machine"]
    save(saved.stem, {"threads": arguments.threads, "rows": (earlier["rows"] if is_alike else {}) | rows})


if __name__ == "__main__":
    main()
