"""The KV cache with its sequences, and the batches that fill them."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vlmcli.engine.child.encoded import FLOAT_BYTES, Embeddings
from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.native import failure, llama, logged_errors
from vlmcli.engine.child.llama.parameters import context_parameters
from vlmcli.planning.terms import EngineConfig

Unit = int | bytes  # A token, or the key of a bitmap.


class Mark(NamedTuple):
    """The state of a sequence after one of its units."""

    cells: int
    position: int
    image_tokens: int  # Of that unit alone.


class StateFile:
    """A file without a name, so that nothing is left of it however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._file.close()

    @property
    def path(self) -> Path:
        self._file.seek(0)  # On macOS, opening this path shares the offset.
        return Path("/dev/fd", str(self._file.fileno()))


@dataclass(eq=False)
class Slot:
    """One sequence. It keeps its content after a job, in case the next prompt starts the same way."""

    id: int
    units: list[Unit] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    in_conversation: bool = False
    snapshot: tuple[int, StateFile] | None = None  # Its state after this many units, if it cannot be rewound there.

    @property
    def end(self) -> Mark:
        return self.mark_at(len(self.units))

    def mark_at(self, length: int) -> Mark:
        return self.marks[length - 1] if length else Mark(0, 0, 0)


class Context:
    def __init__(self, model: Model, config: EngineConfig, threads: int, mixes_batches: bool) -> None:
        params = context_parameters(config, threads)
        self.handle = llama.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise failure("create its context", "model")
        self.cells, self.capacity = config.context, llama.llama_n_ubatch(self.handle)
        self.slots = [Slot(index) for index in range(config.sequences)]
        self.rows = 0
        self._model, self._mixes = model, mixes_batches
        self._memory = llama.llama_get_memory(self.handle)
        self._batch = llama.llama_batch_ext_init(self.handle)
        self._window = llama.llama_model_n_swa(model.handle)
        self.is_recurrent = llama.llama_model_is_recurrent(model.handle) or llama.llama_model_is_hybrid(model.handle)
        # A window's cells cannot be recycled while two sequences share them.
        self.shares_cells = not self._window and not self.is_recurrent
        # Rows for a draft, which has to be taken back when it is wrong. Each sequence keeps one row of its own.
        self._spare_outputs = params.n_outputs_max - config.sequences if self.shares_cells else 0
        self._drafted = 0
        self._outputs: list[int] = []
        count = ctypes.c_int32(0)
        tokens = llama.llama_vocab_get_suppress_tokens(model.vocab, ctypes.byref(count))
        self._suppressed = [tokens[index] for index in range(count.value)]
        self._position = (llama.llama_pos * 4)()
        self._has_embeddings = self._non_causal = False

    def free(self) -> None:
        llama.llama_batch_ext_free(self._batch)
        llama.llama_free(self.handle)

    def reachable(self, slot: Slot, length: int) -> int:
        """How many of its first `length` units a slot can go back to."""
        if self._can_drop(slot, length):
            return length
        return slot.snapshot[0] if slot.snapshot and slot.snapshot[0] <= length else 0

    def _can_drop(self, slot: Slot, length: int) -> bool:
        """A sliding window forgets old cells, and a recurrent state exists only for its last token."""
        if length in (0, len(slot.units)) or self.shares_cells:
            return True
        oldest = llama.llama_memory_seq_pos_min(self._memory, slot.id)
        return not self.is_recurrent and bool(0 <= oldest <= max(0, slot.mark_at(length).position - self._window))

    def rewind(self, slot: Slot, length: int) -> None:
        """Keep as many of the first `length` units as can be kept."""
        length, snapshot = self.reachable(slot, length), slot.snapshot
        if snapshot and not self._can_drop(slot, length):
            self.restore(slot, snapshot[1].path, slot.units[:length])
            slot.snapshot = snapshot if slot.units else None
            return
        if not llama.llama_memory_seq_rm(self._memory, slot.id, slot.mark_at(length).position, -1):
            length = 0
            llama.llama_memory_seq_rm(self._memory, slot.id, -1, -1)
        del slot.units[length:], slot.marks[length:]
        slot.snapshot = snapshot if snapshot and snapshot[0] <= length else None

    def take_snapshot(self, slot: Slot) -> None:
        """So that the slot can come back to where it is now. Without one, it starts again."""
        if sys.platform != "win32" and not (slot.snapshot and slot.snapshot[0] == len(slot.units)):
            with suppress(OSError):
                file = StateFile()
                slot.snapshot = (len(slot.units), file) if self.save(slot, file.path) else None

    def share(self, source: Slot, target: Slot, length: int) -> None:
        self.rewind(target, 0)
        llama.llama_memory_seq_cp(self._memory, source.id, target.id, 0, source.mark_at(length).position)
        target.units, target.marks = source.units[:length], source.marks[:length]

    def state_bytes(self, slot: Slot) -> int:
        return int(llama.llama_state_seq_get_size(self.handle, slot.id))

    def save(self, slot: Slot, path: Path) -> bool:
        """The marks travel in the place that the engine's format has for tokens."""
        numbers = [number for mark in slot.marks for number in mark]
        array = (llama.llama_token * len(numbers))(*numbers)
        saved = llama.llama_state_seq_save_file(self.handle, os.fsencode(path), slot.id, array, len(array))
        logged_errors()
        return bool(saved)

    def restore(self, slot: Slot, path: Path, units: list[Unit]) -> None:
        """The slot ends up holding `units`, or nothing."""
        self.rewind(slot, 0)
        array, count = (llama.llama_token * (3 * len(units)))(), ctypes.c_size_t(0)
        name = os.fsencode(path)
        read = llama.llama_state_seq_load_file(self.handle, name, slot.id, array, len(array), ctypes.byref(count))
        if read and count.value == len(array):
            slot.units = list(units)
            slot.marks = [Mark(*array[start : start + 3]) for start in range(0, len(array), 3)]
        else:
            logged_errors()
            self.rewind(slot, 0)

    def has_room(self, embedding: bool) -> bool:
        same_kind = self._mixes or not self.rows or embedding == self._has_embeddings
        return self.rows < self.capacity and same_kind and not self._non_causal

    @property
    def draft_room(self) -> int:
        return int(min(self._spare_outputs - self._drafted, self.capacity - self.rows))

    def add_draft(self, slot: Slot, token: int) -> int:
        """Add a token that may be taken back, and return the row of its logits."""
        cells, position, _ = slot.end
        self.add_token(slot, token, position)
        slot.units.append(token)
        slot.marks.append(Mark(cells + 1, position + 1, 0))
        self._drafted += 1
        return self.ask_for_logits()

    def add_token(self, slot: Slot, token: int, position: int) -> None:
        self._position[:] = position, position, position, 0
        self._place(llama.llama_batch_ext_add_token(self._batch, slot.id, token), embedding=False)

    def add_embeddings(self, slot: Slot, piece: Embeddings, first: int, start: int) -> int:
        """Add the piece's rows from `first` on, as far as there is room, and return the number of the next one."""
        if not self.has_room(embedding=True) or (piece.non_causal and self.rows):
            return first
        width = self._model.input_width
        address = ctypes.addressof(ctypes.c_char.from_buffer(piece.data))
        end = min(piece.count, first + self.capacity - self.rows)
        for row in range(first, end):
            if piece.grid is None:
                self._position[:] = (start + row,) * 4
            else:
                at_zero, at_one = (flat[4 * row : 4 * row + 4] for flat in piece.grid)
                self._position[:] = [zero + start * (one - zero) for zero, one in zip(at_zero, at_one, strict=True)]
            data = ctypes.cast(address + row * width * FLOAT_BYTES, ctypes.POINTER(ctypes.c_float))
            self._place(llama.llama_batch_ext_add_embd(self._batch, slot.id, llama.llama_embd(data, 1, width)), True)
        self._non_causal = piece.non_causal
        return end

    def _place(self, index: int, embedding: bool) -> None:
        if index < 0:
            raise FatalError("engine", f"The engine refused a row of a batch (status {index})")
        llama.llama_batch_ext_set_pos(self._batch, index, self._position)
        self.rows, self._has_embeddings = index + 1, embedding

    def ask_for_logits(self) -> int:
        """For the row that was added last; the result names it to `logits` and to a sampler."""
        llama.llama_batch_ext_set_output_logits(self._batch, self.rows - 1, True)
        self._outputs.append(self.rows - 1)
        return self.rows - 1

    def run(self) -> None:
        if self._non_causal:
            llama.llama_set_causal_attn(self.handle, False)
        status = llama.llama_process(self.handle, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        llama.llama_synchronize(self.handle)
        if self._non_causal:
            llama.llama_set_causal_attn(self.handle, True)
        llama.llama_batch_ext_clear(self._batch)
        self.rows, self._drafted, self._non_causal = 0, 0, False
        if status != 0:
            raise failure(f"process a batch (status {status})", "engine")
        self._suppress_tokens()

    def _suppress_tokens(self) -> None:
        """The model's file lists tokens that it must never write, and the engine leaves that to its caller."""
        while self._outputs:
            logits = llama.llama_get_logits_ith(self.handle, self._outputs.pop())
            for token in self._suppressed:
                logits[token] = -math.inf

    def logits(self, row: int) -> Any:
        """The engine's own row as a NumPy array: what is written to it is what the sampler sees."""
        import numpy

        return numpy.ctypeslib.as_array(llama.llama_get_logits_ith(self.handle, row), (self._model.token_count,))
