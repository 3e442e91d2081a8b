"""The size of a ggml compute buffer, found by replaying a graph through the same placement rules as ggml-alloc.

Tensors share one buffer: each takes the smallest gap that holds it and is released after its last reader. Gaps that
nothing fits are real memory, so adding up the live tensors would come out too low.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import dataclass

from vlmcli.families.header import Tensor

F16, F32 = 2, 4
_ALIGNMENT = 32
# A matrix product first converts its activations to match the weights: bytes for each element.
_CONVERTED_BYTES = {"F32": 0.0, "F16": 2.0, "BF16": 2.0}
_QUANTISED_BYTES = 292 / 256
_CPU_MIXES_FLOATS = platform.machine() in ("x86_64", "AMD64")  # There a kernel takes f16 weights with f32 activations.


@dataclass(eq=False, slots=True)
class Node:
    size: int
    sources: tuple[Node, ...] = ()
    may_overwrite: bool = False
    readers: int = 0
    offset: int = 0


class Graph:
    """Operations are added in the order in which ggml runs them. Reshapes and views cost nothing and are left out."""

    def __init__(self) -> None:
        self._inputs: list[Node] = []
        self._operations: list[Node] = []
        self.work_bytes = self.cpu_work_bytes = 0

    def input(self, size: int) -> Node:
        self._inputs.append(Node(size))
        return self._inputs[-1]

    def indices(self) -> Node:
        """A small input. Its size is nothing, but while it lives the gaps on its two sides cannot join."""
        return self.input(_ALIGNMENT)

    def op(self, size: int, *sources: Node) -> Node:
        self._operations.append(Node(size, sources))
        return self._operations[-1]

    def copy(self, source: Node) -> Node:
        return self.op(source.size, source)

    def elementwise(self, *sources: Node) -> Node:
        """An operation that writes over one of its sources when nothing else needs it."""
        node = self.op(sources[0].size, *sources)
        node.may_overwrite = True
        return node

    def linear(self, weight: Tensor, source: Node) -> Node:
        """A product with a weight matrix. Its bias and activation are applied in place."""
        elements = source.size // F32
        converted = int(elements * _CONVERTED_BYTES.get(weight.type.name, _QUANTISED_BYTES))
        self.need_work(converted, on_cpu=not (_CPU_MIXES_FLOATS and weight.type.name == "F16"))
        return self.op(elements // weight.length(0) * weight.length(1) * F32, source)

    def need_work(self, size: int, on_cpu: bool = True) -> None:
        self.work_bytes = max(self.work_bytes, size)
        self.cpu_work_bytes = max(self.cpu_work_bytes, size * on_cpu)

    @property
    def input_bytes(self) -> int:
        return sum(node.size for node in self._inputs)

    @property
    def largest_bytes(self) -> int:
        return max(node.size for node in self._inputs + self._operations)

    def place(self) -> int:
        """Give each tensor its offset, and return the size of the buffer."""
        arena = _Arena()
        for node in self._operations:
            for source in node.sources:
                source.readers += 1
        for node in self._inputs:
            node.offset = arena.take(node.size)
        for node in self._operations:
            spare = (source for source in node.sources if source.readers == 1 and source.size == node.size)
            overwritten = next(spare, None) if node.may_overwrite else None
            node.offset = overwritten.offset if overwritten else arena.take(node.size)
            for source in node.sources:
                source.readers -= 1
                if source.readers == 0 and source is not overwritten:
                    arena.release(source.offset, source.size)
        return arena.size

    def bytes_touched_by(self, smaller: Sequence[Graph]) -> int:
        """How much of this placed graph's buffer becomes resident when the same graph runs on less data."""
        nodes = zip(*(graph._inputs + graph._operations for graph in (self, *smaller)), strict=True)
        touched = end = 0
        for start, size in sorted((placed.offset, max(node.size for node in used)) for placed, *used in nodes):
            touched += max(0, start + size - max(start, end))
            end = max(end, start + size)
        return touched


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._top = 0
        self._gaps: dict[int, int] = {}

    def take(self, size: int) -> int:
        size = _aligned(size)
        best = min(((room, -start) for start, room in self._gaps.items() if room >= size), default=None)
        if best is None:
            start = self._top
            self._top += size
            self.size = max(self.size, self._top)
            return start
        room, start = best[0], -best[1]
        del self._gaps[start]
        if room > size:
            self._gaps[start + size] = room - size
        return start

    def release(self, start: int, size: int) -> None:
        end = start + _aligned(size)
        end += self._gaps.pop(end, 0)
        start = next((before for before, room in self._gaps.items() if before + room == start), start)
        if end == self._top:
            self._gaps.pop(start, None)
            self._top = start
        else:
            self._gaps[start] = end - start


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
