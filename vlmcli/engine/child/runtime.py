"""What is loaded in the child. Each part loads at its first use, so a cache hit never loads the projector."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from vlmcli.engine.child.encoded import Encoded
from vlmcli.engine.child.llama import kernels
from vlmcli.engine.child.llama.adapters import apply_adapters, load_adapters
from vlmcli.engine.child.llama.context import Context, StateFile, Unit
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.projector import Projector
from vlmcli.engine.identity import engine_identity
from vlmcli.engine.job_protocol import Bitmap
from vlmcli.engine.protocol import Event, LoadProgress, Open
from vlmcli.engine.store import Store, file_identity, make_key
from vlmcli.planning.terms import EngineConfig
from vlmcli.system.heap import trim_heap


class Runtime:
    def __init__(self, files: Open, send: Callable[[Event], None]) -> None:
        self.files, self._send = files, send
        kernels.select(files.kernels)
        folder = files.cache_dir
        self.store = Store(Path(folder), files.cache_bytes, may_grow=files.cache_may_grow) if folder else None
        self.load_seconds = 0.0
        self._config: EngineConfig | None = None
        self._model: Model | None = None
        self._context: Context | None = None
        self._projector: Projector | None = None
        self._in_use: WeakValueDictionary[bytes, Encoded] = WeakValueDictionary()
        self._adapters: list[int] = []
        self._carried: tuple[StateFile, list[Unit]] | None = None
        self._last_progress: LoadProgress | None = None

    @property
    def config(self) -> EngineConfig:
        assert self._config
        return self._config

    @property
    def has_context(self) -> bool:
        return self._context is not None

    def configure(self, config: EngineConfig) -> None:
        """Free only what the new config changes: a larger context keeps the weights where they are."""
        if self._config and config != self._config:
            sizes = {name: getattr(config, name) for name in ("context", "sequences", "micro_batch")}
            if replace(self._config, **sizes) == config:
                self._free_context()
            else:
                self.unload()
        self._config = config

    def unload(self) -> None:
        self._free_context()
        for part in (self._projector, self._model):
            if part:
                part.free()
        self._projector = self._model = None
        trim_heap()

    @contextmanager
    def vocabulary(self) -> Iterator[Model]:
        """For counting tokens. If it has to be loaded for that, it is not kept."""
        loaded = self._model is not None
        yield self._any_model()
        if not loaded:
            self.unload()

    @property
    def model(self) -> Model:
        if self._model is None or not self._model.has_weights:
            self.unload()
            with self._loading("Loading the model") as report:
                self._model = Model(self.files.model, self.config, report)
                self._adapters = load_adapters(self._model.handle, self.files.adapters)
            trim_heap()
        return self._model

    @property
    def context(self) -> Context:
        if self._context is None:
            model = self.model
            with self._loading("Loading the model"):
                self._context = Context(model, self.config, self.files.threads, self.files.mixes_batches)
                apply_adapters(self._context.handle, self._adapters)
            if self._carried:
                file, units = self._carried
                self._context.restore(self._context.slots[0], file.path, units)
                self._carried = None
        return self._context

    def bitmap_key(self, bitmap: Bitmap) -> bytes:
        config = self.config
        shape = bitmap.width, bitmap.height, bitmap.number
        return make_key(self._identity, config.flash, config.projector_device_name, shape, bitmap.pixels)

    def prefix_key(self, units: list[Unit]) -> bytes:
        config = self.config
        loaded = (
            config.flash,
            config.offloaded,
            config.micro_batch,
            config.cache_types,
            config.cpu_experts,
        )
        return make_key(self._identity, loaded, self._adapter_identity, units)

    def recall(self, key: bytes) -> Encoded | None:
        encoded = self._in_use.get(key)
        if encoded is None and self.store and (path := self.store.find(key)):
            encoded = Encoded.read(path, self.files.input_width)
        if encoded is not None:
            self._in_use[key] = encoded
        return encoded

    def encode(self, key: bytes, bitmap: Bitmap, done: int, total: int, is_cancelled: Callable[[], bool]) -> Encoded:
        if self._projector is None:
            if self.config.swap:
                self.unload()
            model = self._any_model() if self.config.swap else self.model
            with self._loading("Loading the projector"):
                self._projector = Projector(self.files, self.config, model)
            trim_heap()
        encoded = self._projector.encode(
            bitmap, lambda part: self.report("Encoding the image", (done + part) / total), is_cancelled
        )
        self._in_use[key] = encoded
        if self.store:
            self.store.put(key, encoded.size, encoded.write)
        return encoded

    def report(self, label: str, fraction: float) -> None:
        progress = LoadProgress(label, int(fraction * 50) * 2, 100)
        if progress != self._last_progress:
            self._last_progress = progress
            self._send(progress)

    @cached_property
    def _identity(self) -> bytes:
        """Everything apart from the config and the input that an embedding or a cell depends on."""
        files = self.files
        paths = [*files.shards, *filter(None, [files.projector])]
        return make_key(
            engine_identity(),
            kernels.identity(),
            files.image_limits,
            files.bare_pieces,
            list(map(file_identity, paths)),
        )

    @cached_property
    def _adapter_identity(self) -> list[tuple[object, ...]]:
        return list(map(file_identity, self.files.adapters))

    def _any_model(self) -> Model:
        if self._model is None:
            with self._loading("Loading the vocabulary"):
                self._model = Model(self.files.model)
        return self._model

    def _free_context(self) -> None:
        if self._context is None:
            return
        # A conversation outlives its context: it waits in a file while the context grows or the encoder has its turn.
        talks = [slot for slot in self._context.slots if slot.in_conversation and slot.units]
        if slot := max(talks, key=lambda slot: slot.end.cells, default=None):
            with suppress(OSError):
                file = StateFile()
                if self._context.save(slot, file.path):
                    self._carried = file, slot.units
        self._context.free()
        self._context = None

    @contextmanager
    def _loading(self, label: str) -> Iterator[Callable[[float], None]]:
        started = time.perf_counter()
        self.report(label, 0)
        yield lambda fraction: self.report(label, fraction)
        self.load_seconds += time.perf_counter() - started
